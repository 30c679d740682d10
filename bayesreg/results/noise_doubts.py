"""The warning for new rows at which a noise curve is all but unknown."""

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.errors import PriorWarning, warn
from bayesreg.specification.noise.model import NoiseCurve
from bayesreg.specification.rows import Rows, locate_several

_WIDEST_FACTOR = 100  # Between the ends of the 95% interval of a row's noise.


def warn_of_unknown_noise(curve: NoiseCurve, gamma: Floats, rows: Rows) -> bool:
    """Warn if the draws of γ (S, G) leave the noise open at some rows. Tells whether it did.

    A curve in log σ can swing by many powers of ten between the fitted rows, or beyond them.
    """
    assert rows.noise_phi is not None
    root = np.linalg.qr(gamma - gamma.mean(axis=0), mode="r") / np.sqrt(len(gamma))
    log_sds = np.linalg.norm((rows.noise_phi - curve.centre) @ root.T, axis=1)
    if (unknown := np.flatnonzero(2 * 1.96 * log_sds > np.log(_WIDEST_FACTOR))).size:
        warn(
            f"At {locate_several(rows.index, unknown)} of the new rows, the noise is uncertain by "
            f"a factor of more than {_WIDEST_FACTOR}, because few fitted rows are like them. "
            "There, sd, lower and upper rest on the prior, and may be far too wide. "
            "Fit rows nearer to those, or give Varying a simpler formula. For noise that grows "
            "with an amount, use ConstantPlusProportional.",
            PriorWarning,
        )
    return bool(unknown.size)
