"""The posterior without a Markov chain.

Rows become a `summary`. Given the hyperparameters θ the posterior of w is Gaussian, and a solver
finds it: `spectral` if θ is σ alone, and `blocked` otherwise. `noise_rule` or `integration` then
integrates θ out, which makes the `solution` a Gaussian `mixture`. docs/mathematics.md has the
derivations.
"""
