"""Probes for rows of logits. The bound grows with a row's live keys, so most of these rows have few."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.probing import Probe, Site

_LOSSES = ("cross_entropy", "labels")

_FEW, _SOME, _MANY = 3, 32, 512
"""Live keys in a row. One of `_MANY` equal keys still weighs far more than the bound on their total."""

_MOST_PAIRS, _MOST_SWEEPS, _SWEPT_ELEMENTS = 20, 128, 2**23

_SLOPES = 8

_VANISHING = 256
"""A key this far down has no weight in float32."""


class _Logits:
    """Builds a site's logits as a matrix with one row for each softmax, and each row's target."""

    def __init__(self, site: Site) -> None:
        self.site, self.rng, params = site, site.rng, site.node.params
        self.axes = params["axes"] if "axes" in params else (params["axis"],)
        self.length = math.prod(site.shape(0)[axis] for axis in self.axes)
        self.count = math.prod(site.shape(0)) // max(1, self.length)
        self.rows = np.arange(self.count)
        self.reduced = site.node.op == "cross_entropy" and params["reduction"] != "none"
        """Then the result dilutes whatever happens in one row alone."""
        format, (low, high) = site.formats.get(0), site.ranges.get(0, (-math.inf, math.inf))
        # Smoothing makes the loss of a row with a masked key infinite.
        smoothed = site.node.op == "cross_entropy" and params["label_smoothing"]
        self.masks = bool(format and format.has_infinity and low <= -format.max_finite and not smoothed)
        self.centre = 0.0 if self.masks or smoothed else min(high - 4, max(low + _VANISHING, 0))
        self.dead = -math.inf if self.masks else max(low - self.centre, -_SOME if smoothed else -(2.0**13))

    def normal(self, width: int | None = None) -> Array:
        return self.rng.standard_normal((self.count, min(width or self.length, self.length)))

    def places(self, width: int) -> Array:
        """Distinct columns for each row. The last and the first column come early in some rows."""
        width = min(width, self.length)
        edges = np.linspace(0, self.length, width + 1).astype(int)
        places = self.rng.integers(edges[:-1], edges[1:], (self.count, width))
        places[::2, -1], places[1::3, 0] = self.length - 1, 0
        return self.rng.permuted(places, axis=1)

    def magnified(self, live: Array) -> Array:
        """A log-sum-exp near zero shows an absolute error that its store would otherwise hide."""
        return live - np.log(np.exp(live).sum(1, keepdims=True)) * (self.site.node.op == "logsumexp")

    def sparse(
        self, name: str, suggests: str, live: Array, places: Array | None = None, **options: bool
    ) -> Probe:
        """Rows that are dead but for `live`. The first live key is the target."""
        places = self.places(live.shape[1]) if places is None else places
        matrix = np.full((self.count, self.length), self.dead)
        matrix[self.rows[:, None], places] = live
        return self.probe(name, suggests, matrix + self.centre, places[:, 0], **options)

    def probe(
        self, name: str, suggests: str, matrix: Array, target: Array | None = None, **options: bool
    ) -> Probe:
        shape = self.site.shape(0)
        order = [*(axis for axis in range(len(shape)) if axis not in self.axes), *self.axes]
        values = {0: matrix.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))}
        if target is not None and self.site.node.op in _LOSSES:
            values[1] = target.reshape(self.site.shape(1))
        return Probe(name, suggests, values, "normal", **options)


def row_probes(site: Site) -> Iterator[Probe]:
    logits = _Logits(site)
    if 0 not in site.formats or not logits.count * logits.length:
        return
    if site.node.op == "softmax" and any(step.node.op == "labels" for step in site.spec_steps):
        return  # In a loss's gradient, the labels' probes set these logits together with the targets.
    yield from _range_probes(logits)
    if logits.masks:
        matrix = logits.normal()
        matrix[:, :-1] = -math.inf
        yield logits.probe(
            "masked-prefix",
            "a block of -inf that spoils the running maximum (declare a range= if no logit is ever masked)",
            matrix,
            np.full(logits.count, logits.length - 1),
            certifies=False,
        )
    yield from _precision_probes(logits)
    yield from _sweeps(logits)
    if logits.masks and site.node.params.get("masked_row") == "zero":
        matrix = logits.normal()
        matrix[::2] = -math.inf
        yield logits.probe("masked-rows", "a fully masked row that does not give zeros", matrix)


def _range_probes(logits: _Logits) -> Iterator[Probe]:
    yield logits.probe("dense", "a wrong axis, constant or formula", logits.normal())
    for offset in (2.0**10, 2.0**15):
        yield logits.probe("all-large", "no shift by the maximum", offset + logits.normal())
        yield logits.probe(
            "all-very-negative",
            "a running maximum that starts above -inf, or padding that is counted",
            logits.normal() - offset,
            core=offset == 2.0**10,
        )
    offsets = 2.0**10 * (logits.rows[:, None] % 3 - 1)
    yield logits.probe("row-offsets", "a maximum taken from another row", offsets + logits.normal())
    for name, place in [("last", logits.length - 1), ("first", 0), ("anywhere", logits.places(1)[:, 0])]:
        matrix = logits.normal()
        matrix[logits.rows, place] = 2.0**10
        suggests = "a key that the maximum misses, or the logarithm of a probability that has underflowed"
        yield logits.probe(f"spike-{name}", suggests, matrix, core=name == "last")
    rising = np.linspace(-_SOME, 0, logits.length) + logits.normal() / 4
    yield logits.probe("rising", "a total that is not rescaled when the maximum rises", rising)
    calls = min(4, math.ceil(_SLOPES / logits.count))
    for slopes in logits.rng.permutation(np.geomspace(2.0**-7, 2, calls * logits.count)).reshape(
        calls, -1, 1
    ):
        suggests = "a total that is not rescaled when the maximum rises only a little"
        yield logits.probe("creeping", suggests, slopes * np.linspace(-1, 0, logits.length))


def _precision_probes(logits: _Logits) -> Iterator[Probe]:
    site, rng, count = logits.site, logits.rng, logits.count
    narrow = "a total, a weight or a reciprocal in too narrow a format, or a faulty store"
    # With few rows, a faulty rounding needs more than one chance to show.
    for _ in range(min(4, math.ceil(_SOME / count))):
        yield logits.sparse("few-live", narrow, logits.normal(_FEW), core=True)
        yield logits.sparse("some-live", narrow, logits.magnified(logits.normal(_SOME)))
        live = logits.normal(8) / 4
        live[:, 0] += rng.uniform(4, 10, count)
        yield logits.sparse("confident", "a probability or a total near 1, rounded too early", live)
    if site.node.op in ("cross_entropy", "logsumexp"):
        # Each row gives one result, which shows the rounding of a weight best if it has only the one.
        rows = 1 if logits.reduced else count
        for _ in range(min(_MOST_PAIRS, math.ceil(2 * _SOME / rows))):
            live = np.broadcast_to(-rng.uniform(1, 5, (rows, 1)) * [0, 1], (count, 2))
            yield logits.sparse("two-live", narrow, live[:, : logits.length])
    if site.node.op == "log_softmax":
        # A weight just above a power of two rounds twice as coarsely as log(1 + weight), just below it.
        for _ in range(min(4, math.ceil(_SOME / count))):
            live = np.log(rng.uniform(0.25, 0.28, (count, 1))) * [0, 1]
            yield logits.sparse("two-live", narrow, live[:, : logits.length])
    gaps = -rng.uniform(0, 80, (count, min(_SOME, logits.length)))
    gaps[:, -1] = 0
    yield logits.sparse("wide-gaps", "an exponential that is inaccurate, or is cut off, far from zero", gaps)


def _sweep_width(site: Site) -> int:
    """How many equal keys a row can have, while the loss of one still shows in the output."""
    arithmetic = site.step.arithmetic
    bits = [arithmetic.acc.precision - 5]
    if arithmetic.intermediates:
        bits.append(arithmetic.intermediates.precision - 4)
    # Among many probabilities, a slight change moves some across a rounding boundary. That does not help
    # a row's one loss, nor a result whose bound allows for rounded probabilities.
    if site.out and site.node.op == "cross_entropy":
        bits.append(site.out.precision - (4 if site.node.params["label_smoothing"] else 1))
    elif site.out and site.node.op != "labels" and site.step is not site.spec_steps[-1]:
        bits.append(site.out.precision - 3)
    return min(_MANY, 1 << max(1, min(bits)))


def _sweeps(logits: _Logits) -> Iterator[Probe]:
    """Makes each column live in some row, with weight enough to be missed."""
    site = logits.site
    width = min(_sweep_width(site), logits.length)
    # A 16-bit accumulator has no bound on a dense row, so the sweeps must certify each row by themselves.
    narrow = site.step.arithmetic.acc.precision <= 16
    stride = 0 if logits.reduced else width
    each = width if logits.reduced or narrow else width * logits.count
    most = max(2, min(_MOST_SWEEPS, _SWEPT_ELEMENTS // (logits.count * logits.length)))
    # The ends come first, since a long row is not swept whole.
    columns = np.arange(logits.length)
    distance = np.minimum(columns, 2 + (logits.length - 1 - columns) // 4)
    order = np.argsort(np.where(distance < width // 4, distance, width + logits.rng.random(logits.length)))
    for start in range(0, min(logits.length, most * each), each):
        places = order[(start + stride * logits.rows[:, None] + np.arange(width)) % logits.length]
        live = logits.rng.uniform(0, 1, places.shape)
        if site.node.op == "cross_entropy":
            # The loss is then small, and nearly proportional to the other keys' weight.
            live = np.where(np.arange(width) == 0, math.log(2 * width), np.zeros_like(live))
        suggests = "a key that is left out of the total, or counted twice"
        yield logits.sparse("sweep", suggests, logits.magnified(live), places, core=start == 0)


def valid_classes(site: Site) -> Mapping[int, Array]:
    classes = site.shape(0)[site.node.params["axis"]]
    low, high = map(int, site.ranges.get(1, (0, classes)))
    target = site.rng.integers(min(max(low, 0), classes - 1), min(high + 1, classes), site.shape(1))
    return {1: np.asarray(target)}


def loss_probes(site: Site) -> Iterator[Probe]:
    yield from row_probes(site)
    ignored, (low, high) = site.node.params["ignore_index"], site.ranges.get(1, (math.inf, -math.inf))
    if ignored is None or not low <= ignored <= high or (rows := math.prod(site.shape(1))) < 2:
        return
    suggests = "a row that is not ignored, or a mean that counts it (declare a range= if none ever is)"
    for kept in (site.rng.permutation(rows) % 2 == 0, np.arange(rows) == rows - 1):
        target = np.where(kept.reshape(site.shape(1)), valid_classes(site)[1], ignored)
        yield Probe("ignored-rows", suggests, {1: target}, "normal")
