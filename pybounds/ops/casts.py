"""A rounding to a format that the kernel may make. See Bounds/Convert.lean and Arithmetic.lean."""

import math
import operator
from dataclasses import replace
from typing import Any

from pybounds.arithmetic.formats import Rounder
from pybounds.arithmetic.rounding import representable, round_to, ulp
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.errors import Refusal
from pybounds.graph.description import CONSTANT, Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.graph.registry import function, primitive
from pybounds.graph.tiles import Tile
from pybounds.ops.operands import as_read, at_least, choose, flushed, overflowing

_PICKS_FROM = {
    **dict.fromkeys(["reshape", "transpose", "broadcast_to", "slice", "take", "detach"], slice(1)),
    **dict.fromkeys(["concatenate", "maximum", "minimum", "max", "min", "either"], slice(None)),
    "where": slice(1, None),
}


@function
def cast(x: Any, dtype: Any) -> Description:
    """`x`, which the kernel may round to `dtype` here. It may also keep more precision."""
    x, name = describe(x), dtype_name(dtype)
    if not is_float(name):
        raise Refusal(f"A cast to {name} has no theorem. For rounding to codes, use pybounds.quantize.")
    if name == "float64":
        return describe(x)
    if x.wide and name != "float32":
        # Frameworks narrow float64 by way of float32, and so round twice.
        x = cast(x, "float32")
    return replace(node("cast", [x], x.shape, format=name), wide=False)


def intermediate(x: Description) -> Description:
    """`x`, which the kernel may round to `intermediates`, if it declares that format."""
    return node("cast", [x], x.shape, format=None)


def _candidates(x: Description) -> range:
    """The inputs from which `x` takes each of its elements unchanged; none if it computes them."""
    return range(len(x.inputs))[_PICKS_FROM.get(x.op, slice(0))]


def stored_dtype(x: Description) -> str | None:
    """The type in which a kernel may hold `x`: its own or that of its last cast, however it was moved."""
    seen: set[int] = set()
    found, pending = set(), [x]
    while pending:
        part = pending.pop()
        sources = [part.inputs[index] for index in _candidates(part)] or (
            part.inputs if part.op in ("negative", "abs") else []
        )
        if sources and part.dtype is None:
            pending += [source for source in sources if id(source) not in seen]
            seen.update(map(id, sources))
        elif part.op != CONSTANT:
            found.add(part.params["format"] if part.op == "cast" else part.dtype)
    return found.pop() if len(found) == 1 else None


def before_store(root: Description, dtype: str) -> Description:
    """`root`, for an output of `dtype`. A last cast to it is then the store, and costs nothing more."""

    copies: dict[int, Description] = {}

    def marked(x: Description) -> Description:
        if x.op == "cast" and x.params["format"] == dtype and x.arithmetic is None:
            return replace(x, params={**x.params, "stored": True})
        if id(x) not in copies:
            inputs = tuple(marked(each) if at in _candidates(x) else each for at, each in enumerate(x.inputs))
            copies[id(x)] = x if all(map(operator.is_, inputs, x.inputs)) else replace(x, inputs=inputs)
        return copies[id(x)]

    # A cast to 8 bits may saturate where the store does not.
    return marked(root) if dtype in ("float32", "float16", "bfloat16") else root


def _to_nearest(step: Step, x: Enclosure, rounder: Rounder) -> Array:
    xp, format = step.xp, rounder.format
    distance = abs(round_to(x.value, format, "nearest", xp) - x.value)
    spacing = ulp(at_least(abs(x.value) + x.budget), format, xp)
    rule = step.rule("PyBounds.cast_nearest_error")
    return rule.bound(x_error=x.budget, distance=distance, spacing=spacing)


def _either_way(step: Step, x: Enclosure, rounder: Rounder) -> Array:
    # An inner value may be rounded at any scale, so only its being zero is of use.
    kept = representable(x.value, rounder.format, step.xp) if step.params["format"] else x.value == 0
    inexact = step.xp.astype(~kept, step.xp.float64)
    rule = step.rule("PyBounds.cast_error")
    return rule.bound(u=rounder.u, eta=rounder.eta, inexact=inexact, magnitude=abs(x.value), x_error=x.budget)


@primitive("cast", theorem="PyBounds.cast_error", error_model="EM-ELEM")
def _enclose_cast(step: Step, tile: Tile) -> Enclosure:
    if not (target := step.params["format"] or step.arithmetic.intermediates):
        return step.input(0, tile)
    if step.params.get("stored"):
        step.rule("PyBounds.store_after_cast")
        return step.input(0, tile)
    xp, x = step.xp, as_read(step, 0, step.input(0, tile))
    rounder = step.rounder(target, flush=False)
    format = rounder.format
    # With underflow left out, to see what needed it, only the relative rule applies.
    nearest = not rounder.directed and rounder.eta > 0 and step.params["format"]
    budget = (_to_nearest if nearest else _either_way)(step, x, rounder)
    if not xp.all(finite := xp.isfinite(x.value)):
        budget = choose(step, finite, budget, x.budget)
    overflow = overflowing(step, rounder, x.value, x.budget)
    if format.precision <= step.format("e4m3fn").precision:
        # A cast to 8 bits may saturate instead.
        beyond = xp.isinf(x.value) if overflow is None else xp.isinf(x.value) | overflow
        budget = choose(step, beyond, math.inf, budget)
    result = Enclosure(x.value, budget, overflow)
    return flushed(step, result, format.min_normal) if step.arithmetic.ftz else result
