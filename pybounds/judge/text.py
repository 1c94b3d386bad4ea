"""A report in plain words, for 80 columns."""

import math
import shlex
import textwrap
from collections.abc import Iterator
from typing import Any

from pybounds.judge.verdict import ATYPICAL, COARSE, Verdict

WIDTH = 80

Entry = tuple[str, str]

_LARGEST_RATIO = 10_000
_MOST_NAMED = 3
_PASTED = "replay", "reproduce"
"""These must stay on their own lines."""
_REASONS = {
    "below_resolution": "the bound is wide beside the value",
    "ambiguous_at_floor": "only underflow explains it",
    "may_overflow": "a correct kernel may overflow",
    "non_smooth": "a kink or a pole lies within the step",
    "layout_unreachable": "the framework made the upstream gradient contiguous",
    "numerical_instability": "rounding or overflow swamps the difference quotient",
}
_WAYS_FORWARD = {
    ATYPICAL: "Run pybounds.probe, whose inputs make the bound sharp, to see whether this is a fault. "
    "estimate=False, or --no-estimate, leaves the verdict to the bound alone.",
    COARSE: "Run pybounds.probe, whose inputs make the bound sharp, or check fewer steps at once.",
    "below_resolution": (
        "Run pybounds.probe, whose inputs make the bound sharp, or check fewer steps at once."
    ),
    "ambiguous_at_floor": "Use larger inputs.",
    "may_overflow": "Use smaller inputs.",
}


def headline(report: Any) -> str:
    return ": ".join(filter(None, [report.verdict, report.name, finding(report)]))


def finding(report: Any) -> str:
    if report.message:
        return str(report.message)
    of_all = f"of {report.total:,} elements"
    if report.verdict == Verdict.INVALID:
        return f"{report.invalid:,} {of_all} have a NaN or an infinity wrong"
    if report.verdict == Verdict.MISMATCH:
        return f"{report.outside:,} {of_all} are outside the proved interval"
    share = f"{report.certified_share:.1%} certified"
    if report.verdict == Verdict.UNCHECKED:
        return f"nothing is outside, but only {share}, where {report.min_certified:.0%} is needed"
    if report.resolution is None:
        return f"{share}, worst ratio {report.worst_ratio:.3g}"
    return f"resolves faults of {_relative(report.resolution)} of the values; {share}"


def _relative(size: float) -> str:
    return f"{100 * size:.2g}%" if 0.001 <= size < 0.995 else f"{size:.2g}"


def figures(report: Any) -> tuple[str, str]:
    """The worst ratio and the certified share, for a table."""
    ratio = f"{report.worst_ratio:.3g}" if report.total and math.isfinite(report.worst_ratio) else "-"
    if ratio != "-" and report.worst_ratio > 1 and report.worst and report.worst.low == report.worst.high:
        ratio = "not exact"
    elif ratio != "-" and report.worst_ratio > _LARGEST_RATIO:
        ratio = f"> {_LARGEST_RATIO:,}"
    judged = report.total and report.verdict in (Verdict.PASS, Verdict.UNCHECKED)
    return ratio, f"{report.certified_share:.1%}" if judged else "-"


def describe(report: Any, *, verbose: bool = False) -> str:
    lines = textwrap.wrap(headline(report), WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    for label, content in [*findings(report, verbose=verbose), *grounds(report, verbose=verbose)]:
        first, later = f"  {label:<12} ", " " * 15
        if label in _PASTED:
            lines += [(later if at else first) + line for at, line in enumerate(content.splitlines())]
            continue
        lines += textwrap.wrap(
            content,
            WIDTH,
            initial_indent=first,
            subsequent_indent=later,
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join(lines)


def findings(report: Any, *, verbose: bool = False) -> Iterator[Entry]:
    """Which probe, which output, where, what was wanted, the likely cause, and what to do next."""
    yield from _probes(report)
    part = yield from _outputs(report, verbose)
    if part.failures:
        yield from _failure(part)
    elif part.verdict == Verdict.UNCHECKED:
        yield from _unchecked(part)
    elif verbose and report.total:
        yield "worst ratio", figures(report)[0]
    yield from (("hint", hint) for hint in report.hints)
    yield from (("warning", warning) for warning in report.warnings)
    yield from (("note", note) for note in report.notes)
    shrunk = report.details.get("shrunk", {})
    if shrunk.get("edge"):
        yield "sizes", shrunk["edge"]
    if shrunk.get("reproduce"):
        yield "reproduce", "\n".join(shrunk["reproduce"])
    if way := _way_forward(report):
        yield "next", way
    if report.case_file:
        yield "replay", f"pybounds check {shlex.quote(report.case_file)}"


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _probes(report: Any) -> Iterator[Entry]:
    failed = [each.name for each in report.probes if each.verdict not in (Verdict.PASS, Verdict.UNCHECKED)]
    if failed:
        yield "probe", f"{_some(failed)}; {len(failed)} failed of {len(report.probes)} run"
    elif report.probes:
        yield "probes", f"{len(report.probes)} run, none failed"


def _outputs(report: Any, verbose: bool) -> Any:
    """Yields the lines on which output it was, and returns its report."""
    parts = report.leaves
    deciding = [part for part in parts if part.verdict == report.verdict != Verdict.PASS]
    lead = next((part for part in deciding if part.worst is report.worst), next(iter(deciding), report))
    if verbose and len(parts) > 1:
        yield from (("output", headline(part)) for part in parts)
    elif deciding and len(parts) > 1:
        others = [part.name for part in parts if not part and part is not lead]
        rest = f"{_some(others)} did not pass either" if others else "the others pass"
        yield "output", f"{lead.name}, number {parts.index(lead) + 1} of {len(parts)}; {rest}"
    return report if report.probes and not report.failures else lead


def _box(region: Any) -> str:
    return f"[{', '.join(f'{start}:{stop}' for start, stop in region)}]"


def _failure(report: Any) -> Iterator[Entry]:
    worst, region = report.failures[0], report.failing_region
    whole = tuple((0, size) for size in report.shape or ())
    within = f"; all within {_box(region)}" if region and len(report.failures) > 1 and region != whole else ""
    yield "worst at", f"{list(worst.index)} of {report.dtype}{list(report.shape or ())}{within}"
    if not (math.isfinite(worst.actual) and math.isfinite(worst.exact)):
        yield "actual", f"{worst.actual!r}, where the exact value is {worst.exact!r}"
    elif worst.low == worst.high:
        yield "actual", f"{worst.actual!r}, but the result had to be exactly {worst.low!r}"
    else:
        ratio = f"{worst.ratio:,.3g}" if worst.ratio < 1000 else f"{min(worst.ratio, _LARGEST_RATIO):,.0f}"
        over = "over " * (worst.ratio > _LARGEST_RATIO)
        yield "actual", f"{worst.actual!r}, off by {over}{ratio} times the allowance"
        yield "allowed", f"[{worst.low!r}, {worst.high!r}]"


def _unchecked(report: Any) -> Iterator[Entry]:
    if atypical := report.details.get(ATYPICAL):
        yield "error", f"{_relative(atypical['relative'])} of the values in {_box(atypical['region'])}"
    for reason, count in report.unchecked.items():
        if reason not in (ATYPICAL, COARSE) and not atypical:
            yield "unchecked", f"{count:,} {reason}" + (f": {_REASONS[reason]}" if reason in _REASONS else "")
    if report.resolution is not None:
        yield "resolution", f"{report.resolution:.2g} of the values' size"
    if not atypical and report.widest_step:
        yield "widest step", report.widest_step


def _way_forward(report: Any) -> str | None:
    if report.verdict == Verdict.UNCHECKED and not report.probes:
        whole = [reason for reason in (ATYPICAL, COARSE) if reason in report.unchecked]
        reason = next(iter(whole), None) or max(report.unchecked, key=report.unchecked.get, default="")
        return _WAYS_FORWARD.get(reason)
    if report.verdict == Verdict.UNCHECKED and report.total:
        return "Check fewer steps at once or smaller sizes, or declare a stricter arithmetic, such as depth=."
    if "layout" in report.details.get("causes", ()):
        return 'Use the strides. Only if no caller can pass such a view, declare layout="contiguous".'
    if "declaration" in report.details.get("causes", ()):
        return "If the kernel is meant to do that, add those keywords. Otherwise fix it."
    return None


def grounds(report: Any, *, verbose: bool = False) -> Iterator[Entry]:
    """What the verdict rests on. Without `verbose`, just the declaration and the theorems to cite."""
    if report.arithmetic:
        declared = ({**report.arithmetic, "profile": _profile_name(report.arithmetic)}).items()
        yield "declared", ", ".join(f"{name}={value}" for name, value in declared)
    if verbose and report.theorems:
        yield "theorems", ", ".join(report.theorems)
    elif report.citable:
        yield "theorems", _some(report.citable)
    for at, assumption in enumerate(report.assumptions if verbose else ()):
        yield "" if at else "assumes", assumption


def _profile_name(arithmetic: dict[str, Any]) -> str:
    profile = arithmetic.get("profile")
    return str(profile["name"] if isinstance(profile, dict) else profile)
