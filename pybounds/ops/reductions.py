"""`sum`, `mean`, `max` and `min` over any axes."""

import builtins
import math
from collections.abc import Iterator
from typing import Any

from pybounds.arithmetic.accuracy import accuracy
from pybounds.arrays.convert import Array
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.graph.registry import function, primitive
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.contraction import measure_sum, total_of_stretches
from pybounds.ops.operands import as_read
from pybounds.ops.summation import Summation

_ELEMENTS = 2**19
"""About so many terms are read at once."""
_SHORTEST_RUN = 512
"""Kept axes that lie after a reduced one are read in runs of at least this, where they are that long."""


@function
def sum(x: Any, axis: Any = None, *, keepdims: bool = False) -> Description:
    """The sum over one axis, a tuple of them or all, in any order."""
    return _reduction("sum", x, axis, keepdims)


@function
def mean(x: Any, axis: Any = None, *, keepdims: bool = False) -> Description:
    """The mean. A kernel may divide its sum or each term, or multiply by the reciprocal."""
    return _reduction("mean", x, axis, keepdims)


@function
def max(x: Any, axis: Any = None, *, keepdims: bool = False) -> Description:
    """The greatest element. A NaN among them is due in the result."""
    return _reduction("max", x, axis, keepdims)


@function
def min(x: Any, axis: Any = None, *, keepdims: bool = False) -> Description:
    """The least element. A NaN among them is due in the result."""
    return _reduction("min", x, axis, keepdims)


def _reduction(op: str, x: Any, axis: Any, keepdims: bool) -> Description:
    x = describe(x)
    axes = tiles.normal_axes(axis, x.ndim)
    shape = tiles.reduced(x.shape, axes, keepdims)
    selects = op in ("max", "min")
    if selects and any(x.shape[each] == 0 for each in axes):
        raise UsageError(f"{op}: axis {axis!r} of the shape {x.shape} is empty, so there is no {op}imum.")
    return node(op, [x], shape, dtype=x.dtype if selects else None, axis=axes, keepdims=keepdims)


def _length(reduction: Description) -> int:
    return math.prod(reduction.inputs[0].shape[axis] for axis in reduction.params["axis"])


def _tile_shape(reduction: Description) -> Shape:
    inner = math.prod(reduction.inputs[0].shape[builtins.max(reduction.params["axis"], default=-1) + 1 :])
    elements = builtins.max(
        _ELEMENTS // builtins.max(1, _length(reduction)), builtins.min(inner, _SHORTEST_RUN)
    )
    return tiles.tile_shape(reduction.shape, elements=builtins.min(elements, tiles.ELEMENTS))


def _stretches(step: Step, tile: Tile) -> Iterator[Enclosure]:
    """The terms behind `tile`, in pieces that have a row for each of its elements."""
    x, axes, xp = step.node.inputs[0], step.params["axis"], step.xp
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    parts = dict(zip(range(x.ndim) if step.params["keepdims"] else kept, tile, strict=True))
    rows, reduced = math.prod(tiles.extent(tile)), tuple(x.shape[axis] for axis in axes)
    pieces = list(tiles.grid(reduced, tiles.tile_shape(reduced, elements=_ELEMENTS // rows)))
    for piece in pieces or [tiles.whole(reduced)]:
        parts.update(zip(axes, piece, strict=True))
        shape = rows, math.prod(tiles.extent(piece))
        found = step.input(0, tuple(parts[axis] for axis in range(x.ndim)))
        yield found.map(lambda array: xp.reshape(xp.permute_dims(array, (*kept, *axes)), shape), xp)  # noqa: B023


def _shaped(step: Step, found: Enclosure, tile: Tile) -> Enclosure:
    return found.map(lambda array: step.xp.reshape(array, tiles.extent(tile)), step.xp)


@primitive("sum", theorem="PyBounds.sum_any_order", error_model="EM-RED", tile=_tile_shape)
def _enclose_sum(step: Step, tile: Tile) -> Enclosure:
    found = total_of_stretches(step, _stretches(step, tile), step.node.inputs[0].dtype, _length(step.node))
    return _shaped(step, found, tile)


@primitive("mean", theorem="PyBounds.mean_any_order", error_model="EM-RED", tile=_tile_shape)
def _enclose_mean(step: Step, tile: Tile) -> Enclosure:
    count, summation = _length(step.node), Summation.of(step)
    if count == 0:
        return Enclosure(step.array(math.nan))
    found = measure_sum(step, summation, _stretches(step, tile), step.node.inputs[0].dtype, count)
    terms, division, exact = found.totals.terms, accuracy(step, "division"), False
    correctly_rounded = division.relative < 2 * summation.acc.u
    if count.bit_count() == 1 and correctly_rounded:
        exact = found.exact("PyBounds.mean_exact", relative=0, absolute=0, count=count)
    summation.require_bound(step, found.inexact_terms(exact))

    def variables(each: Summation) -> dict[str, Any]:
        relative, absolute = each.unchecked_error(step, terms, count)
        return {"u": each.acc.u, "eta": each.acc.eta, "sum_relative": relative, "sum_absolute": absolute}

    budget = step.budget(
        "PyBounds.mean_any_order",
        reference=variables(found.checker) | {"relative": 0, "absolute": 0, "input_error": 0},
        relative=division.relative,
        absolute=division.absolute,
        magnitude=found.magnitude,
        input_error=found.sum_input_error(),
        terms=terms,
        count=count,
        **variables(summation),
    )
    return _shaped(step, found.enclosure(found.totals.value / count, found.zero_where(exact, budget)), tile)


@primitive("max", theorem="PyBounds.max_any_order", error_model="EM-RED", tile=_tile_shape)
@primitive("min", theorem="PyBounds.min_any_order", error_model="EM-RED", tile=_tile_shape)
def _enclose_extreme(step: Step, tile: Tile) -> Enclosure:
    xp = step.xp
    parts = [_extreme(step, as_read(step, 0, x)) for x in _stretches(step, tile)]
    if len(parts) > 1:
        values = xp.concat([part.value for part in parts], axis=-1)
        budgets = xp.concat([xp.zeros_like(part.value) + part.budget for part in parts], axis=-1)
        parts = [_extreme(step, Enclosure(values, budgets))]
    return _shaped(step, parts[0], tile)


def _extreme(step: Step, x: Enclosure) -> Enclosure:
    xp, op = step.xp, step.node.op
    value = getattr(xp, op)(x.value, axis=-1, keepdims=True)
    if x.exact:
        return Enclosure(value)
    budget = xp.zeros_like(x.value) + x.budget
    # A term that trails by more than its error cannot win. Rounding the gap never takes it past a budget.
    contending: Array = xp.where(abs(value - x.value) > budget, 0.0, budget)
    error = step.rule(f"PyBounds.{op}_any_order").bound(x_error=xp.max(contending, axis=-1, keepdims=True))
    due = xp.any(xp.isnan(x.value) & (budget < math.inf), axis=-1, keepdims=True)
    return Enclosure(value, xp.where(due, 0.0, error))
