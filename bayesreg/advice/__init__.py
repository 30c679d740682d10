"""From a finding to the line of the model that mends it.

The `*_changes` modules propose changes, and `trials` refits the model to choose among them.
"""
