"""The noise at S values of θ, in units of σ: R(θ)/σ²."""

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.exact.correlation import whitener
from bayesreg.exact.solvers.prior_roots import sigma_at
from bayesreg.exact.summary.cells import Cells
from bayesreg.specification.noise.model import NoiseCurve, ProportionalNoise
from bayesreg.specification.resolved import ResolvedModel


def relative_sd(
    resolved: ResolvedModel, noise_phi: Floats | None, x: Floats, sigma: Floats
) -> Floats:
    """σᵢ/σ at weight 1, (S, N); or (S, 1) if it is the same in every row."""
    varying, place = resolved.noise.varying, resolved.theta.place
    if noise_phi is not None and isinstance(varying, NoiseCurve):
        gamma = varying.gamma.values(x[:, place(varying.gamma)])
        return np.exp(gamma @ (noise_phi - varying.centre).T)
    if noise_phi is not None and isinstance(varying, ProportionalNoise):
        return np.hypot(1, np.exp(x[:, place(varying.proportion)]) / sigma[:, None] * noise_phi.T)
    return np.ones((len(x), 1))


def noise_sd(resolved: ResolvedModel, noise_phi: Floats | None, x: Floats) -> Floats:
    """σᵢ at weight 1, in the shape of `relative_sd`."""
    sigma = sigma_at(resolved, x)
    return sigma[:, None] * relative_sd(resolved, noise_phi, x, sigma)


class Whitening:
    """Turns the cells' columns into ones whose noise is independent, with sd σ."""

    def __init__(self, resolved: ResolvedModel, cells: Cells) -> None:
        self.resolved, self.cells = resolved, cells
        correlation, series = resolved.noise.correlation, cells.rows.series
        self.whitener = whitener(correlation, series) if correlation and series else None

    @property
    def cost(self) -> float:
        """Rough seconds for one point and one column."""
        return 5e-9 * len(self.cells.rows) + (self.whitener.cost if self.whitener else 0.0)

    def sd(self, x: Floats, sigma: Floats) -> tuple[Floats, Floats]:
        """Each row's relative sd (S, n), and their share (S,) of log det R/σ²."""
        sd = relative_sd(self.resolved, self.cells.rows.noise_phi, x, sigma)
        sd = np.broadcast_to(sd, (len(x), len(self.cells.rows)))
        return sd, 2 * np.log(sd) @ self.cells.counts

    def whiten(self, columns: Floats, x: Floats, sigma: Floats) -> tuple[Floats, Floats]:
        """The weighted columns (1, W, n) whitened, (S, W, n), and log det R/σ² (S,)."""
        log_determinant: Floats = np.zeros(len(x))
        if self.resolved.noise.varying:
            sd, log_determinant = self.sd(x, sigma)
            columns = columns / sd[:, None]
        if self.whitener and (correlation := self.resolved.noise.correlation):
            own = np.hstack(
                [x[:, self.resolved.theta.place(p)] for p in correlation.hyperparameters]
            )
            whitened, of_correlation = self.whitener.whiten(own, columns.mT)
            return whitened.mT, log_determinant + of_correlation
        return columns, log_determinant
