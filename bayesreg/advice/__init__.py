"""From a finding to the line of the model that mends it.

`formula_changes` and `other_changes` propose changes, and `checking` refits the model to choose.
"""
