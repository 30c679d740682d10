"""All that the posterior needs to know of the rows, in a form that merges."""
