"""Probes for rotary embeddings."""

import math
from collections.abc import Iterator

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.ops.rope import layout
from pybounds.probes.families import Probe, Site, domain, family
from pybounds.probes.values import full_precision


def _tables(site: Site, angles: Array) -> dict[int, Array]:
    """Both elements of a pair get one angle, since a kernel may read either's entry."""
    partner, _, _ = layout(site.node)
    if angles.shape[-1] == len(partner):
        angles = angles[..., np.minimum(partner, np.arange(len(partner)))]
    return {1: np.cos(angles), 2: np.sin(angles)}


@domain("rope")
def _rotations(site: Site) -> dict[int, Array]:
    return _tables(site, site.rng.uniform(-math.pi, math.pi, site.shape(1)))


@family("rope")
def _probes(site: Site) -> Iterator[Probe]:
    x = {0: full_precision(site.rng, site.shape(0))}
    turns = _tables(site, site.rng.integers(0, 4, site.shape(1)) * math.pi / 2)
    suggests = "the wrong pairing, sign or position"
    yield Probe("quarter turns", suggests, x | {at: np.rint(table) for at, table in turns.items()}, core=True)
    yield Probe(
        "distinct", "an extra rounding, or a store that truncates", x | _rotations(site), rest="normal"
    )
