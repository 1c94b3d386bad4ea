"""Probes for attention. A dense row hides one key among many, so these decide where the weight goes."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.graph.probing import Probe, Site
from pybounds.ops.attention.scores import MASK, K, Q, V, position
from pybounds.rules.draws import full_precision, signs

_VALUES_PER_COLUMN, _MOST_ROUNDS = 16, 32
_SLOPES = 8
_BEYOND_HALF = 2.0**17
_LARGE_VALUE = 2.0**15
_NARROW_SCORE = 12.0
"""The largest score that is of use when scores may be rounded to 16 bits."""


class _Layout:
    """The shapes of one attention, and inputs that give it chosen scores."""

    def __init__(self, site: Site) -> None:
        self.site, self.rng, self.params = site, site.rng, site.node.params
        self.q, self.k, self.v = map(site.shape, (Q, K, V))
        self.rows, self.keys, self.width = self.q[:-1], self.k[-2], self.k[-1]
        self.ceiling = _NARROW_SCORE if site.step.arithmetic.intermediates else math.inf

    @cached_property
    def last(self) -> Array:
        """The last key that `causal` shows to each query. It may lie outside the keys."""
        own = np.arange(self.q[-2]) + position(self.params, self.q[-2], self.keys)
        return own if self.params["causal"] else np.full_like(own, self.keys - 1)

    @cached_property
    def first(self) -> Array:
        window = self.params["window"]
        return self.last * 0 if window is None else self.last + 1 - min(window, self.keys + self.q[-2])

    def for_queries(self, x: Array) -> Array:
        """Something of each key head, repeated for the query heads that use it."""
        for axis, size in enumerate(self.q[:-2]):
            x = np.repeat(x, size // x.shape[axis], axis)
        return x

    def scoring(self, q: Array, k: Array, v: Array | None = None) -> dict[int, Array]:
        """Inputs whose scaled scores are `q @ kᵀ`, with the size shared evenly between q and k."""
        q = q / (self.params["scale"] or 1.0)
        share = 2.0 ** round(math.log2(max(abs(q).max(), 1e-30)) / 2) if q.any() else 1.0
        return {Q: q / share, K: k * share, V: full_precision(self.rng, self.v) if v is None else v}

    def focused(self, targets: Array) -> dict[int, Array]:
        """Each query's target scores far above every other key.

        A key's position is spelt in digits, each a signed unit vector in its own group of dimensions.
        The last dimension lowers every score, so that a soft cap leaves the contrast.
        """
        room = max(1, self.width - 1)
        digits = next((n for n in range(1, room) if (2 * (room // n)) ** n >= self.keys), room)
        span = room // digits
        shifts = self.rng.integers(0, self.keys, (*self.k[:-2], 1))

        def spelt(places: Array) -> Array:
            code = np.zeros((*places.shape, self.width))
            for group in range(digits):
                places, digit = np.divmod(places, 2 * span)
                np.put_along_axis(
                    code, (group * span + digit // 2)[..., None], digit[..., None] % 2 * 2 - 1, -1
                )
            return code

        k = spelt((np.arange(self.keys) + shifts) % self.keys)
        q = spelt((targets.clip(0, self.keys - 1) + self.for_queries(shifts)) % self.keys)
        if room < self.width:
            q[..., -1], k[..., -1] = 0.5 - digits, 1.0
        return self.scoring(q * min(math.log(self.keys) + 8, self.ceiling / digits), k)

    def rivals(self, level: float) -> dict[int, Array]:
        """Two classes of keys score near `level`, each by one product at full precision; the rest, less."""
        rng, classes = self.rng, min(self.width, self.keys, self.params["window"] or self.keys)
        level = math.copysign(min(abs(level), self.ceiling), level)
        of_key = np.arange(self.keys) % classes
        sizes = full_precision(rng, (*self.k[:-2], 1, self.width))
        chosen = np.zeros(self.q, bool)
        np.put_along_axis(chosen, rng.integers(0, classes, (*self.rows, 2)), True, -1)
        scores = np.where(chosen, level + rng.uniform(-1.5, 1.5, self.q), min(0.0, 1.25 * level))
        v = full_precision(rng, (*self.v[:-2], classes, self.v[-1]))[..., of_key, :]
        return self.scoring(scores / self.for_queries(sizes), np.eye(self.width)[of_key] * sizes, v)

    def profiled(self, heights: Array, gains: Array, v: Array) -> dict[int, Array]:
        """The score of key `j` for query `i` is `gains[i] * heights[j]`."""
        q, k = np.zeros(self.q), np.zeros(self.k)
        q[..., 0], k[..., 0] = gains.clip(-self.ceiling, self.ceiling), heights
        return self.scoring(q, k, v)

    def level(self, v: Array) -> dict[int, Array]:
        """Every key has the same weight."""
        return {Q: np.zeros(self.q), K: full_precision(self.rng, self.k), V: v}


def attention_probes(site: Site) -> Iterator[Probe]:
    layout = _Layout(site)
    if not layout.keys:
        return
    yield from _edges(layout)
    yield from _masks(layout)
    yield from _scores(layout)
    yield from _values(layout)


def lse_probes(site: Site) -> Iterator[Probe]:
    """The output's probes, which nearly always run too, show the rest."""
    if (layout := _Layout(site)).keys:
        yield Probe("lse", "a log-sum-exp in base two, or without its shift", layout.rivals(24), "normal")


def gradient_probes(site: Site) -> Iterator[Probe]:
    """dV shows where the weight went. dQ and dK vanish where one key has it all, so they need rivals."""
    layout, wrt, upstream = _Layout(site), site.node.params["wrt"], len(site.node.inputs) - 1
    if not layout.keys:
        return
    if wrt == "v":
        yield from _edges(layout)
        yield from _masks(layout)
    elif wrt == "q":
        shape = site.shape(upstream)
        one_term = layout.rng.integers(0, shape[-1], (*shape[:-1], 1)) == np.arange(shape[-1])
        values = layout.rivals(24) | {upstream: full_precision(layout.rng, shape) * one_term}
        yield Probe("rivals", "a wrong scale or log-sum-exp, or operands cut to fewer bits", values, "normal")
    elif wrt == "k":
        yield from _queries(layout, upstream)


def _queries(layout: _Layout, upstream: int) -> Iterator[Probe]:
    """Every key has the same weight, and few queries reach each dimension of dK and each column of dV."""
    rng, queries, shape = layout.rng, layout.q[-2], layout.site.shape(upstream)
    width = max(1, min(layout.width, layout.v[-1]))
    rounds = min(_MOST_ROUNDS, math.ceil(queries / (width * _VALUES_PER_COLUMN)))
    slots = np.arange(queries)[:, None] % (width * max(1, rounds))

    def sparse(number: int, whole: tuple[int, ...]) -> Array:
        chosen = (slots // width == number) & (slots % width == np.arange(whole[-1]))
        return chosen * abs(full_precision(rng, whole))

    for number in range(rounds):
        values = {Q: sparse(number, layout.q), K: np.zeros(layout.k), V: full_precision(rng, layout.v)}
        values |= {} if shape == layout.rows else {upstream: sparse(number, shape)}
        name = f"sparse-queries-{number + 1}" if rounds > 1 else "sparse-queries"
        yield Probe(name, "a query that is lost or counted twice", values, "normal", core=not number)


def _edges(layout: _Layout) -> Iterator[Probe]:
    first, last, params = layout.first, layout.last, layout.params
    edges = {
        "last-key": (last, "a lost last key, a causal edge that is one short, or the wrong head"),
        "first-key": (first, "a lost first key, or a window that is one short"),
    }
    if params["causal"]:
        edges["key-after-edge"] = last + 1, "a causal edge that is one too far, or the wrong alignment"
    if params["window"]:
        edges["key-before-window"] = first - 1, "a window that is one too long"
    for name, (targets, suggests) in edges.items():
        yield Probe(name, suggests, layout.focused(targets), "normal", core=True)
    start = first.clip(0, None)
    spans = (last.clip(None, layout.keys - 1) + 1 - start).clip(1, None)
    targets = start + layout.rng.integers(0, spans, layout.rows)
    yield Probe("one-key", "a wrong key, mask or precision of the values", layout.focused(targets), "normal")


def _scores(layout: _Layout) -> Iterator[Probe]:
    rng, overflows = layout.rng, 1.5 * math.log(layout.site.step.arithmetic.acc.max_finite)
    overflows = max(overflows, 128.0)
    yield Probe("rivals", "a wrong scale, or q and k cut to fewer bits", layout.rivals(24), "normal")
    if cap := layout.params["softcap"]:
        yield Probe("capped", "a missing or wrong soft cap", layout.rivals(cap), "normal")
    yield Probe("large-scores", "an exponential with no shift", layout.rivals(overflows), "normal")
    suggests = "a shift that is floored, or padding that takes part"
    yield Probe("negative-scores", suggests, layout.rivals(-overflows), "normal", core=True)

    heights = np.linspace(0, 1, layout.keys)
    gains = signs(rng, layout.rows) * 2 ** rng.uniform(0, 7, layout.rows)
    v = 1 + rng.random(layout.v) + 4 * abs(heights[:, None] - rng.random(layout.v[-1]))
    suggests = "a sum that is not rescaled when the maximum rises, or splits merged wrongly"
    for name, sign in (("sloping", 1), ("sloping-back", -1)):
        yield Probe(name, suggests, layout.profiled(heights, sign * gains, v), "normal")
    if layout.ceiling > _BEYOND_HALF:
        # The scores are equal and positive, so that a large finite mask still hides a key.
        huge = layout.profiled(np.ones(layout.keys), _BEYOND_HALF * rng.uniform(1, 2, layout.rows), v)
        yield Probe("huge-scores", "a score or a maximum kept in 16 bits", huge, "normal", certifies=False)
    # From one block to the next the maximum then rises by so little that a kernel may take it for nothing.
    calls = min(4, math.ceil(_SLOPES / math.prod(layout.rows)))
    slopes = rng.permutation(np.geomspace(2.0**-7, 2, calls * math.prod(layout.rows)))
    for gains in slopes.reshape(calls, *layout.rows):
        yield Probe("creeping", suggests, layout.profiled(heights, gains, v), "normal")


def _values(layout: _Layout) -> Iterator[Probe]:
    rng, keys, columns = layout.rng, layout.keys, layout.v[-1]
    rounds = min(_MOST_ROUNDS, math.ceil(keys / (columns * _VALUES_PER_COLUMN)))
    slots = np.arange(keys)[:, None] % (columns * rounds)
    for number in range(rounds):
        v = (slots == number * columns + np.arange(columns)) * (1 + rng.random(layout.v))
        name = f"sparse-values-{number + 1}" if rounds > 1 else "sparse-values"
        yield Probe(name, "a key that is lost or counted twice", layout.level(v), "normal", core=not number)

    large = rng.uniform(1, 1.5, layout.v) * min(_LARGE_VALUE, layout.site.ranges.get(V, (0, math.inf))[1] / 2)
    yield Probe("large-values", "an accumulator that overflows", layout.level(large), "normal")

    # One key leads. Each later block adds less than half a unit of a 16-bit sum, whatever its size.
    suggests = "an accumulator or a denominator narrower than declared"
    for name, lead in (("swamped", 0), ("swamped-back", keys - 1)):
        others = np.arange(keys) != lead
        small = 2 ** -rng.uniform(6, 20, (*layout.v[:-2], 1, columns))
        yield Probe(f"{name}-values", suggests, layout.level(np.where(others[:, None], small, 1.0)), "normal")
        gains = -math.log(2) * rng.uniform(6, 20, layout.rows)
        v = np.where(others[:, None], rng.integers(0, 2, columns), 1.0)
        yield Probe(f"{name}-weights", suggests, layout.profiled(others * 1.0, gains, v), "normal")


def _mask(layout: _Layout, shown: Array) -> Array:
    if layout.site.node.inputs[MASK].dtype == "bool":
        return shown * 1.0
    return np.where(shown, layout.rng.integers(-8, 9, shown.shape) / 4, -np.inf)


def _with_a_key(layout: _Layout, shown: Array) -> Array:
    """`shown`, with each query's last key shown too, or the first key where the queries share one row."""
    shown = np.array(shown)
    if shown.ndim > 1 and shown.shape[-2] > 1:
        shown[..., np.arange(shown.shape[-2]), layout.last.clip(0, shown.shape[-1] - 1)] = True
    elif shown.ndim:
        shown[..., 0 if layout.params["causal"] else -1] = True
    return shown


def _masks(layout: _Layout) -> Iterator[Probe]:
    site, rng = layout.site, layout.rng
    if MASK not in site.formats or not (shape := site.shape(MASK)):
        return
    places, cuts = np.arange(shape[-1]), rng.integers(shape[-1] // 2, shape[-1], (*shape[:-1], 1))
    cases = {
        "masked-keys": (rng.random(shape) < 0.5, "a mask that is ignored, moved or taken from another row"),
        "masked-start": (places >= cuts, "a first block with no key, which leaves the maximum at -inf"),
        "masked-end": (places[::-1] >= cuts, "a last block with no key"),
    }
    for name, (shown, suggests) in cases.items():
        focus = layout.focused(rng.integers(0, layout.keys, layout.rows))
        yield Probe(name, suggests, focus | {MASK: _mask(layout, _with_a_key(layout, shown))}, "normal")
    emptied = rng.random((*shape[:-1], 1)) < 0.25
    emptied.flat[[0, -1]] = True
    suggests = "another result for a query that sees no key: see masked_row"
    yield Probe("masked-rows", suggests, {MASK: _mask(layout, np.broadcast_to(~emptied, shape))}, "normal")


def valid_mask(site: Site) -> dict[int, Array]:
    """Rows with no key have a probe of their own."""
    if MASK not in site.formats or not math.prod(shape := site.shape(MASK)):
        return {}
    if site.node.inputs[MASK].dtype != "bool":
        return {MASK: site.rng.integers(-8, 9, shape) / 4}
    return {MASK: _with_a_key(_Layout(site), site.rng.random(shape) < 0.8) * 1.0}
