"""Goes once its last callers have moved."""

from bayesreg.specification.priors.blocks import Covariance as Covariance
from bayesreg.specification.priors.blocks import Lkj as Lkj
