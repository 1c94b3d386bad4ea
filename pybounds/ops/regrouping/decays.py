"""Decays that a chunked kernel takes from running sums of their logarithms, as Mamba-2 and GLA do."""

import math
from dataclasses import replace

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.limits import DECAY_CHUNK
from pybounds.graph import tiles
from pybounds.graph.description import Description, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.passes import picked
from pybounds.graph.primitive import Primitive
from pybounds.graph.registry import register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.recurrence import AxisParams
from pybounds.rules.operands import as_read, first_shape
from pybounds.rules.specials import exactly
from pybounds.rules.summation import Summation, upper


def _logarithm(x: Description) -> Description | None:
    """`g`, if `x` is `exp(g)` with its elements moved."""
    if x.op == "exp":
        return x.inputs[0]
    if not (x.inputs and x.traits.view):
        return None
    inputs = list(x.inputs)
    for at in picked(x):
        if (found := _logarithm(inputs[at])) is None:
            return None
        inputs[at] = found
    return replace(x, inputs=tuple(inputs), dtype=None)


def from_logarithms(decay: Description, axis: int, declared: Arithmetic) -> Description | None:
    """The decays that such a kernel uses in effect. None unless they are exponentials."""
    if (logarithms := _logarithm(decay)) is None:
        return None
    differences = replace(node("log_decay", [logarithms], axis=axis), arithmetic=declared)
    return replace(node("exp", [differences]), arithmetic=declared)


def _tile(decays: Description) -> Shape:
    axis, shape = decays.params["axis"], decays.shape
    size = tiles.tile_shape(
        (*shape[:axis], 1, *shape[axis + 1 :]), elements=tiles.ELEMENTS // DECAY_CHUNK.value
    )
    return (*size[:axis], DECAY_CHUNK.value, *size[axis + 1 :])


def _enclose(step: Step, tile: Tile) -> Enclosure:
    """Each running sum has at most the terms from the tile's start on, whose own start is a chunk's."""
    xp, axis, g = step.xp, step.params["axis"], as_read(step, 0, step.input(0, tile))
    step.assume(DECAY_CHUNK.assumption)
    size, summation = g.magnitude.upper, Summation.of(step.kernel)
    terms, length = (
        xp.cumulative_sum(xp.sign(xp.where(size < math.inf, size, 1.0)), axis=axis),
        size.shape[axis],
    )
    magnitude = upper(step, xp.cumulative_sum(size, axis=axis), length)
    counts = (step.proofs.count("withChangeOfBase", terms=each) for each in (terms, length))
    rule, variables = step.rule("PyBounds.sum_any_order"), summation.variables(*counts)
    sum_error = rule.bound(magnitude=magnitude, input_error=0, **rule.taken(variables))
    budget = step.rule("PyBounds.log_decay_error").bound(
        u=summation.acc.u, g_error=g.budget, sum_error=sum_error, magnitude=abs(g.value)
    )
    return exactly(step, Enclosure(g.value, budget), terms == 0)


register(
    Primitive(
        "log_decay",
        operands=1,
        params=AxisParams,
        shape=first_shape,
        tile=_tile,
        enclose=_enclose,
        theorem="PyBounds.log_decay_error",
        error_model="EM-RED",
    )
)
