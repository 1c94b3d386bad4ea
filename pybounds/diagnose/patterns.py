"""What the wrong elements have in common. These take no further evaluation."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.diagnose.evidence import Evidence, Hint, Judged, Ordinary

_FEWEST_VALUES, _BLOCK = 4, 16
_TILES = 256, 128, 64, 32, 16, 8, 4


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
    elif (hidden := np.isinf(exact) & np.isfinite(actual)).any() and _at_zero(evidence):
        yield Hint(
            "small_inputs",
            f"At 0 the exact result is infinite, but the kernel gives {actual[hidden][0]:.6g}: "
            "it has an epsilon or a floor.",
        )
    elif hidden.any():
        yield Hint(
            "infinity_hidden",
            f"The exact result is infinite, but the kernel gives {actual[hidden][0]:.6g}: "
            "it clamps an infinity.",
        )
    elif is_float(evidence.dtype) and (abs(actual) == get_format(evidence.dtype).max_finite).all():
        yield Hint(
            "infinity_hidden",
            f"The result must overflow, but the kernel gives {actual[0]:.6g}: it clamps an infinity.",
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


def _at_zero(evidence: Evidence) -> bool:
    """Whether each result that should be infinite is a function of an argument of zero."""
    seen = evidence.seen
    alike = (
        evidence.values(at)[evidence.tile]
        for at in evidence.inputs
        if evidence.nodes[at].shape == evidence.root.shape
    )
    return any(not x[seen.wrong & np.isinf(seen.exact)].any() for x in alike)


def unwritten(evidence: Sequence[Evidence]) -> Iterator[Hint]:
    """Zeros in the same part of the output, whatever the inputs."""
    failing = [each.seen for each in evidence if each.seen.wrong.any()]
    if len(failing) == len(evidence) and not any(seen.actual[seen.wrong].any() for seen in failing):
        seen = failing[0]
        if np.median(abs(seen.exact[seen.wrong])) > np.nanmedian(abs(seen.exact)) / 2**10:
            yield Hint(
                "unwritten", "Every wrong element is exactly 0, as if it were never written, or masked off."
            )


def flushed(evidence: Evidence) -> Iterator[Hint]:
    seen = evidence.seen
    if (
        not seen.actual[seen.wrong].any()
        and (most := abs(seen.exact[seen.wrong]).max()) < np.nanmax(abs(seen.exact)) / 2**8
    ):
        yield Hint(
            "underflow",
            f"Results of up to {most:.2g} come out as 0: a subnormal is flushed on "
            "the way, or a small value is lost.",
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
    length = seen.wrong.shape[-1] if seen.wrong.ndim else 0
    if length < 2 * _FEWEST_VALUES:
        return
    for words, bases in (("a factor", [seen.exact]), ("an amount", [np.ones_like(seen.exact)])):
        if _each_fits(seen, length, bases):
            text = (
                f"Each wrong row is off by {words} of its own: a value that the whole row shares, "
                "such as its sum or its variance, is wrong."
            )
            yield Hint("row_statistic", text)
            return
    if length % _BLOCK == 0 and _each_fits(seen, _BLOCK, [seen.exact, np.ones_like(seen.exact)]):
        yield Hint(
            "block_factor", "Each wrong block along the last axis has a wrong scale, but the right codes."
        )


def _each_fits(seen: Judged, length: int, bases: Sequence[Array]) -> bool:
    """Whether, in each stretch of `length` that has wrong elements, `bases` account for the error."""
    chosen = seen.wrong.reshape(-1, length).any(1) & np.isfinite(seen.actual - seen.exact).reshape(
        -1, length
    ).all(1)
    wrong, error, *columns = (x.reshape(-1, length)[chosen] for x in (seen.wrong, seen.error, *bases))
    if not chosen.any() or wrong.sum(1).max() < _FEWEST_VALUES:
        return False
    matrix = np.stack(columns, -1) / np.maximum(abs(np.stack(columns, -1)).max(1, keepdims=True), math.ulp(0))
    left = error - (matrix @ (np.linalg.pinv(matrix) @ error[..., None]))[..., 0]
    return bool(np.mean(abs(left).sum(1) <= abs(error).sum(1) / 3) >= 0.75)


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
        elif block := next(
            (n for n in _TILES if len(set(hit % n)) <= min(n, len(hit)) / 4 <= size / 8), None
        ):
            found.append(f"at {sorted(set((hit % block).tolist()))[:8]} of every {block} along axis {axis}")
    if found:
        yield Hint("location", f"Elements are wrong only {', and '.join(found)}.")
    elif evidence.is_whole and wrong.ndim > 2 and wrong.sum() >= 2 * _FEWEST_VALUES:
        inner = (wrong[..., edge:-edge, edge:-edge] for edge in (1, 2, 3))
        if any(each.size >= wrong.size / 16 and not each.any() for each in inner):
            yield Hint(
                "location",
                "Elements are wrong only at the border of the last two axes, where padding is read.",
            )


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
    elif relative:
        share = f"{seen.wrong.mean():.0%} of the elements are wrong, by about {relative:.1g} of the values"
        yield Hint(
            "unexplained",
            f"{share}: too much for rounding. No shift, lost term or changed "
            "parameter that was tried gives it.",
        )


def wrong_formula(ordinary: Ordinary) -> Iterator[Hint]:
    for seen in (each.seen for each in ordinary.draws[:1]):
        if seen.wrong.any() and ordinary.is_systematic(seen.allowance):
            size = abs(seen.error).max() / np.nanmax(abs(seen.exact))
            yield Hint(
                "formula",
                f"The error, up to {size:.1g} of the largest value, stays the same on nearby inputs. "
                "So it is not rounding, but another formula or constant.",
            )
