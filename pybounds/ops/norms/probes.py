"""Probes for the norms. A dense row has a wide bound, so most of these have few live entries."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from pybounds.arithmetic.rounding import round_to, ulp
from pybounds.arrays.convert import Array
from pybounds.graph.probing import Probe, Site
from pybounds.rules.draws import full_precision, signs

_FEW = 32
_MOST_ROUNDS = 64
_BANDS = 6
_LAST_PLACE_ROWS = 9
_CANCELS = "a variance computed as E[x²] - E[x]²"


def _rows(site: Site) -> tuple[int, int]:
    *leading, length = site.shape(0)
    return math.prod(leading), length


def _probe(site: Site, name: str, suggests: str, rows: Array, *, core: bool = False) -> Probe:
    """Weights at full precision put some results beside a rounding boundary, and no bias hides them."""
    values = {0: rows.reshape(site.shape(0)), 1: full_precision(site.rng, site.shape(1))}
    if site.node.op == "layer_norm":
        values[2] = np.zeros(site.shape(2))
    return Probe(name, suggests, values, rest="normal", core=core)


def _sparse(site: Site, live: int) -> Array:
    """Rows with `live` entries, two of them at the ends."""
    count, length = _rows(site)
    rows, places = np.zeros((count, length)), site.rng.integers(0, length, (count, live))
    places[::2, 0], places[1::2, -1] = length - 1, 0
    np.put_along_axis(rows, places, full_precision(site.rng, places.shape), axis=1)
    return rows


def _near_epsilon(site: Site) -> Iterator[Probe]:
    if eps := site.node.params["eps"]:
        rows = site.rng.standard_normal(_rows(site)) * math.sqrt(eps)
        yield _probe(site, "tiny", "an epsilon that is missing, misplaced or of another size", rows)


def _covering(site: Site) -> Iterator[Probe]:
    """Each position is live in some row, among few enough others that its loss shows."""
    count, length = _rows(site)
    live = min(512, max(_FEW, 2 ** (site.step.arithmetic.acc.precision - 3) // length))
    rounds = min(_MOST_ROUNDS, math.ceil(length / (live * count)))
    turns = site.rng.permutation(length) % min(rounds * count, math.ceil(length / _FEW))
    for number in range(rounds):
        mine = turns == (number * count + np.arange(count)[:, None]) % (turns.max() + 1)
        rows = mine * signs(site.rng, mine.shape) * site.rng.uniform(3, 4, mine.shape)
        name = f"covering {number + 1} of {rounds}"
        yield _probe(site, name, "a term that is lost or counted twice", rows, core=number == 0)


def _beside_ties(site: Site) -> Iterator[Probe]:
    """Weights that put the live results just clear of a tie, where a narrow output shows a small error."""
    out, given, weights = site.out, site.formats.get(0), site.formats.get(1)
    if not (out and given and weights and out.precision < 24 and site.shape(1) == site.shape(0)[-1:]):
        return
    count, length = _rows(site)
    bound = length * 2.0**-site.step.arithmetic.acc.precision
    for number in range(1, 1 + min(4, math.ceil(_FEW / count))):
        rows = round_to(_sparse(site, 2), given)
        centred = rows - rows.mean(-1, keepdims=True) * (site.node.op == "layer_norm")
        scale = np.sqrt((centred**2).mean(-1, keepdims=True) + site.node.params["eps"]).clip(given.min_normal)
        live = np.nonzero(rows)
        choices = round_to(1 + site.rng.random((len(live[0]), 128)), weights)
        exact = abs(centred / scale)[live][:, None] * choices
        spacing = ulp(exact, out)
        clearance = abs(exact % spacing - spacing / 2) - exact * bound * site.rng.uniform(
            1, 2, (len(exact), 1)
        )
        probe = _probe(
            site, f"beside ties {number}", "a small error in the scale, such as a wrong count", rows
        )
        probe.values[1][live[1]] = choices[np.arange(len(choices)), abs(clearance).argmin(-1)]
        yield probe


def norm_probes(site: Site) -> Iterator[Probe]:
    yield _probe(
        site, "sparse", "a wrong count, tail or weight, or a narrow sum", _sparse(site, 4), core=True
    )
    yield from _near_epsilon(site)
    # With epsilon the whole of the radicand, the sum's error is nothing, and only the last steps are left.
    quiet = _sparse(site, _FEW) * (math.sqrt(site.node.params["eps"]) or 1)
    yield _probe(site, "quiet", "a store that truncates, a wrong scale or an extra rounding", quiet)
    yield from _covering(site)
    yield from _beside_ties(site)
    dense = full_precision(site.rng, _rows(site))
    yield _probe(site, "dense", "squares summed in a narrow format", dense)
    format = site.formats.get(0)
    large = 2.0 ** min(40, format.max_exponent - 2) if format else 1.0
    yield _probe(site, "large", "squares that overflow a narrow format", dense * large)


def _clear_of_epsilon(site: Site) -> float:
    """A power of two such that one outlier of that size gives a variance far above epsilon."""
    size = 16 * math.sqrt(site.node.params["eps"] * site.shape(0)[-1])
    return 2.0 ** max(0, math.ceil(math.log2(size or 1)))


def _shifted(site: Site) -> Iterator[Probe]:
    """A sound variance loses accuracy in proportion to the mean over the deviation, and `E[x²] - E[x]²` in
    proportion to its square. These ratios run from where the second shows to where the first is vacuous."""
    count, length = _rows(site)
    format = site.formats.get(0)
    digits = 2.0 ** (format.precision - 1 if format else 6)
    drift = length * 2.0**-site.step.arithmetic.acc.precision
    greatest = min(digits, max(4, 0.06 / drift))
    edges = np.geomspace(min(greatest / 4, math.sqrt(0.05 / drift)), greatest, _BANDS + 1)
    unit = _clear_of_epsilon(site)
    for low, high in pairwise(edges):
        level = site.rng.uniform(low, high, (count, 1)) * signs(site.rng, (count, 1))
        rows = np.repeat(level, length, axis=1)
        rows[np.arange(count), site.rng.integers(0, length, count)] += signs(site.rng, count)
        yield _probe(site, f"constant with an outlier, {high:.0f} to 1", _CANCELS, rows * unit)
        if high in edges[::2]:
            rows = level + site.rng.standard_normal((count, length))
            yield _probe(site, f"mean of {high:.0f} deviations", _CANCELS, rows)


def _last_place(site: Site) -> Iterator[Probe]:
    """In a narrow format, the squares of `_shifted` can add up exactly. These rows differ only in their last
    place, at the least levels whose squares take twice the format's bits."""
    count, length = _rows(site)
    format = site.formats.get(0)
    if not format or 2 * format.precision > site.step.arithmetic.acc.precision:
        return
    least = math.ceil(2 ** (format.precision - 0.5))
    for number in range(math.ceil(_LAST_PLACE_ROWS / count)):
        turns = (number * count + np.arange(count)[:, None]) % _LAST_PLACE_ROWS
        outliers = site.rng.random((count, length)).argsort(-1) <= turns % 3
        rows = (least + turns // 3 + outliers) * _clear_of_epsilon(site)
        yield _probe(site, f"outliers in the last place {number + 1}", _CANCELS, rows)


def gradient_probes(site: Site) -> Iterator[Probe]:
    rows = _sparse(site, 4)
    # Where the gradient follows the input, the correction is as large as the first term.
    grad = rows * site.rng.uniform(0.5, 2, rows.shape) + _sparse(site, 2)
    suggests = "a correction that is missing or wrong, or one row's upstream gradient used for another"
    probe = _probe(site, "sparse gradient", suggests, rows, core=True)
    yield Probe(probe.name, suggests, {**probe.values, 2: grad.reshape(site.shape(0))}, "normal", core=True)
    yield from _near_epsilon(site)


def layer_norm_probes(site: Site) -> Iterator[Probe]:
    for probes in (norm_probes, _shifted, _last_place):
        yield from probes(site)
