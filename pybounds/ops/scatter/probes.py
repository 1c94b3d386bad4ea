"""Probes for the scatters, and valid indices."""

import math
import sys
from collections.abc import Iterator, Mapping

from pybounds.arrays.convert import Array
from pybounds.graph.description import Description
from pybounds.graph.probing import Probe, Site
from pybounds.rules.draws import full_precision, integers, signs, small_integers
from pybounds.rules.summation import Summation


def indexed_sizes(scatter: Description) -> Mapping[int, int]:
    return dict(enumerate(scatter.shape[: len(scatter.inputs) - 2], 2))


def _indices(site: Site, most: int = sys.maxsize) -> dict[int, Array]:
    sizes = site.shape(0)[: len(site.node.inputs) - 2]
    return {
        at: size - 1 - site.rng.integers(0, min(size, most), site.shape(at))
        for at, size in enumerate(sizes, 2)
    }


def valid_indices(site: Site) -> Mapping[int, Array]:
    return _indices(site)


def sum_probes(site: Site) -> Iterator[Probe]:
    rng, small = site.rng, {at: small_integers(site.rng, site.shape(at)) for at in (0, 1)}
    yield Probe("exact-small", "an update lost, doubled or sent to the wrong index", small, core=True)
    yield Probe(
        "collisions", "updates of one element that overwrite each other", small | _indices(site, 2), core=True
    )
    count = max(1, site.node.inputs[1].size // max(1, math.prod(site.shape(0)[len(site.node.inputs) - 2 :])))
    most = min(
        2.0 ** (Summation.of(site.step.kernel).width - 1), site.out.max_finite if site.out else math.inf
    )
    large = integers(rng, site.shape(1), most / (count + 1), site.formats.get(1)) * signs(rng, site.shape(1))
    yield Probe("exact-full", "an accumulator narrower than declared", small | {1: large} | _indices(site, 2))


def product_probes(site: Site) -> Iterator[Probe]:
    flips = {at: signs(site.rng, site.shape(at)) for at in (0, 1)}
    yield Probe("signs", "a factor lost or doubled", flips, core=True)


def pick_probes(site: Site) -> Iterator[Probe]:
    values = {at: full_precision(site.rng, site.shape(at)) for at in (0, 1)}
    yield Probe("distinct", "an update lost, or sent to the wrong index", values, core=True)
    negative = {at: -abs(x) for at, x in values.items()}
    yield Probe("all-negative", "floats compared as integers, or a start from zero", negative)
