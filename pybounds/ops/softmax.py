"""Softmax, log-softmax and log-sum-exp, two-pass or online. The rules are in Bounds/Softmax.lean."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from pybounds.arithmetic.limits import REVISITS
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.graph.registry import function, primitive
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.logits import TILE_ELEMENTS, Rows, Variables
from pybounds.ops.operands import choose

_SOFTMAX = "PyBounds.softmax_any_blocking"
_LOG_SOFTMAX = "PyBounds.log_softmax_any_blocking"
_LOGSUMEXP = "PyBounds.logsumexp_any_blocking"
_RECOVERY = ("logs", "saved")


@function
def softmax(x: Any, axis: int = -1, *, masked_row: Literal["nan", "zero"] = "nan") -> Description:
    """`exp(x) / sum(exp(x))` along `axis`. A logit of -inf is masked; a row of them gives `masked_row`."""
    if masked_row not in ("nan", "zero"):
        raise UsageError(f"softmax: masked_row is 'nan' or 'zero', not {masked_row!r}.")
    x = describe(x)
    return node("softmax", [x], x.shape, axes=_axes(x, axis), masked_row=masked_row)


@function
def log_softmax(x: Any, axis: int = -1) -> Description:
    """`x - logsumexp(x)` along `axis`. A logit of -inf is masked."""
    x = describe(x)
    return node("log_softmax", [x], x.shape, axes=_axes(x, axis))


@function
def logsumexp(x: Any, axis: int | Sequence[int] | None = -1, *, keepdims: bool = False) -> Description:
    """`log(sum(exp(x)))` over one axis, several, or all for None. A logit of -inf is masked."""
    x = describe(x)
    axes = _axes(x, axis)
    return node("logsumexp", [x], tiles.reduced(x.shape, axes, keepdims), axes=axes)


def recovered(x: Description, axes: tuple[int, ...], *, logs: str | None, saved: str | None) -> Description:
    """The probabilities in a backward kernel: computed afresh, or as exponentials of log-probabilities.

    Those may be rounded to `saved`, and the values that they are formed from to `logs`; both also to a
    declared `intermediates`.
    """
    return node("softmax", [x], x.shape, axes=axes, masked_row="nan", logs=logs, saved=saved)


def _recovery(step: Step) -> Variables:
    variables = {}
    for name in _RECOVERY:
        formats = (step.params[name], step.arithmetic.intermediates) if name in step.params else ()
        rounders = [step.rounder(format) for format in (None, *formats)]
        variables[f"{name}_u"] = max(rounder.u for rounder in rounders)
        variables[f"{name}_eta"] = max(rounder.eta for rounder in rounders)
    return variables


def _axes(x: Description, axis: int | Sequence[int] | None) -> tuple[int, ...]:
    if not x.ndim:
        raise UsageError("A row of logits needs at least one dimension.")
    if not (axes := tiles.normal_axes(axis, x.ndim)):
        raise UsageError("A row of logits needs at least one axis.")
    return axes


def _whole_rows(step: Description) -> Shape:
    return tiles.tile_shape(step.inputs[0].shape, elements=TILE_ELEMENTS, entire=step.params["axes"])


def _reduced_rows(step: Description) -> Shape:
    axes, keepdims = step.params["axes"], step.ndim == step.inputs[0].ndim
    return tuple(size for at, size in enumerate(_whole_rows(step)) if keepdims or at not in axes)


@primitive("softmax", theorem=_SOFTMAX, error_model="EM-SMX", tile=_whole_rows)
def _enclose_softmax(step: Step, tile: Tile) -> Enclosure:
    rows = Rows(step, tile, step.params["axes"], coarse=bool(step.params.get("saved")), drops=True)
    step.assume(REVISITS.assumption)
    value = rows.weights / rows.total
    own = {f"{name}_{unit}": getattr(step.reference, unit) for name in _RECOVERY for unit in ("u", "eta")}
    size = step.rule("PyBounds.softmax_size").bound(reference=value, **rows.reference, **own)
    budget = rows.budget(_SOFTMAX, probability=size, **_recovery(step), reference=own)
    if rows.masked is not None:
        # A masked key's weight is zero, and so is its quotient by any total that the rule has bounded.
        budget = choose(step, rows.masked & (budget < math.inf), 0.0, budget)
    return rows.settle(
        Enclosure(value, budget),
        spoiled=lambda special: choose(step, rows.vanishing(special), 0.0, math.nan),
        masked=0.0 if step.params["masked_row"] == "zero" else math.nan,
    )


@primitive("log_softmax", theorem=_LOG_SOFTMAX, error_model="EM-SMX", tile=_whole_rows)
def _enclose_log_softmax(step: Step, tile: Tile) -> Enclosure:
    rows = Rows(step, tile, step.params["axes"])
    value = -rows.log_total - rows.gap
    if rows.masked is not None:
        value = choose(step, rows.masked, -math.inf, value)
    return rows.settle(
        rows.logarithm(value, rows.budget(_LOG_SOFTMAX, gap=rows.kernel["gap"])),
        spoiled=lambda special: choose(step, rows.vanishing(special), -math.inf, math.nan),
        masked=math.nan,
    )


@primitive("logsumexp", theorem=_LOGSUMEXP, error_model="EM-SMX", tile=_reduced_rows)
def _enclose_logsumexp(step: Step, tile: Tile) -> Enclosure:
    shape, axes = step.node.inputs[0].shape, step.params["axes"]
    if any(shape[axis] == 0 for axis in axes):
        return Enclosure(step.array(-math.inf))
    parts = iter(part for at, part in enumerate(tile) if len(tile) < len(shape) or at not in axes)
    whole = tuple(slice(0, size) if at in axes else next(parts) for at, size in enumerate(shape))
    rows = Rows(step, whole, axes, drops=True)
    found = rows.settle(
        rows.logarithm(rows.top + rows.log_total, rows.budget(_LOGSUMEXP)),
        spoiled=lambda special: choose(step, special.infinite, math.inf, math.nan),
        masked=-math.inf,
    )
    return found.map(lambda array: array.reshape(tiles.extent(tile)), step.xp)
