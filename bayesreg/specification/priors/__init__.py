"""Priors as users state them, and as numbers for every column."""
