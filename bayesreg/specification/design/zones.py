"""Reading the plain times in a formula, like '2024-01-31 09:00', in the time zone of the rows."""

import re
from collections.abc import Collection

from bayesreg.errors import BayesregError
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.formula.transform import PLAIN_TIME, plain_times_in
from bayesreg.specification.source import SEVERAL_ZONES, Conventions

_QUOTED_TIME = re.compile(f"['\"]{PLAIN_TIME}['\"]")


def zone_of(formula: Formula, conventions: Conventions) -> str:
    """The zone of the columns that stand beside plain times in the formula."""
    factors = (formula.response, *formula.factors.values())
    timed = [factor for factor in factors if _QUOTED_TIME.search(factor.label)]
    columns = {part.label for factor in timed for part in factor.walk()}
    zones = {zone or "UTC" for name, zone in conventions.zones.items() if name in columns}
    if len(zones) > 1 or SEVERAL_ZONES in zones:
        raise BayesregError(
            f"The rows have times in several zones, so the time in {timed[0].label} is unclear. "
            "Write it with its offset from UTC, like '2024-01-31 00:00+01:00'."
        )
    return zones.pop() if zones else "UTC"


def in_zone(formula: Formula, conventions: Conventions, columns: Collection[str] = ()) -> Formula:
    """The formula, read again if its times are not in UTC. A dot stands for `columns`."""
    if (zone := zone_of(formula, conventions)) == "UTC":
        return formula
    with plain_times_in(zone):
        return formula.among(columns or formula.wanted)
