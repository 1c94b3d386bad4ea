"""Probes for elementwise functions. Each element is judged to a few roundings, so the job is to cover
the argument's range: approximations fail in the middle, and shortcuts at the ends."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.formats import Format
from pybounds.arithmetic.rounding import ulp
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import numpy_dtype
from pybounds.graph.description import describe
from pybounds.graph.evaluator import Evaluation
from pybounds.graph.probing import Probe, Site
from pybounds.rules.draws import Rng, signs

_SAMPLES = ((2048, 4), (256, 64))
"""A sweep has so many values if that takes no more than so many calls."""
_FUSED_SAMPLES = ((128, 8),)

Draw = Callable[[Rng, int, Format], Array]


def _spread(rng: Rng, count: int, low: float, high: float) -> Array:
    """One value from each of `count` equal parts of a range, in a random order."""
    return low + (high - low) * (rng.permutation(count) + rng.random(count)) / count


def _middle(rng: Rng, count: int, format: Format) -> Array:
    return _spread(rng, count, -8, 8)


def _small(rng: Rng, count: int, format: Format) -> Array:
    return signs(rng, count) * np.exp2(_spread(rng, count, max(format.min_exponent, -40), 0))


def _tails(rng: Rng, count: int, format: Format) -> Array:
    """Out to where the exponential has left the range of float32, or of float64."""
    farthest = 11 if format.name == "float64" else 7.5
    return signs(rng, count) * np.exp2(_spread(rng, count, 2, farthest))


def _every_binade(rng: Rng, count: int, format: Format) -> Array:
    return signs(rng, count) * np.exp2(_spread(rng, count, format.min_exponent, format.max_exponent))


def _near_one(rng: Rng, count: int, format: Format) -> Array:
    return 1 + signs(rng, count) * np.exp2(_spread(rng, count, -format.precision, -1))


def _near_right_angles(rng: Rng, count: int, format: Format) -> Array:
    return signs(rng, count) * np.rint(np.exp2(_spread(rng, count, 0, 15))) * (math.pi / 2)


def _limit_of_exp(rng: Rng, count: int, format: Format) -> Array:
    """The last binades before the exponential overflows, and those in which it underflows."""
    binades = _spread(rng, count, format.max_exponent - 4, format.max_exponent + 2)
    return signs(rng, count) * binades * math.log(2)


Sweep = tuple[str, str, Draw]
"""A name, what a failure points to, and the arguments."""

_ALWAYS: list[Sweep] = [
    ("sweep", "a wrong formula or constant, or too coarse an approximation", _middle),
    ("small-arguments", "cancellation near zero, as in exp(x) - 1", _small),
    ("tails", "a clamp, an early cut-off, or an exponential that overflows", _tails),
    ("every-binade", "a formula that holds over only part of the range", _every_binade),
]
NEAR_ONE: Sweep = "near-one", "an absolute error where the result is small", _near_one
NEAR_MINUS_ONE: Sweep = "near-minus-one", "lost digits beside the pole", lambda *given: -_near_one(*given)
RIGHT_ANGLES: Sweep = "near-right-angles", "too short a π in the reduction of the angle", _near_right_angles
EXP_LIMITS: Sweep = "range-limits", "an overflow or a cut-off that comes too early", _limit_of_exp
EXP2_LIMITS: Sweep = (
    "range-limits",
    "a scaling that overflows",
    lambda *given: _limit_of_exp(*given) / math.log(2),
)


def _near_ties(site: Site, format: Format, out: Format) -> Array:
    """Arguments whose results lie just clear of a tie in the output's rounding, the closest first.

    An error a little beyond the bound then changes the stored value, however narrow the output is.
    """
    dtype = numpy_dtype("float32" if format.name == "tf32" else format.name)
    if dtype.itemsize <= 2:
        candidates = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    else:
        candidates = np.concatenate([draw(site.rng, 2**14, format) for draw in (_middle, _small, _tails)])
        candidates = candidates.astype(dtype)
    step = replace(site.node, inputs=(describe(candidates),), shape=candidates.shape)
    evaluation = Evaluation(step, site.step.arithmetic.declared, backend=Backend())
    with evaluation.running():
        found, (low, high) = evaluation.enclose().without_overflow(np), site.ranges[0]
        arguments, size = candidates.astype(np.float64), abs(found.value)
        spacing = ulp(size, out)
        margin = abs(size % spacing - spacing / 2) / found.budget
        usable = (margin > 1) & (size < out.max_finite) & (size >= out.min_normal)
        usable &= (abs(arguments) >= format.min_normal) & (low <= arguments) & (arguments <= high)
        # A root meets the same tie in every other binade, and once is enough.
        _, order = np.unique(margin[usable].astype(np.float32), return_index=True)
    return arguments[usable][order]


def function_probes(site: Site, *, sweep: Sweep | None = None, edge: float | None = None) -> Iterator[Probe]:
    """`sweep` is the function's own, and `edge` the left end of its domain."""
    shape, count, format = site.shape(0), site.node.size, site.formats.get(0)
    if format is None:
        return
    # A small input is filled many times over; less often if the spec has other steps to probe.
    simple = len(site.spec_steps) <= 2
    calls = max(
        min(most, math.ceil(wanted / count)) for wanted, most in (_SAMPLES if simple else _FUSED_SAMPLES)
    )
    sweeps = [*_ALWAYS, sweep] if sweep else _ALWAYS
    drawn = [draw(site.rng, calls * count, format).reshape(calls, *shape) for _, _, draw in sweeps]
    for call in range(calls):
        for (name, suggests, _), values in zip(sweeps, drawn, strict=True):
            part = (
                values[call] if edge is None else np.where(values[call] < edge, -values[call], values[call])
            )
            label = f"{name} {call + 1}" if call else name
            yield Probe(label, suggests, {0: part}, rest="normal", core=label == "sweep")
    if simple and site.out and site.out.precision < 24 and (ties := _near_ties(site, format, site.out)).size:
        for call in range(calls):
            part = np.resize(np.roll(ties, -call * count), shape)
            yield Probe(
                f"near-ties {call + 1}", "an inner error that the output's rounding mostly hides", {0: part}
            )
    edges = np.array([0.0, -0.0, 1.0, -1.0, -2.0, np.inf, -np.inf, np.nan])
    suggests = "a NaN, an infinity or a pole that is hidden"
    yield Probe("domain-edges", suggests, {0: np.resize(edges, shape)}, rest="normal", certifies=False)
