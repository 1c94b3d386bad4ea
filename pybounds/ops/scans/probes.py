"""Probes for running sums and for products."""

from collections.abc import Iterator

import numpy as np

from pybounds.graph.probing import Probe, Site
from pybounds.rules.draws import full_precision, integers, signs, small_integers
from pybounds.rules.summation import Summation


def cumsum_probes(site: Site) -> Iterator[Probe]:
    shape, rng = site.shape(0), site.rng
    suggests = "a term lost or doubled, or a carry between blocks"
    yield Probe("exact-small", suggests, {0: small_integers(rng, shape)}, core=True)
    # The first half climbs as far as the accumulator stays exact, and the second comes back down, so that
    # a narrow output still shows what was lost at the top.
    half = shape[-1] // 2
    most = 2.0 ** (Summation.of(site.step.kernel).width - 1) / shape[-1]
    if site.out:
        most = min(most, site.out.max_finite / shape[-1])
    climb = integers(rng, (*shape[:-1], half), most, site.formats.get(0))
    values = np.concatenate([climb, -rng.permuted(climb, axis=-1), np.ones((*shape[:-1], shape[-1] % 2))], -1)
    yield Probe("exact-full", "an accumulator or a carry narrower than declared", {0: values})


def factor_probes(site: Site) -> Iterator[Probe]:
    """All but a few factors are ±1, so that no order of multiplying leaves the range."""
    shape, rng = site.shape(0), site.rng
    flips = signs(rng, shape)
    yield Probe("signs", "a factor lost or doubled", {0: flips}, core=True)
    live = rng.random(shape) < 8 / shape[-1]
    factors = np.where(live, full_precision(rng, shape) * 0.7, flips)
    yield Probe("few-factors", "a product narrower than declared", {0: factors}, core=True)
