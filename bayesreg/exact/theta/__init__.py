"""The posterior of θ: its prior, its tails, and the density that is integrated."""
