"""`compare` and `assert_close`: judge outputs that a kernel has already produced."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic, declare
from pybounds.arithmetic.profiles import profile_of
from pybounds.arrays.convert import Array, device_of, is_array, native, shares_memory
from pybounds.errors import UsageError
from pybounds.graph.description import Description, walk
from pybounds.judge.attribution import widest_step
from pybounds.judge.blind_spots import blind_spots, lost_terms, unusual_error
from pybounds.judge.comparison import Comparison
from pybounds.judge.hints import hints
from pybounds.judge.picture import draw
from pybounds.judge.report import Later, Report, combine
from pybounds.judge.tally import Tally
from pybounds.judge.verdict import UNCHECKED, Status, Verdict
from pybounds.proofs.store import load


def compare(
    out: Any,
    expected: Any,
    *,
    arithmetic: Arithmetic | None = None,
    min_certified: float = 0.5,
    **keywords: Any,
) -> Report:
    """Judges `out` against a description, or several outputs against a tuple or dict of descriptions.

    The keywords declare the kernel's arithmetic: see `Arithmetic`. Raises `Refusal` if no fresh
    theorem gives a bound.
    """
    return judge(out, expected, declare(arithmetic, keywords), min_certified=min_certified)


def assert_close(
    out: Any,
    expected: Any,
    *,
    arithmetic: Arithmetic | None = None,
    min_certified: float = 0.5,
    **keywords: Any,
) -> Report:
    """As `compare`, but raises `AssertionError` unless the verdict is a pass."""
    __tracebackhide__ = True
    report = compare(out, expected, arithmetic=arithmetic, min_certified=min_certified, **keywords)
    for warning in report.assert_pass().warnings:
        warnings.warn(warning, stacklevel=2)
    return report


def judge(
    out: Any,
    expected: Any,
    arithmetic: Arithmetic,
    *,
    min_certified: float = 0.5,
    explain: bool = True,
    statuses: dict[str, Array] | None = None,
    name: str = "",
) -> Report:
    """`explain` asks for hints and estimates. `statuses` receives each output's `Status` codes, by name,
    for a caller that adds up several checks; an empty output is then no failure."""
    min_certified = checked_share(min_certified)
    if isinstance(out, Description):
        raise UsageError("The kernel's output comes first, and the description second.")
    if isinstance(expected, Description):
        return _judge_one(out, expected, arithmetic, min_certified, explain, statuses, name)
    if not isinstance(expected, Mapping | tuple | list):
        raise UsageError(
            f"Expected a description, such as pybounds.matmul(a, b), not {type(expected).__name__}. "
            "To demand just the values of an array, pass pybounds.tensor(array)."
        )

    keyed = isinstance(expected, Mapping)
    keys = list(expected if keyed else range(len(expected)))
    if not keyed:
        out = _in_place_of(out, expected)
    if keyed and isinstance(out, tuple) and hasattr(out, "_asdict"):
        out = out._asdict()
    given = (
        list(out)
        if isinstance(out, Mapping)
        else list(range(len(out)))
        if isinstance(out, tuple | list)
        else None
    )
    if not keys or given is None or set(given) != set(keys):
        found = f"one {type(out).__name__}" if given is None else f"the outputs {given}"
        return _structural(name, f"the kernel gave {found}, and the spec gives {keys}")
    # A spec gives None for an output that does not exist, such as the gradient of an index.
    parts = {
        key: judge(
            out[key],
            expected[key],
            arithmetic,
            min_certified=min_certified,
            explain=explain,
            statuses=statuses,
            name=f"{name or 'out'}.{key}",
        )
        for key in keys
        if expected[key] is not None
    }
    if not parts:
        return _structural(name, "there is nothing to compare")
    combined = combine(list(parts.values()), name=name, _parts=parts if keyed else tuple(parts.values()))
    return replace(combined, _later=replace(combined._later, records=None))


def _in_place_of(out: Any, expected: Any) -> Any:
    """A kernel may leave out the outputs that do not exist, and return a lone one bare."""
    parts = (out,) if is_array(out) else out
    if not isinstance(parts, tuple | list) or len(parts) != sum(part is not None for part in expected):
        return out
    given = iter(parts)
    return tuple(None if part is None else next(given) for part in expected)


def checked_share(min_certified: Any) -> float:
    if (
        isinstance(min_certified, bool)
        or not isinstance(min_certified, Real)
        or not 0 <= float(min_certified) <= 1
    ):
        raise UsageError(f"min_certified is a share from 0 to 1, not {min_certified!r}.")
    return float(min_certified)


def _structural(name: str, message: str) -> Report:
    return Report(verdict=Verdict.STRUCTURAL_MISMATCH, name=name, message=message, worst_ratio=math.inf)


def _judge_one(
    out: Any,
    root: Description,
    arithmetic: Arithmetic,
    min_certified: float,
    explain: bool,
    statuses: dict[str, Array] | None,
    name: str,
) -> Report:
    proofs = load()
    if isinstance(out, int | float):
        out = np.asarray(out)
    if not is_array(out):
        return _structural(
            name, f"the output is {'None' if out is None else type(out).__name__}, not an array"
        )
    if arithmetic.profile is None:
        own = root.arithmetic and root.arithmetic.profile
        arithmetic = replace(arithmetic, profile=own or profile_of(device_of(out)))
    out = native(out)
    for node in walk(root):
        if node.array is not None and shares_memory(out, node.array):
            raise UsageError(
                "The output shares memory with an input, which the kernel may have overwritten. "
                "Describe that input with pybounds.tensor(x) before the kernel runs."
            )
    comparison = Comparison(out, root, arithmetic, proofs)
    if tuple(out.shape) != root.shape:
        return _structural(name, f"the output has shape {tuple(out.shape)}, and the spec gives {root.shape}")
    if not root.size and statuses is not None:
        return Report(verdict=Verdict.UNCHECKED, name=name, message="the output is empty, as it should be")
    if not root.size:
        return _structural(name, f"there is nothing to compare: the output has shape {root.shape}")

    codes = None if statuses is None else statuses.setdefault(name, np.empty(root.shape, np.int8))
    tally = comparison.tally(statuses=codes)
    report = _report(comparison, tally, min_certified, name)
    if explain and report.failures:
        lost = lost_terms(comparison, report.failures[0].index)
        report.hints = hints(comparison, tally, lost)
    elif explain and statuses is None and report:
        report.warnings = unusual_error(comparison)
        report._later = replace(report._later, notes=lambda: blind_spots(comparison))
    return report


def _report(comparison: Comparison, tally: Tally, min_certified: float, name: str) -> Report:
    counts, evaluation, profile = tally.counts, comparison.evaluation, comparison.profile
    total = comparison.root.size
    share = counts[Status.CERTIFIED] / (total - counts[Status.ZERO]) if counts[Status.ZERO] < total else 1.0
    if counts[Status.INVALID]:
        verdict = Verdict.INVALID
    elif counts[Status.MISMATCH]:
        verdict = Verdict.MISMATCH
    else:
        verdict = Verdict.UNCHECKED if share < min_certified else Verdict.PASS

    theorems = list(dict.fromkeys([*evaluation.theorems, *comparison.store.theorems]))
    backing = "" if profile.recorded or not profile.architectures else " No recording backs it."
    assumptions = [
        f"The hardware meets the profile {profile.name} ({profile.source}).{backing}",
        *evaluation.assumptions,
        *(text for theorem in theorems for text in comparison.proofs.theorems[theorem].get("assumes", ())),
        "The checker's Python gives each theorem's variables their stated meaning.",
    ]
    worst, box = tally.worst[0], tally.failing_box
    telling = (tally.first_unchecked if verdict == Verdict.UNCHECKED else None) or worst.index
    return Report(
        verdict=verdict,
        name=name,
        worst_ratio=worst.ratio,
        theorems=theorems,
        assumptions=list(dict.fromkeys(assumptions)),
        arithmetic=comparison.arithmetic.to_dict(),
        shape=comparison.root.shape,
        dtype=comparison.dtype,
        total=total,
        certified=counts[Status.CERTIFIED],
        zeros=counts[Status.ZERO],
        outside=counts[Status.MISMATCH],
        invalid=counts[Status.INVALID],
        unchecked={reason.name.lower(): counts[reason] for reason in UNCHECKED if counts[reason]},
        certified_share=share,
        min_certified=float(min_certified),
        resolution=tally.allowance_sum / tally.exact_sum if 0 < tally.exact_sum < math.inf else None,
        stage=_stage(worst.actual, worst.exact) if verdict == Verdict.INVALID else None,
        worst=worst,
        failures=tally.worst if worst.ratio > 1 else [],
        failing_region=None if box is None else tuple((part.start, part.stop) for part in box),
        _later=Later(
            records=comparison.records,
            picture=lambda: draw(comparison.root.shape, comparison.examined()),
            widest_step=lambda: widest_step(comparison, telling),
        ),
    )


def _stage(actual: float, exact: float) -> str:
    """`input`: one that the inputs make due is missing. `store`: an overflow is. `forward`: one was made."""
    if not math.isfinite(exact):
        return "input"
    return "store" if math.isfinite(actual) else "forward"
