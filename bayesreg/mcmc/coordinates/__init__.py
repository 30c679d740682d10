"""NUTS in coordinates where the posterior is nearly a standard normal.

`theta` lays out θ, and `system` restates the model as rows. `stand_ins` gives each row a Gaussian,
from which `precision`, `frame` and `search` choose the coordinates. `nuts` runs the chains.
"""
