"""The steps that bound a regrouped polynomial. Only the judge builds them."""

import math
from fractions import Fraction
from typing import Literal, TypedDict

from pybounds.arithmetic.accuracy import accuracy_within
from pybounds.arithmetic.formats import Rounder
from pybounds.arrays.convert import Array
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.primitive import Primitive
from pybounds.graph.registry import register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.rules.operands import as_read, first_shape
from pybounds.rules.specials import anywhere, choose, known, may_overflow, not_finite, unknown, within_range
from pybounds.rules.summation import Summation
from pybounds.rules.sums.quanta import lowest_bit

MEASURES = ("magnitude", "terms", "gain")

_MOST_TERMS = 2.0**52
"""Float64 counts exactly up to here. Beyond it, only a declared depth limits the additions."""


class _FactorParams(TypedDict):
    measure: Literal["magnitude", "terms", "gain", "quantum"]


def _enclose_factor(step: Step, tile: Tile) -> Enclosure:
    """At least the magnitude of what the kernel holds, whether that is nonzero, that raised to one, or the
    greatest power of two up to one that divides it."""
    xp, x, measure = step.xp, as_read(step, 0, step.input(0, tile)), step.params["measure"]
    size = step.array(x.magnitude.upper)
    if measure == "quantum":
        held = (size < math.inf) & (x.budget == 0)
        return Enclosure(
            choose(step, held, lowest_bit(choose(step, held, x.value, 0.0), xp).clip(None, 1.0), 0.0)
        )
    # The polynomial's own enclosure tells where a factor that is not finite matters.
    size = xp.where(size < math.inf, size, 0.0)
    if measure == "magnitude":
        return Enclosure(size)
    return Enclosure(xp.sign(size) if measure == "terms" else xp.maximum(xp.sign(size), size))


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


def _roundings(step: Step) -> tuple[list[Summation], Rounder, list[Rounder]]:
    """The ways in which the kernel may add, its accumulator, and any narrower formats that it rounds to."""
    kernel, arithmetic, params = step.kernel, step.arithmetic, step.params
    # Any of its products may run on the coarsest unit that takes one of its formats.
    ways = [Summation.of(kernel, name, name) for name in (*params["operands"], *params["formats"], None)]
    ways += [Summation.of(kernel, arithmetic.intermediates, arithmetic.intermediates)]
    acc = max((way.acc for way in ways), key=lambda rounder: rounder.eta)
    formats = [arithmetic.intermediates, arithmetic.partials, *map(step.format, params["formats"])]
    narrow = [kernel.rounder(format, flush=acc.flush) for format in formats if format]
    if arithmetic.operands:
        narrow.append(kernel.rounder(arithmetic.operands, directed=True, flush=acc.flush))
    return ways, acc, narrow


def _enclose(step: Step, tile: Tile) -> Enclosure:
    kernel, arithmetic, params, xp = step.kernel, step.arithmetic, step.params, step.xp
    ways, acc, narrow = _roundings(step)
    floor = max(rounder.eta / rounder.u for rounder in (acc, *narrow))
    if (cut := max(way.cut for way in ways)) and kernel.underflow:
        # A matrix unit aligns a subnormal operand as if it were normal.
        floor = max(
            floor, *(Fraction(step.format(name).min_normal) for name in (*params["operands"], acc.format))
        )

    x, (magnitude, terms, gain) = step.input(0, tile), (_upper(step, index, tile) for index in (1, 2, 3))
    terms = xp.floor(terms.clip(None, _MOST_TERMS))
    passes = step.proofs.count(
        "passesOfMonomial",
        casts=params["casts"],
        sums=params["sums"],
        partial_roundings=arithmetic.partial_roundings,
    )
    narrows = arithmetic.intermediates or arithmetic.operands or params["formats"]
    variables = {
        "u": acc.u,
        "cut": cut,
        "v": max((rounder.u for rounder in narrow), default=0),
        "floor": floor,
        "call": accuracy_within(kernel, "exp", math.inf).relative if params["decays"] else 0,
        "terms": terms,
        "depth": arithmetic.depth or terms,
        "degree": params["degree"],
        "products": params["products"] if narrows else 0,
        "passes": passes,
        "decays": params["decays"],
        "gain": gain,
    }
    budget = step.rule("PyBounds.regroup_error").bound(magnitude=magnitude, input_error=x.budget, **variables)
    if not arithmetic.depth:
        budget = choose(step, terms < _MOST_TERMS, budget, math.inf)
    formats_met = [acc.format, *(rounder.format for rounder in narrow), *map(step.format, params["operands"])]
    fits = step.proofs.rule("PyBounds.regroup_exact").holds(
        width=min([way.width for way in ways] + [rounder.format.precision for rounder in narrow]),
        least=max(format.min_normal for format in formats_met),
        quantum=float(step.input(4).value),
        magnitude=magnitude,
    )
    # The count of monomials is in doubt where a condition or an index is.
    if anywhere(step, fits := fits & (step.input(2, tile).budget < 1 / 2) & known(x)):
        step.rule("PyBounds.regroup_exact")
        budget = choose(step, fits, 0.0, budget)
    # The arrangement decides which outputs a NaN or an infinity reaches.
    found = unknown(step, Enclosure(x.value, budget), not_finite(step, x))
    largest = min(rounder.format.max_finite for rounder in (acc, *narrow))
    found = within_range(step, found, step.rule("PyBounds.regroup_range").bound(**variables), largest)
    if len(step.node.inputs) > 5 and not float(step.input(5).value):
        return may_overflow(step, found, xp.ones_like(x.value) > 0)
    return found


register(
    Primitive("regroup_factor", operands=1, params=_FactorParams, shape=first_shape, enclose=_enclose_factor),
    Primitive(
        "regrouped",
        operands=range(5, 7),
        params=_Params,
        shape=first_shape,
        enclose=_enclose,
        theorem="PyBounds.regroup_error",
        error_model="EM-DOT",
    ),
)
