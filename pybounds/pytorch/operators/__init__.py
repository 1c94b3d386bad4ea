"""How each ATen operator becomes ops with theorems. Importing a module fills in its part of the table."""

from pybounds.pytorch.operators import choices as choices
from pybounds.pytorch.operators import indexing as indexing
from pybounds.pytorch.operators import making as making
from pybounds.pytorch.operators import norms as norms
from pybounds.pytorch.operators import pointwise as pointwise
from pybounds.pytorch.operators import products as products
from pybounds.pytorch.operators import reductions as reductions
from pybounds.pytorch.operators import resampling as resampling
from pybounds.pytorch.operators import scatters as scatters
from pybounds.pytorch.operators import softmax as softmax
from pybounds.pytorch.operators import views as views
from pybounds.pytorch.operators import whole_numbers as whole_numbers
from pybounds.pytorch.operators.table import OPERATORS as OPERATORS
