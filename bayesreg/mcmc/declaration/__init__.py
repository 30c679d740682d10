"""The model declared in PyMC, and what is done with it through public interfaces alone."""
