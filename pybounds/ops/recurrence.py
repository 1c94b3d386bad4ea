"""The linear recurrence `h = a * h + b`, in any bracketing. The rules are in Bounds/Recurrence.lean."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypedDict

import numpy as np

from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import Outward, upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.flow import Flow
from pybounds.graph.primitive import Primitive
from pybounds.graph.probing import Probe, Site
from pybounds.graph.registry import function, register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile, along
from pybounds.ops.structure.spec import broadcast_to, concatenate, pad_axis
from pybounds.rules.draws import full_precision, signs, small_integers
from pybounds.rules.expansion import expansion_units, largest_inner
from pybounds.rules.operands import as_read, common_shape
from pybounds.rules.specials import choose, exactly, known, may_overflow, unknown, within_range

_WIDTH = 1024
"""A tile runs up to so many recurrences side by side."""
_VALUE, _SIZE, _MAGNITUDE, _GAIN, _TERMS = range(5)


@function
def recurrence(a: Any, b: Any, axis: int = -1, *, initial: Any = None) -> Description:
    """Every state of `h[t] = a[t] * h[t - 1] + b[t]` along `axis`, from `initial` or from zero.

    A kernel may join the steps in any bracketing: one by one, in chunks or as a parallel scan.
    """
    shape = common_shape("recurrence", describe(a).shape, describe(b).shape)
    axis = tiles.normal_axis(axis, len(shape))
    operands = [broadcast_to(a, shape), broadcast_to(b, shape)]
    if initial is not None:
        state = broadcast_to(initial, shape[:axis] + shape[axis + 1 :])
        operands.append(state.reshape(_one_step(shape, axis)))
    return node("recurrence", operands, axis=axis)


def _one_step(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis + 1 :])


def _shape(scan: Description) -> Shape:
    shape, axis = scan.inputs[0].shape, scan.params["axis"]
    expected = [shape, shape, _one_step(shape, axis)][: len(scan.inputs)]
    if not 0 <= axis < len(shape) or [x.shape for x in scan.inputs] != expected:
        raise UsageError(f"recurrence: its operands do not fit the shape {shape} along axis {axis}.")
    return shape


def _tile(scan: Description) -> Shape:
    axis = scan.params["axis"]
    width = max(math.prod(scan.shape[axis + 1 :]), tiles.ELEMENTS // max(1, scan.shape[axis]))
    side = tiles.tile_shape(_one_step(scan.shape, axis), elements=min(width, _WIDTH))
    return (*side[:axis], tiles.ELEMENTS // math.prod(side), *side[axis + 1 :])


def _scan(a: Array, b: Array, xp: Any) -> Array:
    """The states along the first axis: neighbours are joined, and then those pairs. The work is linear."""
    if len(b) == 1:
        return b
    odd = _scan(a[1::2] * a[:-1:2], a[1::2] * b[:-1:2] + b[1::2], xp)
    states = xp.empty_like(b)
    states[0], states[1::2] = b[0], odd
    states[2::2] = a[2::2] * odd[: (len(b) - 1) // 2] + b[2::2]
    return states


@dataclass(frozen=True)
class _States:
    """What is measured of each state.

    Time is the first axis, and the others are flattened into the last."""

    sums: Array
    """The recurrence on the values, on their sizes, their greatest magnitudes, those raised to one, and on
    whether they are nonzero."""
    steps: Array
    """How many steps it has taken since the first that still counts."""
    specials: Array | None
    """How many operands so far are NaN, infinite, or not known, and how many such a kernel need not read."""

    def last(self, xp: Any) -> "_States":
        sums, steps = (xp.asarray(x[-1:], copy=True) for x in (self.sums, self.steps))
        return _States(
            sums, steps, None if self.specials is None else xp.asarray(self.specials[-1:], copy=True)
        )


def _channels(step: Step, x: Enclosure) -> tuple[Array, Array | None]:
    xp, size, kinds = step.xp, x.magnitude.upper, None
    value = x.value
    if not xp.all(finite := size < math.inf):
        sure = xp.asarray(known(x), device=step.device) & xp.ones_like(finite)
        masks = (xp.isnan(value) & sure, xp.isinf(value) & sure, ~sure, xp.zeros_like(sure))
        kinds = xp.astype(xp.stack(masks, axis=1), xp.float64)
        value, size = xp.where(finite, value, 0.0), xp.where(finite, size, 0.0)
    return xp.stack([value, abs(value), size, size.clip(1.0, None), xp.sign(size)], axis=1), kinds


def _read(step: Step, index: int, tile: Tile) -> tuple[Array, Array | None]:
    xp, axis = step.xp, step.params["axis"]
    x = as_read(step, index, step.input(index, tile))
    return _channels(
        step, x.map(lambda part: xp.reshape(xp.moveaxis(part, axis, 0), (part.shape[axis], -1)), xp)
    )


def _advance(step: Step, tile: Tile, before: _States | None) -> _States:
    xp, (a, in_a), (b, in_b) = step.xp, _read(step, 0, tile), _read(step, 1, tile)
    if before:
        b[:1] += a[:1] * before.sums
    elif in_a is not None:
        # With no state to multiply, the first decay may be skipped.
        in_a[0, 3], in_a[0, :3] = xp.sum(in_a[0], axis=0), 0.0
    sums = _scan(a, b, xp)
    steps = xp.arange(len(a), dtype=xp.float64, device=step.device)[:, None] + (
        before.steps + 1 if before else 0
    )
    if not (xp.all(a[:, _TERMS] > 0) and xp.all(sums[:, _TERMS] > 0)):
        earlier = xp.concat([before.sums[:, _TERMS] if before else 0 * sums[:1, _TERMS], sums[:-1, _TERMS]])
        joins = a[:, _TERMS] * xp.sign(earlier)
        steps = _scan(joins, xp.concat([joins[:1] * steps[:1], joins[1:]]), xp)
    found = [xp.cumulative_sum(kinds, axis=0) for kinds in (in_a, in_b) if kinds is not None]
    found += [before.specials] if before and before.specials is not None else []
    return _States(sums, steps, reduce(operator.add, found) if found else None)


def _states(step: Step, tile: Tile) -> _States:
    """Each tile starts from the last state of the one before, which is kept."""
    axis, xp = step.params["axis"], step.xp
    first = tiles.replaced(tile, axis, slice(0, 1))
    carries: dict[int, _States | None] = step.once(("carries", tiles.key(first)), dict)
    if not carries:
        initial = _read(step, 2, first) if len(step.node.inputs) > 2 else None
        carries[0] = initial and _States(initial[0], step.array(np.zeros((1, 1))), initial[1])
    start, length = max(at for at in carries if at <= tile[axis].start), step.tile_shape[axis]
    while True:
        stop = min(start + length, tile[axis].stop)
        found = _advance(step, tiles.replaced(tile, axis, slice(start, stop)), carries[start])
        carries[stop], start = found.last(xp), stop
        if stop == tile[axis].stop:
            return found


def _first_decay(step: Step, tile: Tile) -> Values:
    """At least the size of the oldest step's decay. An initial state is a step that has none."""
    if len(step.node.inputs) > 2:
        return 0
    first = tiles.replaced(tile, step.params["axis"], slice(0, 1))
    return step.once(("first decay", tiles.key(first)), lambda: _read(step, 0, first)[0][:, _MAGNITUDE])


def _units(machine: Machine) -> dict[str, Any]:
    units = expansion_units(machine, inner=False)
    return {"u": units["u"], "floor": units["floor"]}


def _enclose(step: Step, tile: Tile) -> Enclosure:
    xp, axis, states = step.xp, step.params["axis"], _states(step, tile)
    value, size, magnitude, gain, terms = (states.sums[:, at] for at in range(5))
    own = _units(step.checker) | {"n": step.node.shape[axis]}
    gain = step.rule("PyBounds.recurrence_gain").bound(result=gain, **own)
    replay, rule = step.rule("PyBounds.recurrence_replay_error"), step.rule("PyBounds.recurrence_error")
    slack = replay.bound(result=size, gain=gain, **own)
    shared = {"size": (Outward.exact(size) - slack).lower, "gain": gain}
    magnitude = upper_sum(magnitude, replay.bound(result=magnitude, gain=gain, **own))
    budget = step.total(
        rule.bound(magnitude=magnitude, n=states.steps, **_units(step.kernel), **shared),
        rule.bound(magnitude=upper_sum(size, slack), **own, **shared),
    )
    held = step.rule("PyBounds.recurrence_range").bound(
        gain=gain, first_decay=_first_decay(step, tile), n=own["n"], **_units(step.kernel)
    )
    found = within_range(
        step, Enclosure(value, choose(step, terms > 0, budget, 0.0)), held, largest_inner(step)
    )
    found = unknown(step, found, ~xp.isfinite(value))
    if states.specials is not None:
        nan, infinite, lost, skipped = (
            xp.broadcast_to(states.specials[:, at] > 0, value.shape) for at in range(4)
        )
        # The bracketing decides between an infinity and a NaN.
        found = exactly(step, unknown(step, found, lost), nan | infinite, math.nan)
        found = may_overflow(step, found, (infinite | skipped) & ~nan)
    extent = tiles.extent(tile)
    by_time = (extent[axis], *extent[:axis], *extent[axis + 1 :])
    return found.map(lambda part: xp.moveaxis(xp.reshape(part, by_time), 0, axis), xp)


def _gradient(back: Backward) -> Gradients:
    """The same recurrence, run backward on the next step's decay."""
    a, axis = back.inputs[0], back.params["axis"]
    flip, first = along(axis, slice(None, None, -1)), along(axis, slice(1))
    following = pad_axis(a[along(axis, slice(1, None))], axis, 0, 1)
    total = recurrence(following[flip], back.grad[flip], axis)[flip]
    start = back.inputs[2] if len(back.inputs) > 2 else broadcast_to(0.0, _one_step(a.shape, axis))
    previous = concatenate([start, back.saved[along(axis, slice(-1))]], axis)
    return [back.inner(total) * previous, total, back.inner(total)[first] * a[first]][: len(back.inputs)]


def _probes(site: Site) -> Iterator[Probe]:
    shape, rng, length = site.shape(0), site.rng, site.shape(0)[site.node.params["axis"]]
    rare = rng.random(shape) < 4 / length
    impulses = np.where(rare, small_integers(rng, shape), 0.0)
    suggests = "a state that is not carried between chunks, or a step out of place"
    yield Probe("impulses", suggests, {0: np.ones(shape), 1: impulses}, core=True)
    slow = {0: 1 - rng.random(shape) / 16, 1: 1 + rng.random(shape)}
    yield Probe("slow-decay", "a decay that is lost, doubled or taken from another step", slow, core=True)
    yield Probe("signs", "a decay that is lost or doubled", {0: signs(rng, shape), 1: impulses})
    resets = np.where(rng.random(shape) < 1 / 4, 0.0, abs(full_precision(rng, shape)) / 2)
    suggests = "a state or a decay narrower than declared, or a division by a zero decay"
    yield Probe("short-memory", suggests, {0: resets, 1: full_precision(rng, shape)})


class AxisParams(TypedDict):
    axis: int


register(
    Primitive(
        "recurrence",
        operands=range(2, 4),
        params=AxisParams,
        shape=_shape,
        tile=_tile,
        enclose=_enclose,
        theorem="PyBounds.recurrence_error",
        error_model="EM-RED",
        degree=lambda degrees: math.inf if degrees[0] else max(degrees),
        gradient=_gradient,
        probes=_probes,
        flow=Flow(data=slice(1, 2)),
    )
)
