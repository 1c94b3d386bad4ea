"""Softmax, log-softmax and log-sum-exp, two-pass or online. The rules are in Bounds/Softmax.lean."""

import math
from functools import partial

from pybounds.arithmetic.limits import REVISITS
from pybounds.arithmetic.machine import Machine
from pybounds.graph import tiles
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.softmax.rows import LOG_SOFTMAX, TILE_ELEMENTS, Rows, Variables
from pybounds.rules.specials import choose

SOFTMAX = "PyBounds.softmax_any_blocking"
LOGSUMEXP = "PyBounds.logsumexp_any_blocking"
_RECOVERY = ("logs", "saved")


def _recovery(step: Step, machine: Machine) -> Variables:
    variables = {}
    for name in _RECOVERY:
        formats = (step.params[name], step.arithmetic.intermediates) if name in step.params else ()
        rounders = [machine.rounder(format) for format in (None, *formats)]
        variables[f"{name}_u"] = max(rounder.u for rounder in rounders)
        variables[f"{name}_eta"] = max(rounder.eta for rounder in rounders)
    return variables


def whole_rows(step: Description) -> Shape:
    return tiles.tile_shape(step.inputs[0].shape, elements=TILE_ELEMENTS, entire=step.params["axes"])


def reduced_rows(step: Description) -> Shape:
    axes, keepdims = step.params["axes"], step.ndim == step.inputs[0].ndim
    return tuple(size for at, size in enumerate(whole_rows(step)) if keepdims or at not in axes)


def enclose_softmax(step: Step, tile: Tile) -> Enclosure:
    # A key far down has a probability above zero, which a later logarithm or comparison can tell.
    rows = Rows(
        step,
        tile,
        step.params["axes"],
        coarse=bool(step.params.get("saved")),
        drops=not step.context.meets_kink,
    )
    step.assume(REVISITS.assumption)
    value = rows.weights / rows.total
    size = step.rule("PyBounds.softmax_size").bound(
        reference=value, **rows.reference, **_recovery(step, step.checker)
    )
    budget = rows.budget(SOFTMAX, partial(_recovery, step), probability=size)
    if rows.masked is not None:
        # A masked key's weight is zero, and so is its quotient by a bounded total: see `softmax_masked_key`.
        budget = choose(step, rows.masked & (budget < math.inf), 0.0, budget)
    return rows.with_specials(
        Enclosure(value, budget),
        spoiled=lambda special: choose(step, rows.vanishing(special), 0.0, math.nan),
        masked=0.0 if step.params["masked_row"] == "zero" else math.nan,
    )


def enclose_log_softmax(step: Step, tile: Tile) -> Enclosure:
    rows = Rows(step, tile, step.params["axes"])
    value = -rows.log_total - rows.gap
    if rows.masked is not None:
        value = choose(step, rows.masked, -math.inf, value)
    return rows.with_specials(
        rows.logarithm(value, rows.budget(LOG_SOFTMAX, gap=rows.kernel["gap"])),
        spoiled=lambda special: choose(step, rows.vanishing(special), -math.inf, math.nan),
        masked=math.nan,
    )


def enclose_logsumexp(step: Step, tile: Tile) -> Enclosure:
    shape, axes = step.node.inputs[0].shape, step.params["axes"]
    if any(shape[axis] == 0 for axis in axes):
        return Enclosure(step.array(-math.inf))
    parts = iter(part for at, part in enumerate(tile) if len(tile) < len(shape) or at not in axes)
    whole = tuple(slice(0, size) if at in axes else next(parts) for at, size in enumerate(shape))
    rows = Rows(step, whole, axes, drops=True)
    found = rows.with_specials(
        rows.logarithm(rows.top + rows.log_total, rows.budget(LOGSUMEXP)),
        spoiled=lambda special: choose(step, special.infinite, math.inf, math.nan),
        masked=-math.inf,
    )
    return found.map(lambda array: array.reshape(tiles.extent(tile)), step.xp)
