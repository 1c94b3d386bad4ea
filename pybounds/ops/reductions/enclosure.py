"""Encloses reductions over any axes, a stretch at a time."""

import math
from collections.abc import Iterator
from typing import Any

from pybounds.arithmetic.accuracy import accuracy, division_errors
from pybounds.arithmetic.machine import Machine
from pybounds.arrays.convert import Array, Values
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, read_input
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.rules.contraction import measure_sum, total_of_stretches
from pybounds.rules.operands import as_read
from pybounds.rules.specials import exactly, may_overflow, unknown, without_nans
from pybounds.rules.summation import Summation

_ELEMENTS = 2**19
"""About so many terms are read at once."""
_SHORTEST_RUN = 4096
"""Kept axes that lie after a reduced one are read in runs of at least this, where they are that long."""


def reduced_length(reduction: Description) -> int:
    return math.prod(reduction.inputs[0].shape[axis] for axis in reduction.params["axis"])


def reduction_tile(reduction: Description) -> Shape:
    inner = math.prod(reduction.inputs[0].shape[max(reduction.params["axis"], default=-1) + 1 :])
    elements = max(_ELEMENTS // max(1, reduced_length(reduction)), min(inner, _SHORTEST_RUN))
    return tiles.tile_shape(reduction.shape, elements=min(elements, tiles.ELEMENTS))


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


def enclose_sum(step: Step, tile: Tile) -> Enclosure:
    found = total_of_stretches(
        step, _stretches(step, tile), step.node.inputs[0].dtype, reduced_length(step.node)
    )
    return _shaped(step, found, tile)


def enclose_mean(step: Step, tile: Tile) -> Enclosure:
    count, summation = reduced_length(step.node), Summation.of(step.kernel)
    if count == 0:
        return Enclosure(step.array(math.nan))
    found = measure_sum(step, summation, _stretches(step, tile), step.node.inputs[0].dtype, count)
    terms, division = found.totals.terms, accuracy(step.kernel, "division")
    exact: Values = False
    if count.bit_count() == 1 and division.correctly_rounded:
        exact = found.exact("PyBounds.mean_exact", relative=0, absolute=0, count=count)
    summation.require_bound(step, found.inexact_terms(exact))

    def variables(machine: Machine) -> dict[str, Any]:
        relative, absolute = Summation.of(machine).unchecked_error(step, terms, count)
        sums = {"sum_relative": relative, "sum_absolute": absolute, "input_error": machine.carried(carried)}
        return machine.units | division_errors(machine) | sums

    carried = found.sum_input_error()
    budget = step.budget(
        "PyBounds.mean_any_order", variables, magnitude=found.magnitude, terms=terms, count=count
    )
    return _shaped(
        step,
        found.enclosure(found.totals.value / count, found.zero_where(exact, found.typical(budget))),
        tile,
    )


def enclose_extreme(step: Step, tile: Tile) -> Enclosure:
    xp, parts, dropped = step.xp, [], 0
    for stretch in _stretches(step, tile):
        x = as_read(step, 0, stretch)
        if step.arithmetic.max_drops_nan:
            x, nan = without_nans(step, x, largest=step.node.op == "max")
            dropped = dropped + xp.count_nonzero(nan, axis=-1, keepdims=True)
        parts.append(_extreme(step, x))
    if len(parts) > 1:
        values = xp.concat([part.value for part in parts], axis=-1)
        budgets = xp.concat([xp.zeros_like(part.value) + part.budget for part in parts], axis=-1)
        parts = [_extreme(step, Enclosure(values, budgets))]
    # The kernel may keep a NaN too. With nothing else in a row, it gives whatever it starts from.
    found = unknown(
        step, may_overflow(step, parts[0], dropped > 0), dropped == reduced_length(step.node), math.nan
    )
    return _shaped(step, found, tile)


def _extreme(step: Step, x: Enclosure) -> Enclosure:
    xp, op = step.xp, step.node.op
    value = getattr(xp, op)(x.value, axis=-1, keepdims=True)
    if x.exact:
        return Enclosure(value)
    budget = xp.zeros_like(x.value) + x.budget
    # A term that trails by more than its error cannot win. Rounding the gap never takes it past a budget.
    contending: Array = xp.where(abs(value - x.value) > budget, 0.0, budget)
    error = step.rule(f"PyBounds.{op}_any_order").bound(x_error=xp.max(contending, axis=-1, keepdims=True))
    nan = xp.any(xp.isnan(x.value) & (budget < math.inf), axis=-1, keepdims=True)
    return exactly(step, Enclosure(value, error), nan)


def sum_corner(total: Description, tile: Tile) -> Description:
    (x,), axes = total.inputs, total.params["axis"]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    parts = dict(zip(range(x.ndim) if total.params["keepdims"] else kept, tile, strict=True))
    terms = read_input(x, tuple(slice(None) if axis in axes else parts[axis] for axis in range(x.ndim)))
    return describe(terms.transpose([*kept, *axes]).reshape(math.prod(tiles.extent(tile)), -1)).sum(1)
