"""Unequal and correlated noise: as users state it, and as the engines take it."""
