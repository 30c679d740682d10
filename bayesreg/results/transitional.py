"""Forwards the members that callers have yet to take from `posterior_of(result)`."""

from functools import partial
from typing import TYPE_CHECKING, Any

from bayesreg.posterior import predictions
from bayesreg.questions.parameters import summary_of
from bayesreg.results.printing import display_parts

_RENAMED = {"resolved_priors": "resolved", "posterior": "solution", "check_rows": "fitted_rows"}
_FUNCTIONS: list[Any] = [summary_of, display_parts, predictions.prediction_chunks]

if TYPE_CHECKING:
    Transitional: Any
else:

    class Transitional:
        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            posterior = self._posterior
            if name == "correlated_rows":
                return posterior.kept_rows if posterior.resolved.noise.correlation else None
            for function in _FUNCTIONS:
                if function.__name__ == name:
                    return partial(function, posterior)
            name = _RENAMED.get(name, name)
            if name in vars(posterior) or hasattr(type(posterior), name):
                return getattr(posterior, name)
            return getattr(posterior.training, name)
