"""The posterior of w and θ, behind one interface, whichever engine made it.

`interface.Posterior` is all that questions, checks, plots and the report see. `exact` provides it
as a mixture of Gaussians, and `draws` from draws. The other modules work
for both: predictions, levels never seen, and leaving rows out.
"""
