"""Probes for convolutions.

A convolution is a sum, over taps, of matrix products that run over channels. For the weight's gradient it
is a sum, over places, of products that run over the batch. So the exact operands of a matrix product
serve, if each product leaves room in the accumulator for the others.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.probing import Probe, Site
from pybounds.ops.convolution.spec import FORWARD, GRAD_WEIGHT, geometry_of
from pybounds.rules.draws import full_precision
from pybounds.rules.exact_terms import bias_values, product_terms

_LEAST_WIDTH = 6
"""Each product gets at least so many bits. If the taps would take more, only some of them are used."""

_GEOMETRY = "a wrong padding, stride, dilation or group, a flipped kernel, or a lost channel or tap"


@dataclass(frozen=True)
class _Products:
    length: int
    """Of each product's own sum."""
    axes: tuple[int, int]
    """The axis of each operand along which that sum runs, within a group."""
    sliding: int
    """The operand that slides over the other: the weight, or the gradient for a weight's gradient."""
    taps: tuple[int, ...]
    """Its last axes, which have an element for each product."""

    @staticmethod
    def of(site: Site) -> "_Products":
        geometry, op = geometry_of(site.node), site.node.op
        if op in GRAD_WEIGHT:
            return _Products(math.prod(geometry.batch), (0, 0), 0, tuple(a.out for a in geometry.axes))
        length, axis = (geometry.in_channels, 1) if op in FORWARD else (geometry.out_channels, 0)
        return _Products(length, (len(geometry.batch), axis), 1, geometry.weight_shape[2:])

    def operand(self, site: Site, index: int, rows: Array) -> Array:
        """Rows of `length`, laid along the operand's summed axis."""
        shape, axis = site.shape(index), self.axes[index]
        split = (*shape[:axis], shape[axis] // self.length, *shape[axis + 1 :], self.length)
        return np.moveaxis(rows.reshape(split), -1, axis + 1).reshape(shape)


def convolution_probes(site: Site) -> Iterator[Probe]:
    products = _Products.of(site)
    if not products.length:
        return
    terms, taps = product_terms(site, products.length), math.prod(products.taps)
    used = min(taps, 2 ** max(0, terms.width - _LEAST_WIDTH))
    room = (used - 1).bit_length()
    # Their total must not overflow even float16.
    top = site.step.format("float16").max_exponent - 1
    out = site.out and replace(site.out, max_exponent=min(site.out.max_exponent, top) - room)
    for number, drawn in enumerate(replace(terms, width=terms.width - room, out=out).probes()):
        values = {index: products.operand(site, index, rows) for index, rows in enumerate((drawn.a, drawn.b))}
        if used < taps:
            values[products.sliding] = _thinned(site, values[products.sliding], products, used)
        suggests = drawn.suggests if number else _GEOMETRY
        yield Probe(drawn.name, suggests, values | bias_values(site, 2, drawn.quantum), core=drawn.core)
    yield _single_products(site, products)


def _thinned(site: Site, sliding: Array, products: _Products, used: int) -> Array:
    """Keeps `used` of the taps: others for each output channel, the same along each product's sum."""
    shape, taps = list(sliding.shape[: -len(products.taps)]), math.prod(products.taps)
    shape[products.axes[products.sliding]] = 1
    kept = (np.arange(taps) + site.rng.integers(taps, size=(*shape, 1))) % taps < used
    return sliding * kept.reshape(*shape, *products.taps)


def _single_products(site: Site, products: _Products) -> Probe:
    """Each output is one product of operands that use every bit, however many taps there are."""
    values = {index: full_precision(site.rng, site.shape(index)) for index in (0, 1)}
    count, length = math.prod(products.taps), products.length
    rows = values[products.sliding].size // (count * length)
    kept = np.zeros((rows, count, length))
    kept[np.arange(rows), site.rng.integers(count, size=rows), site.rng.integers(length, size=rows)] = 1
    values[products.sliding] *= products.operand(site, products.sliding, kept)
    suggests = "operands cut to fewer bits, as TF32 cuts them to 10, or a Winograd or FFT algorithm"
    return Probe("single-products", suggests, values | bias_values(site, 2, 0.0), core=True)
