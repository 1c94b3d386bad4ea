"""A running `logsumexp`, in any bracketing. The rule is in Bounds/LogSum.lean."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pybounds.arithmetic.accuracy import accuracy_within, promises
from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import LOG_TWO
from pybounds.arrays.convert import to_numpy
from pybounds.graph import tiles
from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, call, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.flow import FIRST, Flow
from pybounds.graph.primitive import Primitive
from pybounds.graph.probing import Probe, Site
from pybounds.graph.registry import function, register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.ops.structure.spec import move_axis, pad_axis
from pybounds.rules.operands import as_read, first_shape
from pybounds.rules.specials import exactly, may_overflow, unknown


@function
def logcumsumexp(x: Any, axis: int = -1) -> Description:
    """The logarithm of the sum of `exp(x)` over each prefix along `axis`."""
    return move_axis(node("logcumsumexp", [move_axis(describe(x), axis, -1)]), -1, axis)


def _enclose(step: Step, tile: Tile) -> Enclosure:
    x = as_read(step, 0, step.input(0, tile))
    terms = to_numpy(x.value)
    errors, finite = np.broadcast_to(to_numpy(step.array(x.budget)), terms.shape), np.isfinite(terms)
    # The checker joins the terms one by one, as the model does.
    value = np.logaddexp.accumulate(terms, axis=-1)

    def so_far(part: Any) -> Any:
        return step.array(np.maximum.accumulate(part, axis=-1).astype(np.float64))

    count = np.cumsum(finite, axis=-1)
    peak = step.rule("PyBounds.logSum_peak").bound(
        greatest=so_far(np.where(finite, abs(terms), 0.0)),
        binades=step.array(np.frexp(count)[1]),
        log_two=LOG_TWO.upper,
    )
    error = so_far(np.where(finite | (errors == math.inf), errors, 0.0))

    def variables(machine: Machine) -> dict[str, Any]:
        names = [name for name in ("exp", "log", "log1p") if name != "log1p" or promises(machine, name)]
        calls = [accuracy_within(machine, name, math.inf) for name in names]
        worst = {name: max(getattr(found, name) for found in calls) for name in ("relative", "absolute")}
        return {**machine.units, **worst, "x_error": machine.carried(error)}

    joins = step.array((count - 1).clip(0))
    found = Enclosure(
        step.array(value), step.budget("PyBounds.logcumsumexp_error", variables, n=joins, peak=peak)
    )
    found = unknown(step, exactly(step, found, ~step.xp.isfinite(found.value)), error == math.inf)
    # Two infinities of one sign have a NaN for their difference, unless the kernel looks out for them.
    return may_overflow(step, found, found.value == math.inf)


def _gradient(back: Backward) -> Gradients:
    """Each later prefix's gradient, weighted by `exp(x - result)`, which decays along the row."""
    (x,), result = back.inputs, back.saved
    decays = pad_axis(call("exp", result[..., :-1] - result[..., 1:]), -1, 0, 1)
    totals = call("recurrence", decays[..., ::-1], back.grad[..., ::-1])[..., ::-1]
    direct = back.inner(totals) * back.inner(call("exp", back.inner(x - result)))

    # PyTorch stays in logarithms, for the positive and the negative gradients apart.
    def part(grad: Description) -> Description:
        logs = back.inner(back.inner(call("log", call("relu", grad))) - result)
        return back.inner(call("exp", back.inner(back.inner(logcumsumexp(logs[..., ::-1])[..., ::-1]) + x)))

    return (node("either", [part(back.grad) - part(-back.grad), direct]),)


def _probes(site: Site) -> Iterator[Probe]:
    shape, rng = site.shape(0), site.rng
    yield Probe(
        "level", "a term lost or doubled, or a carry between blocks", {0: rng.random(shape)}, core=True
    )
    ramp = np.linspace(-120, 120, shape[-1]) + rng.random(shape)
    yield Probe("rising", "a shift by the row's maximum, under which early terms vanish", {0: ramp})
    yield Probe("falling", "no shift by the running maximum", {0: -ramp})


register(
    Primitive(
        "logcumsumexp",
        operands=1,
        shape=first_shape,
        tile=lambda scan: tiles.tile_shape(scan.shape, entire=[-1]),
        enclose=_enclose,
        theorem="PyBounds.logcumsumexp_error",
        error_model="EM-RED",
        gradient=_gradient,
        probes=_probes,
        flow=Flow(data=FIRST),
    )
)
