"""Rounding down to an integer. The rule is in Bounds/Floor.lean."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pybounds.arithmetic.rounding import ulp
from pybounds.graph.description import Description, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.flow import FIRST, Flow, Role
from pybounds.graph.primitive import Primitive
from pybounds.graph.probing import Probe, Site
from pybounds.graph.registry import function, register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.rules.draws import full_precision, signs
from pybounds.rules.operands import first_shape, read_operands
from pybounds.rules.specials import exactly, known

_THEOREM = "PyBounds.floor_error"


@function
def floor(x: Any) -> Description:
    """The greatest integer that is at most `x`. Where that is too close to call, either neighbour passes."""
    return node("floor", [x])


def _enclose(step: Step, tile: Tile) -> Enclosure:
    (x,) = read_operands(step, tile)
    bottom, top = (step.xp.floor(end) for end in x.ends(step.xp))
    centre = step.xp.where(bottom == top, top, bottom / 2 + top / 2)
    found = Enclosure(centre, step.rule(_THEOREM).bound(bottom=bottom, top=top, centre=centre))
    return exactly(step, found, (bottom == top) | ~step.xp.isfinite(centre), sure=known(x))


def _probes(site: Site) -> Iterator[Probe]:
    rng, shape, format = site.rng, site.shape(0), site.formats.get(0)
    whole = rng.integers(-8, 9, shape).astype(np.float64)
    yield Probe(
        "fractions", "a rounding toward zero or to nearest", {0: whole + rng.random(shape)}, core=True
    )
    if format:
        beside = whole + signs(rng, shape) * ulp(abs(whole).clip(1, None), format) * (
            rng.random(shape) < 0.75
        )
        yield Probe("beside integers", "a rounding before the floor", {0: beside})
        large = np.ldexp(full_precision(rng, shape), rng.integers(0, min(format.max_exponent, 70), shape))
        yield Probe("large", "a conversion to an integer type that is too narrow", {0: large})


register(
    Primitive(
        "floor",
        operands=1,
        shape=first_shape,
        enclose=_enclose,
        theorem=_THEOREM,
        error_model="EM-ELEM",
        gradient=lambda back: (None,),
        probes=_probes,
        kink=lambda step: step - floor(step / 2) * 2,
        jumps=True,
        flow=Flow(Role.FUNCTION, FIRST),
    )
)
