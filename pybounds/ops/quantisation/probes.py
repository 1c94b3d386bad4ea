"""Probes for dequantisation and quantisation."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pybounds.arithmetic.rounding import round_to, store, ulp
from pybounds.arrays.convert import Array, Values
from pybounds.arrays.dtypes import is_float
from pybounds.graph.probing import Probe, Site
from pybounds.ops.quantisation.layouts import BLOCK_FORMATS
from pybounds.rules.draws import full_precision, signs

_EXTREME_BYTES = np.array([0x00, 0xFF, 0x80, 0x7F, 0x0F, 0xF0, 0x88, 0x77], np.uint8)


def _blocks(site: Site, scales: Callable[[int], Array], codes: Any = 256) -> dict[int, Array]:
    """Bytes drawn from `codes`, with scales from `scales(count)`, as nearly as the format holds them."""
    layout = BLOCK_FORMATS[site.node.params["format"]]
    count, format = site.node.inputs[0].size // layout.size, site.step.format(layout.scale_format)
    blocks = site.rng.choice(codes, (count, layout.size)).astype(np.uint8)

    def draw() -> Array:
        # Only float16 scales have a sign.
        drawn = scales(count) if format.name == "float16" else abs(scales(count))
        return store(drawn.clip(-format.max_finite, format.max_finite), format)

    layout.write_scales(blocks, draw)
    return {0: blocks.reshape(site.shape(0)).view(site.node.inputs[0].dtype)}


def _spread(site: Site, least: int, most: int, divisor: float = 1) -> Callable[[int], Array]:
    return lambda count: (
        np.ldexp(full_precision(site.rng, count), site.rng.integers(least, most, count)) / divisor
    )


def ordinary_blocks(site: Site) -> dict[int, Array]:
    """Unequal scales at full precision, which keep values near one."""
    return _blocks(site, _spread(site, -2, 3, BLOCK_FORMATS[site.node.params["format"]].limit))


def dequantize_probes(site: Site) -> Iterator[Probe]:
    rng, format = site.rng, site.step.format(BLOCK_FORMATS[site.node.params["format"]].scale_format)
    equal = _blocks(site, lambda count: np.full(count, 2.0**-4))
    yield Probe("equal scales", "codes unpacked in the wrong order, or with the wrong sign", equal)
    suggests = "a scale that is not decoded or is another block's, or an extra rounding"
    yield Probe("unequal scales", suggests, ordinary_blocks(site), core=True)
    spread = _spread(site, max(-20, format.min_exponent - format.precision), 4)
    yield Probe("wide scales", suggests, _blocks(site, spread))

    least, normal = format.min_subnormal, format.min_normal
    extremes = [0.0, least, normal - least, normal, 2 * normal, 1.0, min(format.max_finite, 2.0**125)]
    suggests = "a zero, subnormal, negative or large scale that is mishandled"
    yield Probe(
        "extreme scales",
        suggests,
        _blocks(site, lambda count: rng.choice(extremes, count) * signs(rng, count)),
    )
    suggests = "a code or a group's scale that overflows, or loses its top bits"
    yield Probe("extreme codes", suggests, _blocks(site, spread, _EXTREME_BYTES))


def quantize_probes(site: Site) -> Iterator[Probe]:
    rng, shape, name = site.rng, site.shape(0), site.node.params["format"]
    if is_float(name):
        format = site.step.format(name)
        greatest = min(format.max_finite, 2.0**15)
        exponents = rng.integers(max(format.min_exponent - 2, -24), int(np.log2(greatest)), shape)
        codes = round_to(np.ldexp(full_precision(rng, shape), exponents), format)
        spacing: Values = ulp(codes, format)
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
