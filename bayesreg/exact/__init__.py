"""The exact posterior.

Rows become a `summary`, which `reduction` trims to its numerical rank. Given the scales, w is
Gaussian (`conditional`). `noise_rule` and `scale_rule` integrate the scales out, which makes the
`posterior` a Gaussian `mixture`. docs/mathematics.md has the derivations.
"""
