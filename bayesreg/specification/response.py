"""Goes once its last callers have moved."""

from bayesreg.specification.rows import Response as Response
