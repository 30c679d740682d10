"""NUTS in coordinates where the posterior is nearly a standard normal.

`theta` lays out θ, and `system` restates the model as rows, with `observed` for the data's. Then
`frame` chooses the coordinates of w, and `search` those of θ.
"""
