"""The model in PyMC, and NUTS on it. Nothing here is shared with the exact engine.

`plain` declares the model as a PyMC user would, and `plain_density` evaluates it. Sampling runs the
same density in better coordinates: `unknowns` lays out θ, `system` restates the model as rows,
`density` is its PyTensor graph, `native` compiles that, `frame` and `search` choose the
coordinates, and `nuts` runs the chains. The graph's loops are in `sparse` and `correlation`.
"""
