"""One node at a time, forward and backward, in plain float64. It steers probes, and judges nothing."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array, Values, to_numpy
from pybounds.arrays.dtypes import is_float
from pybounds.graph.description import Description, describe
from pybounds.graph.evaluator import Evaluation
from pybounds.graph.flow import Role
from pybounds.probes.feeds import data_operands

_HALF_GRID = np.exp2(np.arange(-30 * 32, 14 * 32 + 1) / 32)
_GRID = np.concatenate([-_HALF_GRID[::-1], [0.0], _HALF_GRID])
_FLAT = 2.0**-26
"""A function with less slope than this has saturated."""


def fixed_value(leaf: Description) -> Array:
    return np.asarray(to_numpy(leaf.array) if leaf.constant is None else leaf.constant, np.float64)


def evaluated(root: Description) -> Array:
    evaluation = Evaluation(root, Arithmetic(profile="ieee", acc="float64"), backend=Backend())
    with evaluation.running():
        return evaluation.enclose().value


def applied(node: Description, operands: Sequence[Values]) -> Array:
    """The result of `node`'s op on these values."""
    flow = node.traits.flow
    if flow.role is Role.ROUNDS:
        return operands[0]
    with np.errstate(all="ignore"):
        if flow.matrix:
            return np.asarray(operands[0] @ operands[1] + sum(operands[2:]))
        if flow.role is Role.ADDS:
            return np.asarray(sum(sign * x for sign, x in zip(flow.signs, operands, strict=False)))
        if flow.role is Role.MULTIPLIES:
            return np.asarray(operands[0] * operands[1] if flow.signs[1] > 0 else operands[0] / operands[1])
        if flow.plainly:
            return flow.plainly(node, operands)
    return evaluated(on_values(node, operands))


def on_values(node: Description, operands: Sequence[Array]) -> Description:
    """`node`, with leaves that hold these values for its operands."""

    def leaf(operand: Description, values: Array) -> Description:
        if operand.constant is not None:
            return operand
        whole = operand.dtype and not is_float(operand.dtype)
        return describe(np.broadcast_to(np.asarray(values, operand.dtype if whole else float), operand.shape))

    return replace(node, inputs=tuple(map(leaf, node.inputs, operands)), arithmetic=None)


def without_bias(product: Description) -> list[Array]:
    """Stand-ins for a product's operands: one for each scale, and zero for the others."""
    return [np.asarray(float(at in product.traits.flow.gains)) for at in range(len(product.inputs))]


def sources(node: Description, indices: Sequence[Array] = ()) -> Array:
    """Where each element of a move comes from, counted through its data operands one after another."""
    numbered, start = [], 0
    for operand in (node.inputs[at] for at in data_operands(node)):
        numbered.append(describe(start + np.arange(operand.size, dtype=np.float64).reshape(operand.shape)))
        start += operand.size
    inputs = (*numbered, *(describe(np.asarray(each).astype(np.int64)) for each in indices))
    return evaluated(replace(node, inputs=inputs, dtype="float64")).astype(np.intp)


class Inverse:
    """Inverts an elementwise function of one operand, on the branch that holds small positive arguments."""

    def __init__(self, node: Description, at: int) -> None:
        inputs = tuple(describe(_GRID) if index == at else x for index, x in enumerate(node.inputs))
        results = evaluated(replace(node, inputs=inputs, shape=_GRID.shape, arithmetic=None))
        with np.errstate(all="ignore"):
            slopes = np.diff(results) / np.diff(_GRID)
        # Beside zero, float64 cannot tell the slope of a function that does not vanish there.
        trend = np.where(abs(_GRID[1:]) < 2.0**-20, np.nan, np.sign(slopes) * (abs(slopes) > _FLAT))
        trend[~np.isfinite(slopes)] = 0
        start = int(np.argmin(np.where(abs(trend) == 1, abs(_GRID[1:] - 0.125), np.inf)))
        breaks = np.flatnonzero((trend != trend[start]) & ~np.isnan(trend))
        branch = slice(
            breaks[breaks < start].max(initial=-1) + 1, breaks[breaks > start].min(initial=len(trend)) + 1
        )
        self.results, first = np.unique(results[branch], return_index=True)
        self.arguments = _GRID[branch][first]

    def __call__(self, wanted: Array) -> Array:
        if self.results[0] > -0.5:
            # Clipping would make half of the values zero, or nearly.
            wanted = np.where(wanted < self.results[0], -wanted, wanted)
        return np.asarray(np.interp(wanted, self.results, self.arguments))


def whole_root(values: Array) -> Array:
    """Roots that are whole multiples of one power of two, if the values are, so that squares stay exact."""
    sizes = abs(values)
    least = sizes[sizes > 0].min(initial=math.inf)
    unit = 2.0 ** math.floor(math.log2(least) / 2) if least < math.inf else 1.0
    roots, whole = np.sqrt(sizes), np.isfinite(sizes).all() and np.all(sizes % unit**2 == 0)
    return np.sign(values) * (np.floor(roots / unit) * unit if whole else roots)


def typical(values: Array) -> float:
    """The root mean square of the values that are finite and not negligible; zero if there are none."""
    sizes = abs(np.asarray(values)[np.isfinite(values)])
    sizes = sizes[sizes > (largest := sizes.max(initial=0)) * 2.0**-10]
    return float(largest * np.sqrt(np.mean((sizes / largest) ** 2))) if sizes.size else 0.0


def rescaling(values: Array, size: float) -> float:
    """The power of two that brings `values` nearest to `size`, and so keeps them exact."""
    found = typical(values)
    return 2.0 ** min(60, max(-60, round(math.log2(size) - math.log2(found)))) if found and size else 1.0
