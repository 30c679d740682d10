"""Goes once its last callers have moved."""

from operator import attrgetter

tested_columns = attrgetter("tested_columns")
