"""The text of a formula as terms, and the functions that it may call."""
