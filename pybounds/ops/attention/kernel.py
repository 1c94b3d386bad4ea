"""The constants of Lean's `AttentionKernel`, for the declared arithmetic and for the float64 reference."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from pybounds.arithmetic.accuracy import Accuracy, accuracy, reference_accuracy
from pybounds.arithmetic.formats import Format, Rounder
from pybounds.arithmetic.limits import LAG_BINADES
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.graph.evaluator import Step
from pybounds.ops.casts import stored_dtype
from pybounds.ops.summation import Summation, operand_format


@dataclass(frozen=True)
class Kernel:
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
    is_reference: bool = False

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


def declared(step: Step) -> Kernel:
    return step.once("kernel", lambda: _declared(step))


def reference(step: Step) -> Kernel:
    return step.once("reference", lambda: _reference(step))


def _declared(step: Step) -> Kernel:
    arithmetic = step.arithmetic
    step.assume(LAG_BINADES.assumption)
    q, k, v = (stored_dtype(x) for x in step.node.inputs[:3])
    products, sums = Summation.of(step, q, k), Summation.of(step, v, v)
    operands = [found for dtype in (q, k) if (found := _entering(step, dtype))]
    values = _entering(step, v)
    inner = step.rounder(arithmetic.intermediates) if arithmetic.intermediates else None
    probabilities = [sums.acc, *([inner] if inner else [])]
    if values:
        # A cut to `operands` may truncate.
        directed = arithmetic.directed or (values is arithmetic.operands and values.name != v)
        probabilities.append(step.rounder(values, directed=directed, flush=sums.acc.flush))
    # Kernels scale q or k in a 16-bit format by a power of two, which only underflow makes inexact.
    scaled_in = [step.rounder(format) for format in operands if format.precision >= 8]
    losses = [step.rounder(flush=True), *scaled_in, *([inner] if inner else [])]
    library = partial(accuracy, step)
    exp, own = _exponential(library), accuracy(step, "attention_exp", inner=True)
    plain = accuracy(step, "attention_exp")
    return Kernel(
        products=Summation(products.acc, products.unit),
        sums=Summation(sums.acc, sums.unit, sums.partials, sums.passes),
        probabilities=probabilities,
        inner=inner,
        absolute=max(rounder.eta for rounder in losses),
        least_operand=max((f.min_normal for f in operands), default=0.0) if products.unit else 0.0,
        least_value=values.min_normal if values and sums.unit else 0.0,
        exp=_worst(exp, Accuracy(0.0, plain.slope, plain.absolute)),
        polynomial=own.relative if own.relative > exp.relative else 0.0,
        division=_worst(library("division", inner=True), library("reciprocal", inner=True)),
        log=_worst(library("log"), library("log2")),
        tanh=lambda reach: library("tanh", reach=reach),
    )


def _reference(step: Step) -> Kernel:
    library, sums = partial(reference_accuracy, step), Summation(step.reference)
    return Kernel(
        products=sums,
        sums=sums,
        probabilities=[step.reference],
        inner=None,
        absolute=step.reference.eta,
        least_operand=0.0,
        least_value=0.0,
        exp=library("exp"),
        polynomial=0.0,
        division=library("division"),
        log=library("log"),
        tanh=lambda _: library("tanh"),
        is_reference=True,
    )


def _entering(step: Step, dtype: str | None) -> Format | None:
    return operand_format(step.arithmetic, step.format(dtype) if dtype and is_float(dtype) else None)


def _exponential(library: Callable[[str], Accuracy]) -> Accuracy:
    """A kernel calls `exp` or `exp2`. The slope of the latter is per binade, and Lean's per unit."""
    binary = library("exp2")
    slope = math.nextafter(binary.slope / math.log(2), math.inf) if binary.slope else 0.0
    return _worst(library("exp"), Accuracy(binary.relative, slope, binary.absolute))


def _worst(a: Accuracy, b: Accuracy) -> Accuracy:
    return Accuracy(max(a.relative, b.relative), max(a.slope, b.slope), max(a.absolute, b.absolute))
