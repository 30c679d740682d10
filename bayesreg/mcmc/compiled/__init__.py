"""What becomes machine code. Every number is an input, so that one compilation serves all models.

`density` has the coordinates and the priors, and calls the rows' term by its address. The code is
written as loops, which Numba compiles many times faster than expressions of arrays.

A name `by_x` is the gradient of the log density by x. An error there would slow the chains, and
could not move their target.
"""
