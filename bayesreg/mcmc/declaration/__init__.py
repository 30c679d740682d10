"""The model declared in PyMC, and what is done with it through public interfaces alone."""

from bayesreg.errors import BayesregError


class BeyondPymc(BayesregError):
    """PyMC cannot hold this model, or cannot give its density at our points."""
