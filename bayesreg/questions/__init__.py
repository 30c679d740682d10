"""Questions about a fitted curve, as linear functions of its coefficients or of its draws.

`curve` holds or averages the inputs that a question does not name. `means` is exact wherever the
posterior is, `inversion` and `next_runs` are deterministic too, and `optimum` works from
draws. All of them see a result only through the interface `Posterior`.
"""
