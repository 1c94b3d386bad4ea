"""A large product's magnitudes from the norms of its rows and columns, in place of a second product.

That is sound on any data, and is used where it is also within `_LOOSENESS` of the magnitudes themselves.
The judge goes back to those if anything turns on the difference.
"""

import math

from pybounds.arithmetic.outward import Outward
from pybounds.arrays.convert import Array
from pybounds.arrays.reads import read
from pybounds.graph.step import Step
from pybounds.rules.summation import Summation
from pybounds.rules.sums import quanta
from pybounds.rules.sums.operand import Operand

_LOOSENESS = 8
_LARGE_ON_HOST, _LARGE_ON_DEVICE, _LEAST_SIDE = 2**30, 2**34, 256


def magnitudes(step: Step, a: Operand, b: Operand, width: int) -> Array | None:
    """At least those of `a @ b`; None if they are worth finding exactly."""
    large = _LARGE_ON_HOST if step.device is None else _LARGE_ON_DEVICE
    if not (step.may_be_rough and step.primitive.multiply_adds(step.node) >= large):
        return None
    if min(*a.size.shape[-2:], b.size.shape[-1]) < _LEAST_SIDE:
        return None
    (rows, row_angle), (columns, column_angle) = _norms(step, a, -1), _norms(step, b, -2)
    # Magnitudes that each lie within some angle of a constant vector lie within the two of each other.
    if not math.cos(row_angle + column_angle) >= 1 / _LOOSENESS:
        return None
    if quanta.may_fit(a, b, rows.min() * columns.min() / _LOOSENESS, width, step.xp):
        return None
    step.usage.looseness = _LOOSENESS
    return step.rule("PyBounds.magnitude_by_norms").bound(row_norm=rows, column_norm=columns)


def _norms(step: Step, x: Operand, axis: int) -> tuple[Array, float]:
    """At least the norm of each row or column, and the widest angle of one to a constant vector."""
    if axis not in x.norms:
        xp, sizes, count = step.xp, x.size, x.size.shape[axis]
        squares = xp.einsum("...ij,...ij->...i" if axis == -1 else "...ij,...ij->...j", sizes, sizes)
        single = sizes.dtype == xp.float32
        checker = (
            Summation(step.format("float32").rounder(flush=True)) if single else Summation.of(step.checker)
        )
        relative, absolute = checker.unchecked_error(step, count + 1)
        above = step.rule("PyBounds.magnitude_upper").bound(
            relative=relative, absolute=absolute, total=squares
        )
        norms = Outward.exact(above).sqrt().upper
        (cosine,) = read((xp.sum(sizes, axis=axis) / norms).min() / math.sqrt(count))
        x.norms[axis] = xp.expand_dims(norms, axis=axis), math.acos(min(cosine, 1))
    return x.norms[axis]
