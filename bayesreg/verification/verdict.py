"""The verdict: what the three parts of the cross-check found, and what that means."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesreg.common.display import json_value, to_spread
from bayesreg.mcmc.identity import Identity, of_the_sampler
from bayesreg.verification.comparison import COLUMNS, DEPENDENCE, SPREAD_DEPENDENCE, DrawComparison
from bayesreg.verification.health import Health

type Status = Literal["agree", "disagree", "inconclusive"]

_MIN_ESS = 100  # Of any one test. A combination can mix slowly while each coefficient looks well.
_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """Whether an exact fit and sampled draws describe one posterior, from `verify`.

    Attributes:
        status: "agree", "disagree" or "inconclusive".
        message: How small an error the tests could have seen, or what differs, or what to do.
        health: The chains' diagnostics.
    """

    status: Status
    message: str
    health: Health
    comparison: DrawComparison | None
    identity: Identity | None
    sampled: Identity | None
    _skipped: Mapping[str, str]

    @property
    def skipped(self) -> dict[str, str]:
        """Each part that could not be checked, with the reason."""
        return dict(self._skipped)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each test: `quantity statistic exact sampled mcse ess z limit passed`.

        A test passes if |z| ≤ limit. In the two identities' rows, `mcse` is the tolerance for
        rounding, and the limit is 1.
        """
        rows = self.comparison.table.to_numpy().tolist() if self.comparison else []
        for test, found in {"sampler's": self.sampled, "density": self.identity}.items():
            if found:
                gap, tolerance, exact = found.gap, found.tolerance, found.log_evidence
                name = "log evidence" if exact else "gap in the log density"
                numbers = [exact, exact + gap, tolerance, np.nan, gap / tolerance, 1.0]
                rows.append([name, f"{test} identity", *numbers])
        table = pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[2:], float))
        return table.assign(passed=table["z"].abs() <= table["limit"])

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for JSON."""
        return {
            "status": self.status,
            "message": self.message,
            "health": self.health.to_dict(),
            "skipped": self.skipped,
            "table": json_value(self.table.to_dict("records")),
        }

    def parts(self) -> dict[str, str]:
        """What each part found, in a sentence."""
        parts = {"health": self.health.message}
        if comparison := self.comparison:
            table = comparison.table
            failed = int((table["z"].abs() > table["limit"]).sum())
            parts["comparison"] = (
                f"{failed or 'None'} of {len(table):,} tests failed. The largest difference "
                f"between the draws and the exact posterior is {table['z'].abs().max():,.1f} "
                f"standard errors, and chance can give up to {table['limit'].min():.1f}."
            )
        if identity := self.identity:
            parts["identity"] = (
                f"The PyMC model and the exact solution have "
                f"{'the same log density' if identity.holds else 'different log densities'}: the "
                f"gap is {abs(identity.gap):.2g}, and rounding allows {identity.tolerance:.2g}."
            )
        if self.sampled:
            parts["sampler"] = of_the_sampler(self.sampled)
        return parts | {part: f"Skipped. {why}" for part, why in self._skipped.items()}

    def _failures(self) -> pd.DataFrame:
        """The worst of the failed tests, as text."""
        table = self.table.query("not passed")
        table = table.loc[(table["z"].abs() / table["limit"]).nlargest(_SHOWN).index]
        for column in ("exact", "sampled"):
            table[column] = list(map(to_spread, table[column], 10 * table["mcse"]))
        table["z"] = table["z"].map("{:,.1f}".format)
        return table[["quantity", "statistic", "exact", "sampled", "z"]]

    def __repr__(self) -> str:
        lines = [fill(f"{self.status.upper()}. {self.message}", 96), ""]
        for part, found in self.parts().items():
            lines.append(fill(found, 96, initial_indent=f"  {part:12}", subsequent_indent=" " * 14))
        if len(failures := self._failures()):
            lines += ["", failures.to_string(index=False)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        items = "".join(f"<li><b>{k}</b>: {escape(v)}</li>" for k, v in self.parts().items())
        body = f"<p><b>{self.status.capitalize()}.</b> {escape(self.message)}</p><ul>{items}</ul>"
        if len(failures := self._failures()):
            body += failures.to_html(index=False)
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def weigh(
    health: Health,
    comparison: DrawComparison | None,
    identity: Identity | None,
    sampled: Identity | None,
    valley: tuple[str, float] | None,
    cause: str,
) -> tuple[Status, str]:
    """The status and the message. `cause` says how the two sides were set up differently."""
    if sampled and not sampled.holds:  # That explains whatever else differs.
        return "disagree", of_the_sampler(sampled)
    findings = []
    if comparison and not comparison.passed and not valley:
        findings.append(_difference(comparison))
    if identity and not identity.holds:
        findings.append(_mismatch(identity))
    if findings:
        sentence = ", and ".join(findings) + (cause and f"; {cause}")
        return "disagree", f"{sentence[0].upper()}{sentence[1:]}."
    if valley:
        return "inconclusive", (
            f"The exact posterior of {valley[0]} has two modes (peaks), one on each side of "
            f"{valley[1]:.3g}. The chains seldom cross between them, so they cannot tell how "
            "probable each is. This often means that a prior is at odds with the data: widen it "
            "or move it."
        )
    if not health.healthy:
        return "inconclusive", health.message
    if not comparison:
        return "inconclusive", (
            "The posterior is as narrow as rounding error, so draws cannot describe it; "
            "centre the response and the inputs, or state a realistic noise level."
        )
    slowest = comparison.table.loc[comparison.table["ess"].idxmin()]
    if slowest["ess"] < _MIN_ESS:
        return "inconclusive", (
            f"The chains move slowly in {slowest['quantity']}, where they are worth only "
            f"{int(slowest['ess'])} independent draws; sample ten times as many draws."
        )
    densities = ""
    if identity:
        tolerance = max(identity.tolerance, sampled.tolerance if sampled else 0)
        sides = "The exact solution, the PyMC model and the sampler"
        sides = sides if sampled else "The exact solution and the PyMC model"
        densities = f" {sides} also have the same log density, to within {tolerance:.2g}."
    return "agree", (
        f"The sampler's draws match the exact posterior in all {len(comparison.table):,} tests, "
        f"which could have detected a shift of {comparison.resolution:.2f} posterior standard "
        f"deviations in any estimate.{densities}"
    )


def _difference(comparison: DrawComparison) -> str:
    quantity, statistic, exact, sampled, mcse, _, z, _ = comparison.worst
    drawn, expected = (to_spread(value, 10 * mcse) for value in (sampled, exact))
    values = f"{drawn} in the draws against {expected} in the exact posterior"
    errors = f"{abs(z):,.1f} standard errors"
    if statistic.startswith((DEPENDENCE, SPREAD_DEPENDENCE)):
        subject = quantity if statistic.startswith(DEPENDENCE) else f"the spread of {quantity}"
        other = statistic.removeprefix(DEPENDENCE).removeprefix(SPREAD_DEPENDENCE)
        return f"the dependence between {subject} and {other} scores {values} ({errors} apart)"
    if statistic not in ("mean", "sd"):
        return f"the {statistic} of {quantity} is {values} ({errors} apart)"
    size = f"{abs(sampled / exact - 1):.0%}" if statistic == "sd" else ""
    sds = comparison.table.query("statistic == 'sd' and quantity == @quantity")["exact"]
    if statistic == "mean" and len(sds):
        size = f"{abs(sampled - exact) / sds.iloc[0]:,.2f} posterior standard deviations"
    apart = f"{size}, or {errors}" if size else errors
    return f"the {statistic} of {quantity} is {values} ({apart} apart)"


def _mismatch(identity: Identity) -> str:
    what, note = "log density", ""
    if identity.scatter <= 0:
        what, note = "log evidence", " (the gap is constant, so the posteriors are the same)"
    return (
        f"the PyMC model's {what} differs from the exact one by {abs(identity.gap):.2g} where "
        f"rounding allows {identity.tolerance:.2g}{note}"
    )
