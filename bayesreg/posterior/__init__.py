"""The posterior of w and θ, behind one interface, whichever engine made it.

`interface.Posterior` is all that questions, checks, plots and the report see. `fitted` provides it
without a Markov chain, and `draws` from draws. The other modules work for both: a model's inputs,
predictions, and leaving rows out.
"""
