"""Bayesian linear regression with basis functions."""
