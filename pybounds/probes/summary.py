"""One verdict from many trials: a pass when none fails, and together they certify the output."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.errors import Refusal
from pybounds.judge.report import Later, Report, combine
from pybounds.judge.text import finding
from pybounds.judge.verdict import Status, Verdict
from pybounds.probes.sizes import Binding
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import Trial, failed


@dataclass
class _Seen:
    """Of each element of one output at one size: whether some probe certified it, or did not make it zero."""

    certified: Array
    nonzero: Array
    vanishing: Array
    """Not shown to be zero, in a probe whose exact values were nothing beside their bounds."""
    cancels: bool = False

    @property
    def live(self) -> Array:
        return self.nonzero | self.certified if self.cancels else self.nonzero | self.vanishing

    @property
    def share(self) -> float:
        live = np.count_nonzero(self.live)
        return float(np.count_nonzero(self.certified) / live) if live else 1.0


@dataclass
class Summary:
    requested: list[Binding]
    """The sizes whose outputs must be certified."""
    min_certified: float
    reports: list[Report] = field(default_factory=list)
    refused: dict[str, Refusal] = field(default_factory=dict)
    """The probes that have no bound, such as dense ones under a narrow accumulator."""
    unstable: list[str] = field(default_factory=list)
    failure: Trial | None = None
    """The first."""
    specials: str = "require"
    max_resolution: float | None = None
    skipped: list[str] = field(default_factory=list)
    """The probes that the caller left out."""
    declined: dict[str, str] = field(default_factory=dict)
    """The probes on which the kernel raised and may, with what it raised."""
    unavailable: dict[str, str] = field(default_factory=dict)
    """The probes that this machine cannot run, with the reason."""
    reported: list[Report] = field(default_factory=list)
    """The failures of special probes, where they fail nothing."""
    details: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    _seen: dict[tuple[int, str], _Seen] = field(default_factory=dict)
    _ordinary: Report | None = None

    def can_fail(self, stimulus: Stimulus) -> bool:
        return self.specials == "require" or not stimulus.special

    def add(self, trial: Trial) -> None:
        report, stimulus = trial.report, trial.stimulus
        self.unstable += [report.name] * (not trial.stable)
        # A report holds its arrays for its records, and a run has too many to keep them all.
        light = replace(report, _later=Later(), _parts=None)
        if failed(report) and not self.can_fail(stimulus):
            self.reported.append(light)
            return
        if failed(report) and not self.failure:
            self.failure, light = trial, report
        self.reports.append(light)
        if failed(report) or stimulus.sizes not in self.requested:
            return
        if stimulus.name == "normal":
            self._ordinary = report
        for name, status in trial.statuses.items():
            blank = _Seen(
                np.zeros(status.shape, bool), np.zeros(status.shape, bool), np.zeros(status.shape, bool)
            )
            seen = self._seen.setdefault((self.requested.index(stimulus.sizes), name), blank)
            if stimulus.certifies:
                # Terms that cancel on ordinary data cancel on any, whether or not this probe resolves that.
                seen.cancels |= stimulus.name == "normal" and bool(np.all(status == Status.ZERO))
                (seen.vanishing if _vanishes(report, name) else seen.nonzero)[status != Status.ZERO] = True
                seen.certified |= status == Status.CERTIFIED

    def report(self, name: str) -> Report:
        if self.refused and not (self.failure or any(seen.certified.any() for seen in self._seen.values())):
            raise next(iter(self.refused.values()))
        details = self._details()
        if not self.reports:
            message, later = "no probe could be run", Later(notes=self._notes)
            return Report(
                verdict=Verdict.UNCHECKED, name=name, message=message, details=details, _later=later
            )
        merged = combine(self.reports, name=name, probes=self.reports, min_certified=self.min_certified)
        if self.failure:
            found = self.failure.report
            return replace(
                found,
                name=name,
                probes=self.reports,
                theorems=merged.theorems,
                assumptions=merged.assumptions,
                citable=merged.citable,
                details=details | found.details,
                _later=replace(found._later, notes=self._omissions),
            )

        seen = self._seen.values()
        total = sum(each.live.size for each in seen)
        live = sum(int(each.live.sum()) for each in seen)
        certified = sum(int(each.certified.sum()) for each in seen)
        share = min((each.share for each in seen), default=0.0)
        passed = bool(self._seen) and share >= self.min_certified
        reasons = max(merged.unchecked, key=merged.unchecked.__getitem__, default="below_resolution")
        ordinary = merged if self._ordinary is None else self._ordinary
        sharpest = [r.resolution for r in self.reports if r and r.resolution is not None]
        resolution = min(sharpest, default=merged.resolution)
        message = (
            "" if self._seen else "no probe gave an output at the sizes asked for, so nothing is certified"
        )
        message = (
            "every output is empty, so nothing is certified" if message and not self.skipped else message
        )
        if passed and self.max_resolution is not None and (resolution or 0) > self.max_resolution:
            passed = False
            message = (
                f"the sharpest probe resolves {resolution:.2g}, and max_resolution is {self.max_resolution:g}"
            )
        return replace(
            merged,
            verdict=Verdict.PASS if passed else Verdict.UNCHECKED,
            message=message,
            total=total,
            certified=certified,
            zeros=total - live,
            certified_share=share,
            unchecked={reasons: live - certified} if live > certified else {},
            resolution=resolution,
            worst=max(self.reports, key=lambda report: report.worst_ratio).worst,
            details=details,
            _parts=ordinary._parts and _relabelled(ordinary._parts, self._shares(), self.min_certified),
            _later=replace(ordinary._later, notes=self._notes),
        )

    def _details(self) -> dict[str, Any]:
        listed = {
            "failed_probes": [report.name for report in self.reports if failed(report)],
            "skipped_probes": self.skipped,
            "declined_probes": self.declined,
            "unavailable_probes": self.unavailable,
            "reported_specials": {
                report.name: f"{report.verdict}: {finding(report)}" for report in self.reported
            },
        }
        always = {"deterministic": not self.unstable, "refused_probes": list(self.refused)}
        return always | {key: found for key, found in listed.items() if found} | self.details

    def _shares(self) -> dict[str, float]:
        names = {name for _, name in self._seen}
        return {name: min(seen.share for (_, of), seen in self._seen.items() if of == name) for name in names}

    def _notes(self) -> list[str]:
        notes = []
        if self.unstable:
            notes.append("The kernel is nondeterministic: repeats gave different bits, all within the bound.")
        if self.refused:
            reason = next(iter(self.refused.values()))
            notes.append(f"{len(self.refused)} more probes had no bound, and count for nothing: {reason}")
        for why in list(self.unavailable.values())[:1]:
            notes.append(f"Not run here: {_some(self.unavailable)}, since {why}.")
        for message in list(self.declined.values())[:1]:
            notes.append(f"The kernel declined {_some(self.declined)}: {message}.")
        return notes + self.remarks + self._omissions()

    def _omissions(self) -> list[str]:
        notes = [f"Skipped on request: {_some(self.skipped)}."] * bool(self.skipped)
        if self.reported:
            found = _some(report.name for report in self.reported)
            notes.append(f'Special values give wrong results in {found}. specials="require" would fail it.')
        return notes


def _vanishes(report: Report, name: str) -> bool:
    """Whether the exact values of the output `name` are nothing beside their bounds."""
    output = next((part for part in report.leaves if part.name == name), report)
    return output.resolution is None or output.resolution > 2**20


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:4]) + (f" and {len(listed) - 4} more" if len(listed) > 4 else "")


def _relabelled(parts: Any, shares: dict[str, float], needed: float) -> Any:
    """One probe's reports on each output, with what all the probes together certify of it."""

    def relabel(part: Report) -> Report:
        share = shares.get(part.name, part.certified_share)
        return replace(
            part, certified_share=share, verdict=Verdict.PASS if share >= needed else Verdict.UNCHECKED
        )

    return (
        {key: relabel(part) for key, part in parts.items()}
        if isinstance(parts, dict)
        else tuple(map(relabel, parts))
    )
