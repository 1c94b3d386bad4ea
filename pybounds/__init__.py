"""Check kernels against error bounds proved in Lean, not guessed tolerances."""

from pybounds import ops as ops
from pybounds.arithmetic.declared import Arithmetic as Arithmetic
from pybounds.arithmetic.profiles import MatrixUnit as MatrixUnit
from pybounds.arithmetic.profiles import Profile as Profile
from pybounds.errors import Refusal as Refusal
from pybounds.errors import UsageError as UsageError
from pybounds.graph.description import Description as Description
from pybounds.graph.description import tensor as tensor
from pybounds.judge.compare import assert_close as assert_close
from pybounds.judge.compare import compare as compare
from pybounds.judge.report import Report as Report
from pybounds.judge.verdict import Status as Status
from pybounds.judge.verdict import Verdict as Verdict
from pybounds.ops.casts import cast as cast
from pybounds.ops.indexing import take_along_axis as take_along_axis
from pybounds.ops.selection import abs as abs
from pybounds.ops.selection import clamp as clamp
from pybounds.ops.selection import maximum as maximum
from pybounds.ops.selection import minimum as minimum
from pybounds.ops.selection import relu as relu
from pybounds.ops.selection import where as where
from pybounds.ops.structure import broadcast_to as broadcast_to
from pybounds.ops.structure import concatenate as concatenate
from pybounds.ops.structure import reshape as reshape
from pybounds.ops.structure import stack as stack
from pybounds.ops.structure import transpose as transpose
