"""Point estimates of the coefficients, with no prior.

`least_squares` maximises the likelihood, `penalized` adds an Lq penalty, and `robbins_monro`
approaches least squares one row at a time.
"""
