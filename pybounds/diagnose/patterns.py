"""What the wrong elements have in common. These take no further evaluation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.diagnose.evidence import Evidence, Hint, Judged
from pybounds.diagnose.hypotheses import cures
from pybounds.diagnose.mistakes import moves

_FEWEST_VALUES = 4
_TILES = 256, 128, 64, 32, 16, 8, 4


def whole_output(evidence: Sequence[Evidence]) -> Iterator[Hint]:
    """One change to the exact result that gives the output, on every input. The first has wrong elements."""
    seen = [each.seen for each in evidence]
    finite = [
        np.isfinite(each.actual) & np.isfinite(each.exact) & np.isfinite(each.allowance) for each in seen
    ]
    if (seen[0].wrong & ~finite[0]).any():
        return
    actual, exact, allowance = (
        np.concatenate([getattr(each, name)[kept] for each, kept in zip(seen, finite, strict=True)])
        for name in ("actual", "exact", "allowance")
    )
    if len(np.unique(abs(exact))) >= _FEWEST_VALUES and actual.any():
        if (
            factor := _common(actual[exact != 0] / exact[exact != 0], (allowance / abs(exact))[exact != 0], 1)
        ) is not None:
            near = f" (1 {'+-'[factor < 1]} {abs(factor - 1):.2g})" if abs(factor - 1) < 0.1 else ""
            yield Hint(
                "factor",
                f"Every element is {factor:.6g} times its exact value{near}: a wrong constant factor.",
            )
        if (offset := _common(actual - exact, allowance, 0)) is not None:
            yield Hint("offset", f"Every element is off by the same amount, {offset:.4g}.")
    for words, move in moves(seen[0].exact.shape) if evidence[0].is_whole else ():
        moved = (_moved(each, move) for each in seen if each.exact.shape == seen[0].exact.shape)
        if all(cures(*pair) for pair in moved):
            yield Hint("index", f"The output is the exact result {words}.")


def _moved(seen: Judged, move: object) -> tuple[Judged, Judged]:
    assert callable(move)
    exact, allowance = move(seen.exact), move(seen.allowance)
    wrong = ~(abs(seen.actual - exact) <= allowance) & (np.isfinite(exact) | np.isfinite(seen.actual))
    return seen, replace(seen, exact=exact, allowance=allowance, wrong=wrong, sharp=move(seen.sharp))


def _common(found: Array, slack: Array, right: float) -> float | None:
    """A value that is within `slack` of all of `found`, if `right` is not."""
    # The allowance is for the smaller of the two values, and a factor scales the error too.
    slack = slack * (2 * np.maximum(1, abs(np.median(found))) if right and found.size else 1)
    low, high = (found - slack).max(initial=-math.inf), (found + slack).min(initial=math.inf)
    if not -math.inf < low <= high < math.inf:
        return None
    best = float(np.clip(np.average(found, weights=(slack.min() / slack) ** 2), low, high))
    halved = slack / 2 if right else slack
    return (
        best
        if (abs(found - best) <= halved * max(1, abs(best)) * 1.01).mean() > 0.999 and best != right
        else None
    )


def special_values(evidence: Evidence) -> Iterator[Hint]:
    """A NaN or an infinity that is missing."""
    seen = evidence.seen
    if not seen.wrong.any():
        return
    actual, exact = seen.actual[seen.wrong], seen.exact[seen.wrong]
    held = {name: evidence.values(at) for at, name in evidence.inputs.items()}
    with_nan = [name for name, x in held.items() if np.isnan(x).any()]
    with_infinity = [name for name, x in held.items() if np.isinf(x).any()]
    if (hidden := np.isnan(exact) & ~np.isnan(actual)).any():
        source = with_nan or with_infinity
        what = (
            f"{'A NaN' if with_nan else 'An infinity'} in {source[0]} must give NaN"
            if source
            else "The exact result is NaN"
        )
        yield Hint(
            "nan_hidden",
            f"{what}, but the kernel gives {actual[hidden][0]:.6g}: it hides a NaN, "
            "as a max, a clamp or a select can.",
        )
    elif (hidden := np.isinf(exact) & np.isfinite(actual)).any():
        yield Hint(
            "infinity_hidden",
            f"The exact result is infinite, but the kernel gives {actual[hidden][0]:.6g}: "
            "it clamps an infinity.",
        )
    elif with_nan and np.isnan(actual).all():
        yield Hint(
            "nan_spread", f"A NaN in {with_nan[0]} reaches elements that do not depend on it, as by 0 × NaN."
        )
    elif with_infinity and np.isnan(actual).all():
        text = (
            f"An infinity in {with_infinity[0]}, such as a mask, turns into NaN, as by inf - inf or 0 × inf."
        )
        yield Hint("infinity_to_nan", text)


def unwritten(evidence: Sequence[Evidence]) -> Iterator[Hint]:
    """Zeros in the same part of the output, whatever the inputs."""
    failing = [each.seen for each in evidence if each.seen.wrong.any()]
    if len(failing) == len(evidence) and not any(seen.actual[seen.wrong].any() for seen in failing):
        seen = failing[0]
        if np.median(abs(seen.exact[seen.wrong])) > np.nanmedian(abs(seen.exact)) / 2**10:
            yield Hint(
                "unwritten", "Every wrong element is exactly 0, as if it were never written, or masked off."
            )


def rounded_twice(evidence: Sequence[Evidence]) -> Iterator[Hint]:
    if not is_float(evidence[0].dtype):
        return
    own = get_format(evidence[0].dtype)
    for format in (get_format(name) for name in ("bfloat16", "float16", "float32")):

        def fits(seen: Judged) -> bool:
            narrow = round_to(seen.exact, format)  # noqa: B023
            narrow = np.where(abs(narrow) > format.max_finite, narrow * math.inf, narrow)  # noqa: B023
            return bool((round_to(narrow, own) == seen.actual)[seen.wrong].sum() >= 0.9 * seen.wrong.sum())

        if not format.holds(own) and all(fits(each.seen) for each in evidence):
            yield Hint(
                "rounding",
                f"The output is the exact result rounded to {format.name}, and "
                f"only then stored as {own.name}.",
            )


def by_row(evidence: Evidence) -> Iterator[Hint]:
    seen = evidence.seen
    if not seen.wrong.ndim or seen.wrong.shape[-1] < 2 * _FEWEST_VALUES or not np.isfinite(seen.actual).all():
        return
    actual, exact, slack, wrong = (
        x.reshape(-1, x.shape[-1]) for x in (seen.actual, seen.exact, seen.allowance, seen.wrong)
    )
    actual, exact, slack = (x[wrong.any(1)] for x in (actual, exact, slack))
    if wrong[wrong.any(1)].sum(1).max() < _FEWEST_VALUES:
        return
    for words, basis in (("a factor", exact), ("an amount", np.ones_like(exact))):
        weighted, error = np.nan_to_num(basis / slack), np.nan_to_num((actual - exact) / slack)
        size = (weighted * error).sum(1, keepdims=True) / np.square(weighted).sum(1, keepdims=True)
        if (abs(error - size * weighted) <= 1.5 * (1 + abs(size))).all() and abs(error).max() > 3:
            yield Hint(
                "row_statistic",
                f"Each wrong row is off by {words} of its own, of up to {abs(size).max():.2g}: a value "
                "that the whole row shares, such as its sum or its variance, is wrong.",
            )
            return


def location(evidence: Evidence) -> Iterator[Hint]:
    """For dense inputs, on which a fault shows wherever it is."""
    seen = evidence.seen
    wrong, found = seen.wrong, []
    for axis, size in enumerate(wrong.shape if evidence.is_whole else ()):
        hit = np.flatnonzero(wrong.any(tuple(other for other in range(wrong.ndim) if other != axis)))
        if (
            len(hit) == size
            or wrong.take(hit, axis).mean() < 0.5 / wrong.ndim
            or wrong.sum() < 2 * _FEWEST_VALUES
        ):
            continue
        first, last, gaps = int(hit[0]), int(hit[-1]), set(np.diff(hit).tolist())
        if gaps <= {1} and last == size - 1:
            tile = next((tile for tile in _TILES if first % tile == 0 and len(hit) <= tile), None)
            found.append(
                f"in the last {len(hit)} of {size} along axis {axis}"
                + (f", the tail after tiles of {tile}" if tile else "")
            )
        elif gaps <= {1}:
            found.append(f"at {first}:{last + 1} along axis {axis}")
        elif len(gaps) == 1 and len(hit) > 2:
            found.append(f"at {first}::{gaps.pop()} along axis {axis}")
        elif len(hit) <= _FEWEST_VALUES:
            found.append(f"at {hit.tolist()} along axis {axis}")
    if found:
        yield Hint("location", f"Elements are wrong only {', and '.join(found)}.")


def error_size(evidence: Evidence) -> Iterator[Hint]:
    seen = evidence.seen
    kept = seen.wrong & np.isfinite(seen.actual) & np.isfinite(seen.exact)
    if not kept.any():
        return
    error, exact = seen.error[kept], seen.exact[kept]
    if not is_float(evidence.dtype):
        if (abs(error) <= 1).all():
            way = " toward zero" if (error * exact < 0).all() else ""
            yield Hint(
                "rounding", f"Each wrong element is off by one{way}: the kernel rounds differently, or twice."
            )
        elif (abs(error) >= 2 ** (8 * np.dtype(evidence.dtype).itemsize - 1)).mean() > 0.5:
            yield Hint(
                "overflow",
                f"The errors span the range of {evidence.dtype}: values wrap around, and are not clamped.",
            )
        return
    relative = float(np.median(abs(error) / np.maximum(abs(exact), np.nanmedian(abs(seen.exact)))))
    if 0 < relative < 2**-5:
        way = ", all toward zero" if len(error) > 16 and (error * exact < 0).all() else ""
        yield Hint(
            "precision",
            f"The errors are about {relative:.1g} of the values{way}, so about "
            f"{-math.log2(relative):.0f} bits are right, as after a narrow "
            "rounding or an approximate formula.",
        )
