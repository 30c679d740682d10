"""Does the model fit? Each check sees a posterior and its likelihood, and gives a `Finding`.

`suite` runs them all, and `at_fit` the cheap ones. Changing the model is left to `advice`.
"""
