"""The constants of Lean's `AttentionKernel`, on either machine."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from pybounds.arithmetic.accuracy import Accuracy, accuracy, in_either_base, worse
from pybounds.arithmetic.formats import Format, Rounder
from pybounds.arithmetic.limits import LAG_BINADES
from pybounds.arithmetic.machine import Machine
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.graph.passes import stored_dtype
from pybounds.graph.step import Step
from pybounds.rules.summation import Summation, operand_format


@dataclass(frozen=True)
class Constants:
    products: Summation
    """How the scores are added up."""
    sums: Summation
    """How the weights and the weighted values are."""
    probabilities: list[Rounder]
    """The formats that a weight may be rounded to."""
    inner: Rounder | None
    absolute: Fraction
    """What a step on the way to a score may lose to underflow."""
    least_operand: float
    least_value: float
    exp: Accuracy
    polynomial: float
    division: Accuracy
    log: Accuracy
    tanh: Callable[[Array], Accuracy]
    """For arguments up to a given size."""
    machine: Machine

    @property
    def inner_u(self) -> Fraction:
        return self.inner.u if self.inner else Fraction(0)

    @property
    def least_weight(self) -> float:
        return max(r.format.min_normal for r in self.probabilities) if self.sums.unit else 0.0

    @property
    def cutoff(self) -> int:
        """Keys whose probability is below `exp(-cutoff)` get an absolute bound. Any choice is sound.

        Scores in a narrow format err in proportion to the gap, so there a near cutoff is the sharper.
        """
        return 32 if self.inner else math.ceil(-math.log(min(self.sums.acc.format.min_normal, 2.0**-126)))


def constants(step: Step, machine: Machine | None = None) -> Constants:
    """Those of `machine`; by default of the kernel."""
    chosen = machine or step.kernel
    return chosen.once("attention", lambda: _constants(step, chosen))


def _constants(step: Step, machine: Machine) -> Constants:
    arithmetic, inner = machine.arithmetic, machine.inner
    machine.assume(LAG_BINADES.assumption)
    q, k, v = (None if machine.is_checker else stored_dtype(x) for x in step.node.inputs[:3])
    products, sums = Summation.of(machine, q, k), Summation.of(machine, v, v)
    operands = [found for dtype in (q, k) if (found := _entering(machine, dtype))]
    values = _entering(machine, v)
    probabilities = [sums.acc, *([inner] if inner else [])]
    if values:
        # A cut to `operands` may truncate.
        directed = arithmetic.directed or (values is arithmetic.operands and values.name != v)
        probabilities.append(machine.rounder(values, directed=directed, flush=sums.acc.flush))
    # Kernels scale q or k in a 16-bit format by a power of two, which only underflow makes inexact.
    scaled_in = [machine.rounder(format) for format in operands if format.precision >= 8]
    losses = [machine.rounder(flush=True), *scaled_in, *([inner] if inner else [])]
    library = partial(accuracy, machine)
    exp, own, plain = (
        in_either_base(machine, "exp"),
        library("attention_exp", inner=True),
        library("attention_exp"),
    )
    return Constants(
        products=Summation(products.acc, products.unit),
        sums=Summation(sums.acc, sums.unit, sums.partials, sums.passes),
        probabilities=probabilities,
        inner=inner,
        absolute=max(rounder.eta for rounder in losses),
        least_operand=max((f.min_normal for f in operands), default=0.0) if products.unit else 0.0,
        least_value=values.min_normal if values and sums.unit else 0.0,
        exp=worse(exp, Accuracy(0.0, plain.slope, plain.absolute)),
        polynomial=float(own.relative) if own.relative > exp.relative else 0.0,
        division=worse(library("division", inner=True), library("reciprocal", inner=True)),
        log=in_either_base(machine, "log"),
        tanh=lambda limit: library("tanh", limit=limit),
        machine=machine,
    )


def _entering(machine: Machine, dtype: str | None) -> Format | None:
    return operand_format(machine.arithmetic, machine.format(dtype) if dtype and is_float(dtype) else None)
