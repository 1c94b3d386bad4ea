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
