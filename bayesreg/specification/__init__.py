"""What a model is: priors, bases, and the way from a formula and a table to a design matrix.

Everything here describes. No module of this package holds posterior algebra.
"""
