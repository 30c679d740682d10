"""Questions about a fitted curve, as linear functions of its coefficients or of its draws."""
