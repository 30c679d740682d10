"""From a formula and the training rows, or from the user's own matrix, to a design matrix."""

from bayesreg.specification.design.matrix import MatrixDesign
from bayesreg.specification.design.table import Design

type AnyDesign = Design | MatrixDesign
