"""Simulation-based calibration: does an engine recover what was drawn from the prior?"""
