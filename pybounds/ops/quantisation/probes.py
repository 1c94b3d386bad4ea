"""Probes for dequantisation and quantisation."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pybounds.arithmetic.rounding import round_to, ulp
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.graph.probing import Probe, Site
from pybounds.ops.quantisation.blocks import BLOCK_FORMATS
from pybounds.rules.draws import full_precision, signs

_EXTREME_BYTES = np.array([0x00, 0xFF, 0x80, 0x7F, 0x0F, 0xF0, 0x88, 0x77], np.uint8)
_EXTREME_HALVES = np.array([0.0, 2.0**-24, 2.0**-14 - 2.0**-24, 2.0**-14, 65504.0, 1.0])
_EXTREME_POWERS = np.array([0, 1, 2, 100, 127, 150, 252])


def _blocks(site: Site, halves: Callable[[int], Array], powers: Any, codes: Any = 256) -> dict[int, Array]:
    """Bytes drawn from `codes`, with scales from `halves(count)` or `powers`, whichever the format has."""
    layout = BLOCK_FORMATS[site.node.params["format"]]
    count = site.node.inputs[0].size // layout.size
    blocks = site.rng.choice(codes, (count, layout.size)).astype(np.uint8)
    for start in layout.halves:
        blocks[:, start : start + 2] = halves(count).astype("<f2").view(np.uint8).reshape(count, 2)
    if not layout.halves:
        blocks[:, 0] = site.rng.choice(powers, count)
    return {0: blocks.reshape(site.shape(0)).view(site.node.inputs[0].dtype)}


def ordinary_blocks(site: Site) -> dict[int, Array]:
    """Unequal scales at full precision, which keep values near one."""
    limit = BLOCK_FORMATS[site.node.params["format"]].limit

    def halves(count: int) -> Array:
        return np.ldexp(full_precision(site.rng, count), site.rng.integers(-2, 3, count)) / limit

    return _blocks(site, halves, np.arange(122, 128))


def dequantize_probes(site: Site) -> Iterator[Probe]:
    rng = site.rng
    equal = _blocks(site, lambda count: np.full(count, 2.0**-4), [127])
    yield Probe("equal scales", "codes unpacked in the wrong order, or with the wrong sign", equal)
    suggests = "a scale that is not decoded or is another block's, or an extra rounding"
    yield Probe("unequal scales", suggests, ordinary_blocks(site), core=True)

    def spread(count: int) -> Array:
        return np.ldexp(full_precision(rng, count), rng.integers(-20, 4, count))

    yield Probe("wide scales", suggests, _blocks(site, spread, np.arange(107, 138)))

    def extreme(count: int) -> Array:
        return rng.choice(_EXTREME_HALVES, count) * signs(rng, count)

    suggests = "a zero, subnormal, negative or large scale that is mishandled"
    yield Probe("extreme scales", suggests, _blocks(site, extreme, _EXTREME_POWERS))
    suggests = "a code or a group's scale that overflows, or loses its top bits"
    yield Probe("extreme codes", suggests, _blocks(site, spread, np.arange(120, 135), _EXTREME_BYTES))


def quantize_probes(site: Site) -> Iterator[Probe]:
    rng, shape, name = site.rng, site.shape(0), site.node.params["format"]
    if is_float(name):
        format = site.step.format(name)
        greatest = min(format.max_finite, 2.0**15)
        exponents = rng.integers(max(format.min_exponent - 2, -24), int(np.log2(greatest)), shape)
        codes = round_to(np.ldexp(full_precision(rng, shape), exponents), format)
        spacing = ulp(codes, format)
    else:
        low, high = np.clip(site.node.params["limits"], -(2**15), 2**15)
        codes, spacing, greatest = rng.integers(low, high + 1, shape).astype(np.float64), 1.0, max(-low, high)
    yield Probe("codes", "a wrong scale, offset or index", {0: codes}, core=True)
    given = site.formats.get(0)
    ties = codes + spacing / 2
    nudge = signs(rng, shape) * (ulp(ties, given) if given else 0)
    yield Probe("beside ties", "a rounding that truncates, or that follows another", {0: ties + nudge})
    yield Probe("ties", "the wrong rule for ties", {0: ties})
    beyond = signs(rng, shape) * rng.uniform(0.9, 3, shape) * greatest
    yield Probe("beyond the limits", "a missing clamp, or codes that wrap around", {0: beyond})
