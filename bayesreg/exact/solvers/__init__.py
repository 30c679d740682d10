"""The Gaussian posterior of the coefficients at given values of θ."""
