"""NUTS in coordinates where the posterior is nearly a standard normal.

`theta` lays out θ, and `system` restates the model as rows, with `observed` and `compression` for
the data's. Then `precision`, `frame` and `search` choose the coordinates.
"""
