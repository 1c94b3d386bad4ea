"""Probes for matrix products."""

from collections.abc import Iterator

from pybounds.graph.probing import Probe, Site
from pybounds.rules.draws import full_precision
from pybounds.rules.exact_terms import bias_values, product_terms

_SCALE_ROUNDS = 3


def product_probes(site: Site, bias: int = 2) -> Iterator[Probe]:
    """`bias` is the index of that operand."""
    a_shape, b_shape = site.shape(0), site.shape(1)
    if not (length := a_shape[-1]):
        return
    for drawn in product_terms(site, length).probes():
        b = (
            drawn.b.reshape(length)
            if len(b_shape) == 1
            else drawn.b.reshape(*b_shape[:-2], -1, length).swapaxes(-1, -2)
        )
        values = {0: drawn.a.reshape(a_shape), 1: b} | bias_values(site, bias, drawn.quantum)
        yield Probe(drawn.name, drawn.suggests, values, core=drawn.core)


def scaled_probes(site: Site) -> Iterator[Probe]:
    for probe in product_probes(site, bias=4):
        yield probe
        # The unscaled sums are exact, so only the scales' own few roundings are allowed.
        for turn in range(_SCALE_ROUNDS if probe.name == "exact-store" else 0):
            scales = {index: abs(full_precision(site.rng, site.shape(index))) / 2 for index in (2, 3)}
            suggests = "a scale that is cut to fewer bits, or a rounding before it is applied"
            yield Probe(f"full-scales-{turn + 1}", suggests, {**probe.values, **scales})
