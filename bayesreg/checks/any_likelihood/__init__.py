"""The checks that hold for any likelihood: of the columns, the priors, the curve and the rows."""
