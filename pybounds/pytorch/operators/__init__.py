"""How each ATen operator becomes ops with theorems. Importing a module fills in its part of the table."""

from pybounds.pytorch.operators import moves as moves
from pybounds.pytorch.operators import network as network
from pybounds.pytorch.operators import pointwise as pointwise
from pybounds.pytorch.operators import reductions as reductions
from pybounds.pytorch.operators.table import OPERATORS as OPERATORS
