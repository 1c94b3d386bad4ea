"""A report in plain words, for 80 columns."""

import math
import shlex
import textwrap
from collections.abc import Iterator
from typing import Any

from pybounds.judge.verdict import Verdict

WIDTH = 80

_REASONS = {
    "below_resolution": "the bound is wide beside the value",
    "ambiguous_at_floor": "only underflow explains it",
    "may_overflow": "a correct kernel may overflow",
    "non_smooth": "a kink or a pole lies within the step",
    "layout_unreachable": "the framework made the upstream gradient contiguous",
    "numerical_instability": "rounding or overflow swamps the difference quotient",
}


def headline(report: Any) -> str:
    return ": ".join(filter(None, [report.verdict, report.name, finding(report)]))


def finding(report: Any) -> str:
    if report.message:
        return str(report.message)
    of_all = f"of {report.total:,} elements"
    if report.verdict == Verdict.INVALID:
        return f"{report.invalid:,} {of_all} have a NaN or an infinity wrong (stage: {report.stage})"
    if report.verdict == Verdict.MISMATCH:
        return f"{report.outside:,} {of_all} are outside the proved interval"
    share = f"{report.certified_share:.1%} certified"
    if report.verdict == Verdict.UNCHECKED:
        return f"nothing is outside, but only {share}, where {report.min_certified:.0%} is needed"
    return f"{share}, worst ratio {report.worst_ratio:.3g}"


def figures(report: Any) -> tuple[str, str]:
    """The worst ratio and the certified share, for a table."""
    ratio = f"{report.worst_ratio:.3g}" if report.total and math.isfinite(report.worst_ratio) else "-"
    judged = report.total and report.verdict in (Verdict.PASS, Verdict.UNCHECKED)
    return ratio, f"{report.certified_share:.1%}" if judged else "-"


def describe(report: Any) -> str:
    lines = textwrap.wrap(headline(report), WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    for label, content in [*findings(report), *grounds(report)]:
        if label == "replay":  # A command must stay on one line to be pasted.
            lines.append(f"  {label:<12} {content}")
            continue
        lines += textwrap.wrap(
            content,
            WIDTH,
            initial_indent=f"  {label:<12} ",
            subsequent_indent=" " * 15,
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join(lines)


def findings(report: Any) -> Iterator[tuple[str, str]]:
    if report.probes:
        yield from _probe_findings(report)
    elif report.parts:
        for part in report.parts:
            yield "output", headline(part)
        for part in report.parts:
            if part.verdict == report.verdict != Verdict.PASS:
                yield from _element_findings(part)
                break
    else:
        yield from _element_findings(report)
    yield from (("hint", hint) for hint in report.hints)
    yield from (("estimate", warning) for warning in report.warnings)
    yield from (("note", note) for note in report.notes)
    if report.case_file:
        yield "replay", f"pybounds check {shlex.quote(report.case_file)}"


def _probe_findings(report: Any) -> Iterator[tuple[str, str]]:
    failed = [probe for probe in report.probes if probe.verdict not in (Verdict.PASS, Verdict.UNCHECKED)]
    yield "probes", f"{len(report.probes)} run, {len(failed)} failed"
    if failed:
        yield "failed", ", ".join(probe.name for probe in failed[:6]) + ", …" * (len(failed) > 6)
    yield from _element_findings(report)


def _element_findings(report: Any) -> Iterator[tuple[str, str]]:
    if report.failures:
        worst = report.failures[0]
        yield "worst at", f"{list(worst.index)} of {report.dtype}{list(report.shape)}"
        yield "actual", repr(worst.actual)
        yield "exact", repr(worst.exact)
        yield "allowed", f"[{worst.low!r}, {worst.high!r}]"
        yield "ratio", f"{worst.ratio:.4g} times the allowance"
        if report.failing_region and len(report.failures) > 1:
            yield "all within", f"[{', '.join(f'{start}:{stop}' for start, stop in report.failing_region)}]"
    if report.verdict == Verdict.UNCHECKED:
        for reason, count in report.unchecked.items():
            yield "unchecked", f"{count:,} {reason}" + (f": {_REASONS[reason]}" if reason in _REASONS else "")
    if report.resolution is not None:
        yield "resolution", f"{report.resolution:.2g} of the values' size"
    if report.verdict == Verdict.UNCHECKED and report.widest_step:
        yield "widest step", report.widest_step


def grounds(report: Any) -> Iterator[tuple[str, str]]:
    if report.arithmetic:
        declared = ({**report.arithmetic, "profile": _profile_name(report.arithmetic)}).items()
        yield "declared", ", ".join(f"{name}={value}" for name, value in declared)
    if report.theorems:
        yield "theorems", ", ".join(report.theorems)
    for place, assumption in enumerate(report.assumptions):
        yield "" if place else "assumes", assumption


def _profile_name(arithmetic: dict[str, Any]) -> str:
    profile = arithmetic.get("profile")
    return str(profile["name"] if isinstance(profile, dict) else profile)
