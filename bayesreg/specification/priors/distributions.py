"""Goes once its last callers have moved."""

from bayesreg.specification.priors.scales import in_logs as in_logs
from bayesreg.specification.priors.scales import log_bell as log_bell
