"""The forward and backward checks of one kernel, and one report for both."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pybounds.judge.report import Later, Report, combine
from pybounds.judge.verdict import Verdict
from pybounds.probes.inputs import Input
from pybounds.probes.probe import probe


@dataclass(frozen=True, eq=False)
class Check:
    """The arguments of one call of `probe`."""

    direction: str
    """`forward` or `backward`."""
    kernel: Callable[..., Any]
    spec: Callable[..., Any]
    inputs: dict[str, Input]
    options: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    """What the verdict leaves out. Running the kernel may add to it."""

    def run(self) -> Report:
        report = probe(self.kernel, self.spec, self.inputs, **self.options)
        if shrunk := report.details.get("shrunk"):
            # The caller has no spec or flat kernel to hand to `probe`.
            shrunk["reproduce"] = [f"pb.opcheck(..., only={report.details['probe']!r})"]
        own = report._later.notes
        report._later = replace(report._later, notes=lambda: [*own(), *self.notes])
        return report


def name_of(kernel: Any) -> str:
    """A method, such as `Function.apply`, goes by its class."""
    kernel = kernel.func if isinstance(kernel, partial) else kernel
    owner, name = getattr(kernel, "__self__", None), getattr(kernel, "__name__", type(kernel).__name__)
    if name in ("apply", "forward", "__call__") and owner is not None:
        return owner.__name__ if isinstance(owner, type) else type(owner).__name__
    return str(name)


def run_checks(name: str, checks: Sequence[Check]) -> Report:
    reports = {}
    for check in checks:
        report = reports[check.direction] = check.run()
        if report.verdict not in (Verdict.PASS, Verdict.UNCHECKED) and not check.options.get("keep_going"):
            break
    return combined(name, reports)


def combined(name: str, reports: Mapping[str, Report]) -> Report:
    """The report of the worst direction, with the probes of all. A pass has both in `outputs`."""
    if len(reports) == 1:
        return next(iter(reports.values()))
    merged = combine(list(reports.values()), name=name)
    lead = next(report for report in reports.values() if report.verdict == merged.verdict)
    probes = [
        replace(each, name=f"{direction} {each.name}")
        for direction, report in reports.items()
        for each in report.probes
    ]
    details = lead.details | {"directions": {key: report.verdict.value for key, report in reports.items()}}
    if not merged:
        return replace(lead, probes=probes, details=details, theorems=merged.theorems)
    resolutions = [report.resolution for report in reports.values() if report.resolution is not None]
    return replace(
        merged,
        name=f"{name} forward and backward",
        probes=probes,
        details=details,
        resolution=max(resolutions, default=None),
        _parts=dict(reports),
        _later=Later(
            notes=lambda: [
                f"In the {key} pass: {note}" for key, each in reports.items() for note in each.notes
            ]
        ),
    )
