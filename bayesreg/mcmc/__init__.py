"""The model in PyMC, and NUTS on it. Nothing here is shared with the exact engine.

sampling       the way in, which runs the chains on one of the next two
coordinates/   the default: the same posterior, in coordinates that make it round
declaration/   the model as a PyMC user would write it, and its density
compiled/      the density in those coordinates, as loops for Numba
identity       whether two log densities are the same, as the last two must be
internals      all that we use of the private parts of other libraries
"""
