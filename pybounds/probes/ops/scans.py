"""Probes for running sums and for products, and valid indices for a gather."""

from collections.abc import Iterator, Mapping

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.ops.summation import Summation
from pybounds.probes.families import Probe, Site, domain, family
from pybounds.probes.values import full_precision, integers, signs, small_integers


@family("cumsum")
def _running_sums(site: Site) -> Iterator[Probe]:
    shape, rng = site.shape(0), site.rng
    suggests = "a term lost or doubled, or a carry between blocks"
    yield Probe("exact-small", suggests, {0: small_integers(rng, shape)}, core=True)
    # The first half climbs as far as the accumulator stays exact, and the second comes back down, so that
    # a narrow output still shows what was lost at the top.
    half = shape[-1] // 2
    most = 2.0 ** (Summation.of(site.step).width - 1) / shape[-1]
    if site.out:
        most = min(most, site.out.max_finite / shape[-1])
    climb = integers(rng, (*shape[:-1], half), most, site.formats.get(0))
    values = np.concatenate([climb, -rng.permuted(climb, axis=-1), np.ones((*shape[:-1], shape[-1] % 2))], -1)
    yield Probe("exact-full", "an accumulator or a carry narrower than declared", {0: values})


@family("prod", "cumprod")
def _products(site: Site) -> Iterator[Probe]:
    """All but a few factors are ±1, so that no order of multiplying leaves the range."""
    shape, rng = site.shape(0), site.rng
    flips = signs(rng, shape)
    yield Probe("signs", "a factor lost or doubled", {0: flips}, core=True)
    live = rng.random(shape) < 8 / shape[-1]
    factors = np.where(live, full_precision(rng, shape) * 0.7, flips)
    yield Probe("few-factors", "a product narrower than declared", {0: factors}, core=True)


@domain("take")
def _indices(site: Site) -> Mapping[int, Array]:
    sizes = site.shape(0)[: len(site.node.inputs) - 1]
    return {at: site.rng.integers(0, size, site.shape(at)) for at, size in enumerate(sizes, 1)}
