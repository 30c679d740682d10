"""Does the model fit? Each check sees a posterior and its likelihood, and gives a `Finding`.

`suite` runs them. Those in `any_likelihood/` hold for every response, and those in `noise/` only
where it is a curve plus a noise. Nothing here changes a model: `advice/` does that.
"""
