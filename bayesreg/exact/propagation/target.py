"""The true density of one model's rows. Methods take S values of θ, unconstrained: x (S, D).

Arrays have the rows first, (N, S, n), for n values of η at each θ. The likelihood sees them turned.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from bayesreg.common.arrays import Floats, as_dense
from bayesreg.exact.solvers.prior_roots import PriorRoots
from bayesreg.specification.likelihoods import Observations, Weibull
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Response, Rows


def distinct(rows: Rows) -> Rows:
    """Like rows given once, with their counts, in an order that depends on their values alone."""
    response, of_groups = rows.response, (x for g in rows.groups for x in (g.codes, g.values))
    known = response.trials, rows.weights, rows.offset, rows.noise_phi
    table = [*of_groups, rows.fixed_phi, *response.bounds, *(x for x in known if x is not None)]
    _, firsts, which = np.unique(
        np.column_stack(table), return_index=True, return_inverse=True, axis=0
    )
    once, counts = rows.take(firsts), np.bincount(which, response.n_rows)
    return replace(
        once, response=replace(once.response, counts=counts if (counts != 1).any() else None)
    )


class Target:
    def __init__(self, rows: Rows, resolved: ResolvedModel) -> None:
        rows = resolved.centred(rows)
        self.rows, self.resolved, self.fixed_columns = rows, resolved, rows.fixed_columns
        self.phi = resolved.projected(rows.phi)
        self.offset = rows.with_offset(np.zeros(len(rows)))
        self.rough = resolved.likelihood.rough_eta(rows.response) - self.offset  # Of Φw.
        self._casts: dict[Any, tuple[Response, Floats, Any]] = {}

    def _in_precision(self, dtype: Any) -> tuple[Response, Floats, Any]:
        """The response, the fixed columns, and those of the groups if there are any."""
        if dtype not in self._casts:
            of_groups = [group.matrix(self.rows.width).astype(dtype) for group in self.rows.groups]
            known = {k: x for k, x in vars(self.rows.response).items() if x is not None}
            self._casts[dtype] = (
                Response(**{name: x.astype(dtype) for name, x in known.items()}),
                as_dense(self.phi[:, self.fixed_columns]).astype(dtype, copy=False),
                sum(of_groups, sparse.csr_array(self.phi.shape, dtype=dtype)),
            )
        return self._casts[dtype]

    def _given(self, x: Floats, dtype: Any = np.float64) -> Observations:
        """The rows' distribution at S values of θ, with η yet to be set."""
        rows, named = self.rows, self.resolved.theta.named(x, self.resolved.likelihood_parts)
        own = {k: v.astype(dtype) for k, v in self.resolved.parameters_in(named, rows).items()}
        scale = self.resolved.noise_sd(rows.noise_phi, x)
        scale = (scale if rows.weights is None else scale / np.sqrt(rows.weights)).astype(dtype)
        trials = self._in_precision(dtype)[0].n_trials
        return Observations(self.resolved.likelihood, np.empty(0, dtype), scale, own, trials)

    def unit(self, x: Floats) -> Floats:
        """A change in η over which a row's log density is near a parabola: (S, N or 1)."""
        given = self._given(x)
        steepness = given.parameters["shape"] if isinstance(given.likelihood, Weibull) else 1
        return given.scale / steepness

    def curve(self, u: Floats, dtype: Any = np.float64) -> Floats:
        """Φw (N, S, n), from u (S, n, M)."""
        _, fixed, of_groups = self._in_precision(dtype)
        columns = u.reshape(u.shape[0] * u.shape[1], u.shape[2]).T.astype(dtype, order="C")
        curve = fixed @ columns[self.fixed_columns]
        if self.rows.groups:
            curve += of_groups @ columns
        return np.asarray(curve.reshape(len(curve), *u.shape[:2]))

    def log_likelihoods_at(self, x: Floats, dtype: Any = np.float64) -> Callable[[Floats], Floats]:
        """The function that gives the rows' kernels (N, S, n) from their Φw, counts included."""
        response, given = self._in_precision(dtype)[0], self._given(x, dtype)
        offset = self.offset.astype(dtype)

        def kernels(curve: Floats) -> Floats:
            eta = curve.T if self.rows.offset is None else curve.T + offset
            each = replace(given, eta=eta).kernel(response)
            return (each if response.counts is None else each * response.counts).T

        return kernels

    def constant(self, x: Floats) -> Floats:
        """log p(x), and what the rows' kernels leave out: (S,)."""
        return np.asarray(self.resolved.theta.log_density(x) + self.constant_of_rows(x))

    def constant_of_rows(self, x: Floats) -> Floats:
        response = self.rows.response
        return np.asarray(self._given(x).log_constant(response) @ response.n_rows)

    def log_joint(self, w: Floats, x: Floats) -> Floats:
        """log p(t, w, x) at S pairs, for w (S, M)."""
        u, roots = self.resolved.u_from(w), PriorRoots(self.resolved)
        total = self.constant(x) - np.sum(~roots.flat) * np.log(2 * np.pi) / 2
        for each in roots.inverses(x, np.arange(w.shape[1])):
            scores = each.matrices @ (u - roots.mean)[:, each.columns, None] / each.scales
            total += each.log_determinant - np.sum(scores**2, axis=(1, 2, 3)) / 2
        return np.asarray(total + self.log_likelihoods_at(x)(self.curve(u[:, None])).sum(0)[:, 0])
