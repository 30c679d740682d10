"""The noise at S values of θ, in units of σ: R(θ)/σ²."""

from functools import cached_property

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.exact.correlation import correlation_entries, whitener_of
from bayesreg.exact.solvers.prior_roots import sigma_at
from bayesreg.exact.summary.cells import Cells
from bayesreg.specification.noise.model import ProportionalNoise
from bayesreg.specification.resolved import ResolvedModel


def noise_sd(resolved: ResolvedModel, noise_phi: Floats | None, x: Floats) -> Floats:
    """σᵢ at weight 1, (S, N); or (S, 1) if it is the same in every row."""
    sigma, varying = sigma_at(resolved, x)[:, None], resolved.noise.varying
    if varying is None or noise_phi is None:
        return sigma
    (part,) = varying.hyperparameters
    return varying.sd(sigma, noise_phi, part.named(part.values(x[:, resolved.theta.place(part)])))


class Whitening:
    """Turns the cells' columns into ones whose noise is independent, with sd σ."""

    def __init__(self, resolved: ResolvedModel, cells: Cells) -> None:
        self.resolved, self.cells = resolved, cells
        self.whitener = whitener_of(resolved, cells.rows)

    @cached_property
    def entries(self) -> list[int]:
        """The entries of θ that the whitening depends on."""
        noise = self.resolved.noise
        parts = noise.shape_parameters
        if isinstance(noise.varying, ProportionalNoise) and noise.sigma:
            parts += (noise.sigma,)
        return [self.resolved.theta.entry(name) for part in parts for name in part.names]

    def cost(self, columns: int) -> float:
        """Rough seconds for one point."""
        of_correlation = self.whitener.cost(columns) if self.whitener else 0
        return 5e-9 * len(self.cells.rows) * columns + of_correlation

    def sd(self, x: Floats, sigma: Floats) -> tuple[Floats, Floats]:
        """Each row's relative sd (S, n), and their share (S,) of log det R/σ²."""
        sd = noise_sd(self.resolved, self.cells.rows.noise_phi, x) / sigma[:, None]
        sd = np.broadcast_to(sd, (len(x), len(self.cells.rows)))
        return sd, 2 * np.log(sd) @ self.cells.counts

    def whiten(self, columns: Floats, x: Floats, sigma: Floats) -> tuple[Floats, Floats]:
        """The weighted columns (1, W, n) whitened, (S, W, n), and log det R/σ² (S,)."""
        log_determinant: Floats = np.zeros(len(x))
        if self.resolved.noise.varying:
            sd, log_determinant = self.sd(x, sigma)
            columns = columns / sd[:, None]
        if self.whitener:
            own = x[:, correlation_entries(self.resolved)]
            whitened, of_correlation = self.whitener.whiten(own, columns.mT)
            return whitened.mT, log_determinant + of_correlation
        return columns, log_determinant
