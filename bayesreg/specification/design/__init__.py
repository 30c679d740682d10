"""From a formula and the training rows to a design matrix."""
