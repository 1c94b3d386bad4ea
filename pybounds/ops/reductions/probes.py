"""Probes for reductions."""

import math
from collections.abc import Iterator

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.passes import stored_dtype
from pybounds.graph.probing import Probe, Site
from pybounds.ops.reductions.enclosure import reduced_length
from pybounds.rules.draws import Rng, full_precision
from pybounds.rules.exact_operands import ONES, Terms
from pybounds.rules.exact_terms import exact_width, limits_roundings, operand_side
from pybounds.rules.summation import Summation

_PEAK_ROUNDS = 32, 256
"""The fewest and the most calls that go to moving a peak, where that many are needed."""
_PEAK_ELEMENTS = 2**21
_GOLDEN = (math.sqrt(5) - 1) / 2


def _unfolded(site: Site, rows: Array) -> Array:
    """Rows that run along a reduction's axes, as its operand."""
    shape, axes = site.shape(0), site.node.params["axis"]
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    return rows.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def sum_probes(site: Site, *, mean: bool = False) -> Iterator[Probe]:
    if not (length := reduced_length(site.node)):
        return
    width = exact_width(site, [stored_dtype(site.node.inputs[0])], Summation.under(site.step.arithmetic))

    # A mean may scale each term first, so it is not exact. With so few terms, its bound is below one.
    most_terms = 2 ** (width // 2 - 3) if mean else math.inf
    terms = Terms(
        site.rng,
        length,
        operand_side(site, 0, length, site.formats[0]),
        ONES,
        width,
        site.out,
        max(4, most_terms),
        limits_roundings(site),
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


def extreme_probes(site: Site, *, sign: int) -> Iterator[Probe]:
    length, rows, rng = reduced_length(site.node), site.node.size, site.rng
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
