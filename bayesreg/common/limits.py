"""The sizes past which bayesreg refuses at once, before memory or time is spent."""

MAX_COLUMNS = 5_000
MAX_LEVELS = 2_000
MAX_ORDINAL_LEVELS = 50
MAX_GROUP_LEVELS = 1_000_000
MAX_RELATED_LEVELS = 4_500
MAX_HYPERPARAMETERS = 60  # In a fit.
MAX_GROUP_EFFECTS = 50  # Columns left of a bar.
MAX_CROSSED = 8  # Categorical factors in one term. The work of coding them doubles with each.
MAX_SMOOTH_SIZE = {1: 1_000, 2: 40}  # Along each input, by the number of inputs.
MAX_DEGREE = 30
MAX_ARMA_ORDER = 24
MAX_VISITS = 20  # Of `Unstructured`.
MAX_DENSE_SERIES = 1_500  # Rows of one series whose correlations need a dense matrix.
MAX_FORMULA_LENGTH = 50_000
MAX_NESTING = 50
MAX_MAGNITUDE = 1e100  # Sums of squares, and their ratios, stay clear of overflow.
MAX_SCALE = 1e140  # Of an unknown, and of its reciprocal: its variance must be a normal number.
MAX_CONCENTRATION = 1e20  # Of a Beta prior. Past it, floats are too coarse to trace its peak.
