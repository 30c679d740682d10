"""The model in PyMC, and NUTS on it. Nothing here is shared with the exact engine.

sampling       the way in, which chooses between the next two
coordinates/   the default: nutpie on the same posterior, in coordinates that make it round
declaration/   the model as a PyMC user would write it, and `pm.sample` on that
compiled/      the density in those coordinates, as loops for Numba
likelihoods    each likelihood as a PyMC distribution, and for those loops
internals      all that we use of the private parts of other libraries
"""
