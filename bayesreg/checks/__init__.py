"""Checks on results.

The cross-check has three parts: `health` asks whether the chains mixed, `comparison` holds the
draws against the exact posterior, and `identity` holds the two declarations against each other.
`verdict` weighs them, and `foreign` reads what other samplers made.
"""
