"""Probes for matrix products and reductions."""

import math
from collections.abc import Iterator

import numpy as np

from pybounds.arithmetic.formats import Format
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.ops.casts import stored_dtype
from pybounds.ops.contraction import integer_width
from pybounds.ops.summation import Summation, operand_format
from pybounds.probes.exact import ONES, Side, Terms
from pybounds.probes.families import Probe, Site, family
from pybounds.probes.values import Rng, full_precision, small_integers

_PEAK_ROUNDS = 32, 256
"""The fewest and the most calls that go to moving a peak, where that many are needed."""
_PEAK_ELEMENTS = 2**21
_GOLDEN = (math.sqrt(5) - 1) / 2
_INTEGER_WIDTH = 31
_SCALE_ROUNDS = 3


def _side(site: Site, operand: int, length: int, format: Format | None) -> Side:
    low, high = site.ranges.get(operand, (-math.inf, math.inf))
    # A declared range is met later by scaling, so only the type limits the size here.
    greatest = format.max_finite if format else min(max(-low, high), high or math.inf, 2**52)
    return Side(math.prod(site.shape(operand)) // length, format, low, greatest)


def _width(site: Site, dtypes: list[str | None], summation: Summation) -> int:
    """The bits that an exact sum may fill. For integers, all that an int32 holds, which float32 does not."""
    exact = site.out is None and integer_width(site.step, dtypes)
    return _INTEGER_WIDTH if exact else summation.width


def _shallow(site: Site) -> bool:
    return bool(site.step.arithmetic.depth or site.step.arithmetic.promote_every)


def product_terms(site: Site, length: int) -> Terms:
    """Draws the first two operands as rows, for sums of `length` of their products."""
    arithmetic = site.step.arithmetic
    dtypes = [stored_dtype(operand) for operand in site.node.inputs[:2]]
    sides = []
    for operand, dtype in enumerate(dtypes):
        own = site.formats.get(operand) or (
            site.step.format(dtype or arithmetic.acc) if is_float(dtype or "float32") else None
        )
        sides.append(_side(site, operand, length, own and operand_format(arithmetic, own)))
    width = _width(site, dtypes, Summation.under(arithmetic, *dtypes))
    return Terms(site.rng, length, sides[0], sides[1], width, site.out, shallow=_shallow(site))


def bias_values(site: Site, operand: int, quantum: float) -> dict[int, Array]:
    """A bias, if one can be set, that keeps a sum of multiples of `quantum` exact. Zero asks for any."""
    if operand not in site.formats:
        return {}
    shape = site.shape(operand)
    drawn = small_integers(site.rng, shape) * quantum if quantum else full_precision(site.rng, shape)
    return {operand: drawn}


@family("matmul", "scaled_matmul")
def _product_probes(site: Site) -> Iterator[Probe]:
    a_shape, b_shape = site.shape(0), site.shape(1)
    if not (length := a_shape[-1]):
        return
    bias = 2 if site.node.op == "matmul" else 4
    for drawn in product_terms(site, length).probes():
        b = (
            drawn.b.reshape(length)
            if len(b_shape) == 1
            else drawn.b.reshape(*b_shape[:-2], -1, length).swapaxes(-1, -2)
        )
        values = {0: drawn.a.reshape(a_shape), 1: b} | bias_values(site, bias, drawn.quantum)
        yield Probe(drawn.name, drawn.suggests, values, core=drawn.core)
        if site.node.op == "scaled_matmul" and drawn.name == "exact-store":
            # The unscaled sums are exact, so only the scales' own few roundings are allowed.
            for turn in range(_SCALE_ROUNDS):
                scales = {place: abs(full_precision(site.rng, site.shape(place))) / 2 for place in (2, 3)}
                suggests = "a scale that is cut to fewer bits, or a rounding before it is applied"
                yield Probe(f"full-scales-{turn + 1}", suggests, values | scales)


def _unfolded(site: Site, rows: Array) -> Array:
    """Rows that run along a reduction's axes, as its operand."""
    shape, axes = site.shape(0), site.node.params["axis"]
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    return rows.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _length(site: Site) -> int:
    return math.prod(site.shape(0)[axis] for axis in site.node.params["axis"])


@family("sum", "mean")
def _sum_probes(site: Site) -> Iterator[Probe]:
    if not (length := _length(site)):
        return
    width = _width(site, [stored_dtype(site.node.inputs[0])], Summation.under(site.step.arithmetic))
    mean = site.node.op == "mean"
    # A mean may scale each term first, so it is not exact. With so few terms, its bound is below one.
    most_terms = 2 ** (width // 2 - 3) if mean else math.inf
    terms = Terms(
        site.rng,
        length,
        _side(site, 0, length, site.formats[0]),
        ONES,
        width,
        site.out,
        max(4, most_terms),
        _shallow(site),
    )
    for drawn in terms.probes():
        rows = drawn.a
        if mean and site.formats[0] and drawn.name.startswith("exact-terms"):
            # Keeps the result in the output's normal range.
            rows = rows * 2.0 ** min(length.bit_length(), site.formats[0].max_exponent - 4)
        yield Probe(
            drawn.name.removesuffix("-a"), drawn.suggests, {0: _unfolded(site, rows)}, core=drawn.core
        )


def _peak_places(rng: Rng, length: int, count: int) -> Array:
    """A row shows one place at a time. The ends come first, and then places spread evenly between them."""
    if count >= length:
        between = rng.permutation(length)
    else:
        between = ((rng.random() + _GOLDEN * np.arange(count)) % 1 * length).astype(int)
    places = np.concatenate([np.array([-1, 0, -2, 1, -3, -4]) % length, between])
    return places[np.sort(np.unique(places, return_index=True)[1])][:count]


@family("max", "min")
def _extreme_probes(site: Site) -> Iterator[Probe]:
    length, rows, rng = _length(site), site.node.size, site.rng
    sign = 1 if site.node.op == "max" else -1
    most = min(max(_PEAK_ROUNDS[0], _PEAK_ELEMENTS // (rows * length)), _PEAK_ROUNDS[1])
    places = _peak_places(rng, length, most * rows)
    for turn in range(math.ceil(len(places) / rows)):
        values = -4 * abs(full_precision(rng, (rows, length)))
        values[np.arange(rows), np.take(places, turn * rows + np.arange(rows), mode="wrap")] /= 4
        suggests = "an element that is skipped, or a running value that starts at zero"
        yield Probe(f"peak-{turn + 1}", suggests, {0: _unfolded(site, sign * values)}, core=turn == 0)
    far = sign * site.ranges[0][sign < 0] * rng.uniform(0.5, 1, (rows, length))
    suggests = "a running value that starts at a finite number"
    yield Probe("far", suggests, {0: _unfolded(site, sign * far)})
    yield Probe("infinite", suggests, {0: np.array(-sign * np.inf)}, certifies=False)
