"""Rotary position embeddings. The rule is in Bounds/Rope.lean."""

from typing import Any

import numpy as np

from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Step
from pybounds.graph.registry import function, primitive
from pybounds.graph.tiles import Tile
from pybounds.ops.expansion import kernel_units, reference_units, with_overflow, with_specials
from pybounds.ops.operands import as_read, choose, common_shape

_PAIRINGS = {
    **dict.fromkeys(["half", "halves", "split", "rotate_half", "neox"], "half"),
    **dict.fromkeys(["interleaved", "adjacent", "gptj"], "interleaved"),
}


@function
def rope(x: Any, cos: Any, sin: Any, *, pairing: str, rotary_dim: int | None = None) -> Description:
    """Rotates pairs of elements along the last axis: `(a, b)` becomes `(a cos - b sin, b cos + a sin)`.

    `pairing` is `"half"`, for `i` and `i + rotary_dim / 2`, or `"interleaved"`, for `2i` and `2i + 1`.
    The tables broadcast to `x`, and have an entry for each pair or for each element. Elements past
    `rotary_dim` are copied. By default a table with room to be one of pairs is taken for one.
    """
    x, cos, sin = describe(x), describe(cos), describe(sin)
    if not isinstance(pairing, str) or pairing not in _PAIRINGS:
        raise UsageError(f"rope: pairing is 'half' or 'interleaved', not {pairing!r}.")
    if not (x.ndim and cos.ndim) or cos.shape != sin.shape:
        raise UsageError(
            f"rope: x needs an axis, and cos and sin one shape, not {cos.shape} and {sin.shape}."
        )
    width, entries = x.shape[-1], cos.shape[-1]
    if rotary_dim is None:
        rotary_dim = 2 * entries if 2 * entries <= width else entries
    if rotary_dim not in (entries, 2 * entries) or rotary_dim % 2 or not 0 < rotary_dim <= width:
        raise UsageError(
            f"rope: tables of {entries} entries cannot rotate {rotary_dim} of {width} elements. "
            "They need an entry for each pair, or for each element of an even number."
        )
    if common_shape("rope", x.shape[:-1], cos.shape[:-1]) != x.shape[:-1]:
        raise UsageError(f"rope: tables of shape {cos.shape} do not broadcast to x, of shape {x.shape}.")
    params = {"pairing": _PAIRINGS[pairing], "rotary_dim": int(rotary_dim), "transposed": False}
    return node("rope", [x, cos, sin], x.shape, dtype=None, **params)


def layout(rotation: Description) -> tuple[Any, Any, Any]:
    """For each rotated element: its partner, its entry in the tables, and the sign of its sine."""
    count = rotation.params["rotary_dim"]
    places = np.arange(count)
    if rotation.params["pairing"] == "half":
        partner, pair = (places + count // 2) % count, places % (count // 2)
    else:
        partner, pair = places ^ 1, places // 2
    entry = places if rotation.inputs[1].shape[-1] == count else pair
    return partner, entry, np.where(partner > places, -1.0, 1.0)


def _taken(step: Step, x: Enclosure, places: Any) -> Enclosure:
    places = step.evaluation.backend.fetch(places)
    return x.map(lambda array: step.xp.take(array, places, axis=-1), step.xp)


def _table(step: Step, index: int, tile: Tile) -> Enclosure:
    shape = step.node.inputs[index].shape
    region = (*tiles.unbroadcast(tile[:-1], shape[:-1]), slice(0, shape[-1]))
    return as_read(step, index, step.input(index, region))


@primitive(
    "rope",
    theorem="PyBounds.rope",
    error_model="EM-ROPE",
    tile=lambda node: tiles.tile_shape(node.shape, entire=[-1]),
)
def _enclose(step: Step, tile: Tile) -> Enclosure:
    xp, count = step.xp, step.params["rotary_dim"]
    places, entry, sign = layout(step.node)
    # The gradient's matrix is the transpose, so each element takes its partner's sine.
    whose = places if step.params["transposed"] else slice(None)
    row = as_read(step, 0, step.input(0, tile))
    x, partner = row.map(lambda array: array[..., :count], xp), _taken(step, row, places)
    cos, sin = _taken(step, _table(step, 1, tile), entry), _taken(step, _table(step, 2, tile), entry[whose])
    operands = {"x": x, "cos": cos, "partner": partner, "sin": sin}
    budget = step.budget(
        "PyBounds.rope",
        **kernel_units(step),
        **{f"{name}_size": abs(operand.value) for name, operand in operands.items()},
        **{f"{name}_error": operand.budget for name, operand in operands.items()},
        reference=reference_units(step) | {f"{name}_error": 0 for name in operands},
    )
    first, second = x.value * cos.value, partner.value * (sin.value * step.array(sign[whose]))
    result = with_specials(step, Enclosure(first + second, budget), list(operands.values()))
    result = with_overflow(step, result, abs(first) + abs(second))
    return result if count == row.value.shape[-1] else _joined(step, result, row)


def _joined(step: Step, rotated: Enclosure, row: Enclosure) -> Enclosure:
    """The rotated elements, then the rest of the row."""
    xp, count = step.xp, rotated.value.shape[-1]
    places = np.arange(row.value.shape[-1])
    front = step.evaluation.backend.fetch(places < count)
    spread = _taken(step, rotated, np.minimum(places, count - 1))
    overflow = None if spread.overflow is None else spread.overflow & front
    value = xp.where(front, spread.value, row.value)
    return Enclosure(value, choose(step, front, spread.budget, row.budget), overflow)
