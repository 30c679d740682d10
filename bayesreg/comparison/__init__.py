"""Ranking and averaging several models of one response."""
