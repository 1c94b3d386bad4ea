"""The families of ops. Importing one registers its functions and its primitives."""

from pybounds.ops import arithmetic as arithmetic
from pybounds.ops import attention as attention
from pybounds.ops import casts as casts
from pybounds.ops import choices as choices
from pybounds.ops import convolution as convolution
from pybounds.ops import einsum as einsum
from pybounds.ops import floor as floor
from pybounds.ops import functions as functions
from pybounds.ops import indexing as indexing
from pybounds.ops import integers as integers
from pybounds.ops import logcumsumexp as logcumsumexp
from pybounds.ops import norms as norms
from pybounds.ops import pooling as pooling
from pybounds.ops import products as products
from pybounds.ops import quantisation as quantisation
from pybounds.ops import recurrence as recurrence
from pybounds.ops import reductions as reductions
from pybounds.ops import regrouping as regrouping
from pybounds.ops import rope as rope
from pybounds.ops import scans as scans
from pybounds.ops import scatter as scatter
from pybounds.ops import selection as selection
from pybounds.ops import softmax as softmax
from pybounds.ops import structure as structure
