"""The posterior under a likelihood that is not Gaussian, without a Markov chain.

Expectation propagation replaces each row by a Gaussian stand-in, which the blocked solver can take
(`sites`, `approximation`). That posterior is only a proposal: its draws are weighted by the true
density (`target`, `weighting`, `levels`), and θ is integrated over those weights (`solution`).
"""
