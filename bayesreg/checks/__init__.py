"""Whether a model suits its data, and what to try if it does not."""
