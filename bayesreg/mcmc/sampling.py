"""The way in to both samplers."""

from bayesreg.errors import BayesregError
from bayesreg.mcmc.chains import Chains
from bayesreg.mcmc.coordinates.nuts import sample_with_nutpie
from bayesreg.mcmc.declaration.nuts import sample_with_pymc
from bayesreg.mcmc.internals import despite_damaged_cache
from bayesreg.mcmc.options import FEWEST_DRAWS, MAX_NUMBERS, Options
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows


def sample(resolved: ResolvedModel, rows: Rows, options: Options) -> Chains:
    unknowns = len(resolved.names) + resolved.theta.size
    if (numbers := options.chains * (options.draws or FEWEST_DRAWS) * unknowns) > MAX_NUMBERS:
        raise BayesregError(
            f"These chains would hold {numbers:,} numbers, past the limit of {MAX_NUMBERS:,}. "
            "Ask for fewer draws or fewer chains."
        )
    sampler = sample_with_pymc if options.sampler == "pymc" else sample_with_nutpie
    return despite_damaged_cache(lambda: sampler(resolved, rows, options))
