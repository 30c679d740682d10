"""The checks of a noise, its size and its correlation, for a likelihood that has one."""
