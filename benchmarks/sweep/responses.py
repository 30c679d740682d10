"""The kinds of response: which columns can be one, and how each side is told of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import bayesreg as br


@dataclass(frozen=True)
class Response:
    name: str
    accepts: Callable[[pd.Series], bool]
    # R's call for each kind of model that it can fit. {f} is the formula, and {x} its right side.
    calls: dict[str, str]
    likelihood: object = None
    censored: str = ""  # "left" of the 25% point of y, or "right" of its 75% point.
    formula: str = "{y}"
    transform: Callable = lambda y: y  # From the column's own units to the formula's.
    has_questions: bool = True  # Whether emmeans' means on the response's scale are ours.
    offset: str = ""


def is_number(column, values=8):
    return column.dtype.kind in "iuf" and column.nunique() >= values and np.isfinite(column).all()


def is_positive(column):
    return is_number(column) and column.min() > 0


def is_label(column, fewest, most, rows_each):
    whole = column.dtype.kind != "f" or (column % 1 == 0).all()
    levels = column.nunique()
    return whole and fewest <= levels <= most and len(column) >= rows_each * levels


def is_amount(y):
    return is_number(y) and y.min() >= 0


def is_binary(y):
    return y.nunique() == 2 and y.value_counts().min() >= 15


def is_count(y):
    return is_number(y, 4) and (y % 1 == 0).all() and 0 <= y.min() <= 10 and y.max() <= 1_000


def has_zeros(y):
    return is_count(y) and 0.2 < (y == 0).mean() < 0.8 and y.max() > 5


def is_rating(y):
    return is_number(y, 3) and is_label(y, 3, 7, rows_each=10) and y.value_counts().min() >= 3


def is_share(y):
    return is_positive(y) and y.max() < 1


def is_lifetime(y):
    return is_number(y, 20) and 0 < 3 * y.min() < y.max()


def generalised(family):
    return {
        "fixed": f"glm({{f}}, family = {family})",
        "mixed": f"glmer({{f}}, family = {family})",
        "additive": f"gam({{f}}, family = {family}, method = 'REML')",
    }


def by_tmb(options):
    return dict.fromkeys(["fixed", "mixed"], f"glmmTMB::glmmTMB({{f}}, {options})")


LINEAR = {"fixed": "lm({f})", "mixed": "lmer({f})", "additive": "gam({f}, method = 'REML')"}
NEGATIVE_BINOMIAL = by_tmb("family = glmmTMB::nbinom2") | {
    "fixed": "MASS::glm.nb({f})",
    "additive": "gam({f}, family = nb, method = 'REML')",
}
ORDINAL = {
    "fixed": "MASS::polr(ordered({y}) ~ {x}, Hess = TRUE, control = list(reltol = 1e-12))",
    "mixed": "ordinal::clmm(ordered({y}) ~ {x})",
}
WEIBULL = {"fixed": "survreg(Surv(pmin({y}, {limit}), {y} < {limit}) ~ {x})"}
TOBIT = {
    "fixed": "survreg(Surv(pmax({y}, {limit}), {y} > {limit}, type = 'left') ~ {x}, "
    "dist = 'gaussian')"
}
EXPOSURE = "offset(log({o}))"

PLAIN = Response("plain", lambda y: is_number(y, 10), LINEAR, offset="offset({o})")
LOGGED = Response("logged", is_positive, LINEAR, None, "", "log({y})", np.log, offset=EXPOSURE)
SHIFTED = replace(LOGGED, accepts=is_amount, formula="log({y} + 1)", transform=np.log1p)
LOGIT = Response("logit", is_binary, generalised("binomial"), br.Binomial())
PROBIT = Response(
    "probit", is_binary, generalised("binomial('probit')"), br.Binomial(link="probit")
)
POISSON = Response("Poisson", is_count, generalised("poisson"), br.Poisson(), offset=EXPOSURE)
OVERDISPERSED = replace(
    POISSON, name="negative binomial", calls=NEGATIVE_BINOMIAL, likelihood=br.NegativeBinomial()
)
RATING = Response("ordinal", is_rating, ORDINAL, br.Ordinal(), has_questions=False)
GAMMA = Response("gamma", is_lifetime, by_tmb("family = Gamma('log')"), br.Gamma())
SHARE = Response("proportion", is_share, by_tmb("family = glmmTMB::beta_family"), br.Proportion())
ZEROS = Response(
    "extra zeros",
    has_zeros,
    by_tmb("family = poisson, ziformula = ~1"),
    br.Poisson(zeros="1"),
    has_questions=False,
)
LIFETIME = Response("Weibull", is_lifetime, WEIBULL, br.Weibull(), "right", has_questions=False)
DETECTED = Response("detection limit", lambda y: is_number(y, 20), TOBIT, censored="left")

FAMILIES = {  # The responses of each, and their chances.
    "gaussian": ([PLAIN, LOGGED, SHIFTED], [0.7, 0.2, 0.1]),
    "discrete": ([LOGIT, PROBIT, POISSON, OVERDISPERSED], [0.4, 0.1, 0.25, 0.25]),
    "other": ([RATING, GAMMA, SHARE, ZEROS, LIFETIME, DETECTED], [0.25] + [0.15] * 5),
}
