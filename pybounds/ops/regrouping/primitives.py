"""The steps that bound a regrouped polynomial. Only the judge builds them."""

import math
from fractions import Fraction
from typing import Literal, TypedDict

from pybounds.arithmetic.accuracy import accuracy_within
from pybounds.arrays.convert import Array
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.primitive import Primitive
from pybounds.graph.registry import register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.rules.operands import as_read, first_shape
from pybounds.rules.specials import choose, may_overflow, not_finite, unknown
from pybounds.rules.summation import Summation

MEASURES = ("magnitude", "terms", "gain")


class _FactorParams(TypedDict):
    measure: Literal["magnitude", "terms", "gain"]


def _enclose_factor(step: Step, tile: Tile) -> Enclosure:
    """At least the magnitude of what the kernel holds, whether that is nonzero, or that raised to one."""
    size = step.array(as_read(step, 0, step.input(0, tile)).magnitude.upper)
    # The polynomial's own enclosure tells where a factor that is not finite matters.
    size = step.xp.where(size < math.inf, size, 0.0)
    if step.params["measure"] == "magnitude":
        return Enclosure(size)
    nonzero = step.xp.sign(size)
    return Enclosure(nonzero if step.params["measure"] == "terms" else step.xp.maximum(nonzero, size))


class _Params(TypedDict):
    degree: int
    products: int
    sums: int
    casts: int
    decays: int
    formats: tuple[str, ...]
    operands: tuple[str, ...]


def _upper(step: Step, index: int, tile: Tile) -> Array:
    return step.input(index, tile).magnitude.upper


def _enclose(step: Step, tile: Tile) -> Enclosure:
    kernel, arithmetic, params, xp = step.kernel, step.arithmetic, step.params, step.xp
    # Any of its products may run on the coarsest unit that takes one of its formats.
    ways = [Summation.of(kernel, name, name) for name in (*params["operands"], *params["formats"], None)]
    ways += [Summation.of(kernel, arithmetic.intermediates, arithmetic.intermediates)]
    acc = max((way.acc for way in ways), key=lambda rounder: rounder.eta)
    formats = [arithmetic.intermediates, arithmetic.partials, *map(step.format, params["formats"])]
    narrow = [kernel.rounder(format, flush=acc.flush) for format in formats if format]
    if arithmetic.operands:
        narrow.append(kernel.rounder(arithmetic.operands, directed=True, flush=acc.flush))
    floor = max(rounder.eta / rounder.u for rounder in (acc, *narrow))
    if (cut := max(way.cut for way in ways)) and kernel.underflow:
        # A matrix unit aligns a subnormal operand as if it were normal.
        floor = max(
            floor, *(Fraction(step.format(name).min_normal) for name in (*params["operands"], acc.format))
        )

    x, (magnitude, terms, gain) = step.input(0, tile), (_upper(step, index, tile) for index in (1, 2, 3))
    terms = xp.floor(terms.clip(None, 2.0**52))
    casts = params["casts"] + params["sums"] * arithmetic.partial_roundings
    narrows = arithmetic.intermediates or arithmetic.operands or params["formats"]
    budget = step.rule("PyBounds.regroup_error").bound(
        u=acc.u,
        cut=cut,
        v=max((rounder.u for rounder in narrow), default=0),
        floor=floor,
        call=accuracy_within(kernel, "exp", math.inf).relative if params["decays"] else 0,
        terms=terms,
        depth=arithmetic.depth or terms,
        degree=params["degree"],
        products=params["products"] if narrows else 0,
        passes=casts,
        decays=params["decays"],
        magnitude=magnitude,
        gain=gain,
        input_error=x.budget,
    )
    # The arrangement decides which outputs a NaN or an infinity reaches.
    found = unknown(step, Enclosure(x.value, budget), not_finite(step, x))
    largest = min(rounder.format.max_finite for rounder in (acc, *narrow))
    found = may_overflow(step, found, gain + choose(step, budget < math.inf, budget, 0.0) > largest)
    if len(step.node.inputs) > 4 and not float(step.input(4).value):
        return may_overflow(step, found, xp.ones_like(x.value) > 0)
    return found


register(
    Primitive("regroup_factor", operands=1, params=_FactorParams, shape=first_shape, enclose=_enclose_factor),
    Primitive(
        "regrouped",
        operands=range(4, 6),
        params=_Params,
        shape=first_shape,
        enclose=_enclose,
        theorem="PyBounds.regroup_error",
        error_model="EM-DOT",
    ),
)
