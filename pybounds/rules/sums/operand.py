"""One factor of a contraction, as the kernel's multiplier sees it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pybounds.arithmetic.formats import Format, Rounder
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.arrays.reads import read
from pybounds.graph.enclosure import Enclosure, least_positive
from pybounds.graph.step import Step
from pybounds.rules.operands import cut_to, flushed, with_budget
from pybounds.rules.summation import Summation, operand_format

Expand = Callable[[Array], Array]
"""Arranges an array's elements as a stack of matrices. It may repeat them, and fill in zeros."""


def unchanged(array: Array) -> Array:
    return array


@dataclass(frozen=True)
class Operand:
    held: Enclosure
    """What the kernel holds, after any cut or flush."""
    finite: Enclosure
    """The same, with zeros for the elements that are not finite or not known."""
    sizes: Array
    """At least their magnitudes, with subnormals raised. Float32 if that holds them and their products."""
    has_zeros: bool
    expand: Expand
    lightly_padded: bool = False
    """`expand` fills in so few zeros that a large sum may count them as terms."""
    coarsest: dict[int, Array] = field(default_factory=dict)
    """What `quanta.may_fit` has found along each axis, for the next tile."""
    norms: dict[int, tuple[Array, float]] = field(default_factory=dict)
    """Likewise for `rough.magnitudes`."""

    @property
    def special(self) -> bool:
        return self.held is not self.finite

    @cached_property
    def value(self) -> Array:
        return self.expand(self.finite.value)

    @cached_property
    def size(self) -> Array:
        return self.expand(self.sizes)

    def error(self, xp: Any) -> Array:
        return self.expand(xp.zeros_like(self.finite.value) + self.finite.budget)


def read_term(step: Step, x: Enclosure, summation: Summation, dtype: str | None = None) -> Operand:
    """A term of a sum, or a bias. `x` is known to hold values of `dtype`, if that is given."""
    return _read(step, x, dtype, None, _flush_below(summation, [_float_format(step, dtype)]), 0.0, unchanged)


def read_factor(
    step: Step, x: Enclosure, summation: Summation, dtype: str | None = None, expand: Expand = unchanged
) -> Operand:
    """A factor of products. It is cut to `operands`, or else converted to the accumulator's format."""
    arithmetic, own = step.arithmetic, _float_format(step, dtype)
    entering = operand_format(arithmetic, own)
    cut = None
    if entering is not own:
        cut = step.rounder(entering, directed=True, flush=summation.acc.flush)
    elif not arithmetic.acc.holds(own or step.format("float64" if dtype or step.node.wide else "float32")):
        cut = summation.acc
    raised = entering.min_normal if entering and summation.unit else 0.0
    return _read(step, x, dtype, cut, _flush_below(summation, [own, entering]), raised, expand)


def read_exactly(step: Step, x: Enclosure, expand: Expand = unchanged) -> Operand:
    """An operand that nothing cuts or flushes."""
    return _read(step, x, None, None, 0.0, 0.0, expand)


def _float_format(step: Step, dtype: str | None) -> Format | None:
    return step.format(dtype) if dtype and is_float(dtype) else None


def _flush_below(summation: Summation, formats: list[Format | None]) -> float:
    if not summation.acc.flush:
        return 0.0
    return max(format.min_normal for format in [summation.acc.format, *formats] if format)


def _read(
    step: Step,
    x: Enclosure,
    dtype: str | None,
    cut: Rounder | None,
    flush_below: float,
    raised: float,
    expand: Expand,
) -> Operand:
    xp = step.xp
    short = dtype in ("float32", "float16", "bfloat16", "e4m3fn", "e5m2") and step.device is None
    sizes = _sizes(x, xp, short)
    has_zeros, least, greatest = _extremes(sizes, xp)

    held = x
    if flush_below and not (x.exact and least >= flush_below):
        held = with_budget(step, x, flushed(step, x, flush_below).budget)
    if cut:
        held = cut_to(step, held, cut)
    finite = held
    if held is not x or not greatest < math.inf:
        known = xp.isfinite(held.value) & (step.array(held.budget) < math.inf)
        if not xp.all(known):
            budget = 0.0 if held.exact else xp.where(known, step.array(held.budget), 0.0)
            finite, has_zeros = Enclosure(xp.where(known, held.value, 0.0), budget), True
        sizes = _sizes(finite, xp, short)

    if least < raised:
        sizes = xp.where(sizes > 0, sizes.clip(raised, None), sizes)
    if not (least >= 2.0**-50 and greatest <= 2.0**50):
        sizes = xp.astype(sizes, xp.float64, copy=False)
    return Operand(held, finite, sizes, has_zeros, expand)


def _sizes(x: Enclosure, xp: Any, short: bool) -> Array:
    if not x.exact:
        return xp.asarray(x.magnitude.upper)
    return xp.asarray(xp.abs(x.value, dtype=xp.float32, casting="same_kind") if short else abs(x.value))


def _extremes(sizes: Array, xp: Any) -> tuple[bool, float, float]:
    """Whether there may be zeros, the least size above zero, and the greatest."""
    if not math.prod(sizes.shape):
        return True, math.inf, 0.0
    lowest = sizes.min()
    least = lowest if xp is np and lowest > 0 else least_positive(sizes, xp)
    lowest, least, greatest = read(lowest, least, sizes.max())
    return not lowest > 0, least, greatest
