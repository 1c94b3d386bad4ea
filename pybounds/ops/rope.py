"""Rotary position embeddings. The rule is in Bounds/Rope.lean."""

import math
from collections.abc import Iterator
from typing import Any, Literal, TypedDict

import numpy as np

from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import upper_sum
from pybounds.arrays.convert import Array
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.flow import FIRST, Flow
from pybounds.graph.primitive import Primitive
from pybounds.graph.probing import Probe, Site
from pybounds.graph.registry import function, register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.rules.draws import full_precision
from pybounds.rules.expansion import expansion_units, largest_inner
from pybounds.rules.operands import as_read, checked_integers, common_shape
from pybounds.rules.specials import choose, of_polynomial, within_range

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
    x, cos = describe(x), describe(cos)
    if not isinstance(pairing, str) or pairing not in _PAIRINGS:
        raise UsageError(f"rope: pairing is 'half' or 'interleaved', not {pairing!r}.")
    if rotary_dim is None:
        width, entries = math.prod(x.shape[-1:]), math.prod(cos.shape[-1:])
        rotary_dim = 2 * entries if 2 * entries <= width else entries
    (rotary_dim,) = checked_integers("rope: rotary_dim and sizes", rotary_dim)
    return node("rope", [x, cos, sin], pairing=_PAIRINGS[pairing], rotary_dim=rotary_dim, transposed=False)


class _Params(TypedDict):
    pairing: Literal["half", "interleaved"]
    rotary_dim: int
    transposed: bool


def _shape(rotation: Description) -> Shape:
    (x, cos, sin), rotary_dim = rotation.inputs, rotation.params["rotary_dim"]
    if not (x.ndim and cos.ndim) or cos.shape != sin.shape:
        raise UsageError(
            f"rope: x needs an axis, and cos and sin one shape, not {cos.shape} and {sin.shape}."
        )
    width, entries = x.shape[-1], cos.shape[-1]
    if rotary_dim not in (entries, 2 * entries) or rotary_dim % 2 or not 0 < rotary_dim <= width:
        raise UsageError(
            f"rope: tables of {entries} entries cannot rotate {rotary_dim} of {width} elements. "
            "They need an entry for each pair, or for each element of an even number."
        )
    if common_shape("rope", x.shape[:-1], cos.shape[:-1]) != x.shape[:-1]:
        raise UsageError(f"rope: tables of shape {cos.shape} do not broadcast to x, of shape {x.shape}.")
    return x.shape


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
    places = step.backend.fetch(places)
    return x.map(lambda array: step.xp.take(array, places, axis=-1), step.xp)


def _table(step: Step, index: int, tile: Tile) -> Enclosure:
    shape = step.node.inputs[index].shape
    region = (*tiles.unbroadcast(tile[:-1], shape[:-1]), slice(0, shape[-1]))
    return as_read(step, index, step.input(index, region))


def _enclose(step: Step, tile: Tile) -> Enclosure:
    xp, count = step.xp, step.params["rotary_dim"]
    places, entry, sign = layout(step.node)
    # The gradient's matrix is the transpose, so each element takes its partner's sine.
    whose = places if step.params["transposed"] else slice(None)
    row = as_read(step, 0, step.input(0, tile))
    x, partner = row.map(lambda array: array[..., :count], xp), _taken(step, row, places)
    cos, sin = _taken(step, _table(step, 1, tile), entry), _taken(step, _table(step, 2, tile), entry[whose])
    operands = {"x": x, "cos": cos, "partner": partner, "sin": sin}

    def variables(machine: Machine) -> dict[str, Any]:
        errors = {f"{name}_error": machine.carried(operand.budget) for name, operand in operands.items()}
        return expansion_units(machine) | errors

    sizes = {f"{name}_size": abs(operand.value) for name, operand in operands.items()}
    budget = step.budget("PyBounds.rope", variables, **sizes)
    first, second = x.value * cos.value, partner.value * (sin.value * step.array(sign[whose]))
    result = of_polynomial(step, Enclosure(first + second, budget), *operands.values())
    peaks = {f"{name}_peak": upper_sum(sizes[f"{name}_size"], x.budget) for name, x in operands.items()}
    held = step.rule("PyBounds.rope_range").bound(**peaks, **expansion_units(step.kernel))
    result = within_range(step, result, held, largest_inner(step))
    return result if count == row.value.shape[-1] else _joined(step, result, row)


def _joined(step: Step, rotated: Enclosure, row: Enclosure) -> Enclosure:
    """The rotated elements, then the rest of the row."""
    xp, count = step.xp, rotated.value.shape[-1]
    places = np.arange(row.value.shape[-1])
    front = step.backend.fetch(places < count)
    spread = _taken(step, rotated, np.minimum(places, count - 1))
    overflow = None if spread.overflow is None else spread.overflow & front
    value = xp.where(front, spread.value, row.value)
    return Enclosure(value, choose(step, front, spread.budget, row.budget), overflow)


def _gradient(back: Backward) -> Gradients:
    x, cos, sin = back.inputs
    turned = {**back.params, "transposed": not back.params["transposed"]}
    wrt_x = node("rope", [back.grad, cos, sin], **turned)
    if not any(back.wanted[1:]):
        return wrt_x, None, None
    partner, entry, sign = layout(back.node)
    rotated, grad = (each[..., : len(partner)] for each in (x, back.grad))
    if back.params["transposed"]:
        rotated, grad = grad, rotated

    def per_entry(terms: Description, index: int) -> Description:
        if cos.shape[-1] < len(entry):
            first = np.flatnonzero(sign < 0)
            terms = back.inner(terms[..., first] + terms[..., partner[first]])
        return back.summed(terms, index)

    crossed = grad * rotated[..., partner] * sign.astype(np.float32)
    return wrt_x, per_entry(back.inner(grad * rotated), 1), per_entry(back.inner(crossed), 2)


def _tables(site: Site, angles: Array) -> dict[int, Array]:
    """Both elements of a pair get one angle, since a kernel may read either's entry."""
    partner, _, _ = layout(site.node)
    if angles.shape[-1] == len(partner):
        angles = angles[..., np.minimum(partner, np.arange(len(partner)))]
    return {1: np.cos(angles), 2: np.sin(angles)}


def _rotations(site: Site) -> dict[int, Array]:
    return _tables(site, site.rng.uniform(-math.pi, math.pi, site.shape(1)))


def _probes(site: Site) -> Iterator[Probe]:
    x = {0: full_precision(site.rng, site.shape(0))}
    turns = _tables(site, site.rng.integers(0, 4, site.shape(1)) * math.pi / 2)
    suggests = "the wrong pairing, sign or position"
    yield Probe("quarter turns", suggests, x | {at: np.rint(table) for at, table in turns.items()}, core=True)
    yield Probe(
        "distinct", "an extra rounding, or a store that truncates", x | _rotations(site), rest="normal"
    )


register(
    Primitive(
        "rope",
        operands=3,
        params=_Params,
        shape=_shape,
        enclose=_enclose,
        theorem="PyBounds.rope",
        error_model="EM-ROPE",
        tile=lambda rotation: tiles.tile_shape(rotation.shape, entire=[-1]),
        gradient=_gradient,
        probes=_probes,
        domain=_rotations,
        flow=Flow(data=FIRST),
        degree=lambda degrees: degrees[0] + max(degrees[1:]),
    )
)
