"""Turns paths into things to check, and checks each so that one's trouble does not stop the others."""

import fnmatch
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pybounds.arithmetic.declared import Arithmetic
from pybounds.errors import Refusal, UsageError
from pybounds.judge.cases import SUFFIX, read_case
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.probes.folder import MANIFEST, is_probe_folder, judge_folder
from pybounds.probes.frameworks import Absent
from pybounds.probes.probe import Save
from pybounds.probes.replay import as_stimulus
from pybounds.registry import receipts
from pybounds.registry.checking import check_entry
from pybounds.registry.entries import Registration, admitted
from pybounds.registry.project import load_kernels, registers_kernels


@dataclass(frozen=True)
class Options:
    seed: int | None = None
    errors: bool = False
    save: Save = True
    receipts: Path | None = None
    write_receipts: bool = False
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    """Overrides what a case file declares."""
    min_certified: float | None = None


@dataclass(frozen=True)
class Job:
    name: str
    work: Callable[[], Report]

    def run(self) -> Report:
        """A refusal becomes a verdict. Unreadable input raises `UsageError`."""
        try:
            report = self.work()
        except Refusal as refusal:
            report = Report(verdict=Verdict.REFUSED, message=str(refusal), worst_ratio=math.inf)
        report.name = self.name
        return report


@dataclass
class Found:
    kernels: list[Registration] = field(default_factory=list)
    cases: list[Path] = field(default_factory=list)
    unloaded: list[Report] = field(default_factory=list)
    """Python files that need an absent framework, or a proof that is refused."""
    problems: list[str] = field(default_factory=list)


def find(paths: Sequence[Path]) -> Found:
    found = Found()
    for path in dict.fromkeys(file for given in paths for file in _files(given, found)):
        if path.suffix != ".py":
            found.cases.append(path)
            continue
        try:
            found.kernels += [entry for entry in load_kernels(path) if entry not in found.kernels]
        except (Absent, Refusal) as reason:
            verdict = Verdict.NOT_RUN if isinstance(reason, Absent) else Verdict.REFUSED
            found.unloaded.append(Report(verdict=verdict, name=str(path), message=str(reason)))
        except UsageError as error:
            found.problems.append(str(error))
    return found


def _files(path: Path, found: Found) -> Iterator[Path]:
    """The Python files, the case files and the folders of probes at or under `path`."""
    if not path.exists():
        found.problems.append(f"{path} does not exist.")
    elif not path.is_dir():
        yield path.parent if path.name == MANIFEST else path
    elif is_probe_folder(path):
        yield path
    else:
        for entry in sorted(path.iterdir()):
            if entry.name.startswith(".") or entry.name == "site-packages":
                continue
            if entry.is_dir():
                yield from () if entry.is_symlink() else _files(entry, found)
            elif entry.suffix == SUFFIX or (entry.suffix == ".py" and registers_kernels(entry)):
                yield entry


def kernel_job(entry: Registration, options: Options) -> Job:
    def work() -> Report:
        checked = entry
        if options.min_certified is not None and options.min_certified > entry.setup.min_certified:
            checked = replace(entry, setup=replace(entry.setup, min_certified=options.min_certified))
        report = check_entry(checked, seed=options.seed, errors=options.errors, save=options.save)
        if options.receipts and report.verdict == Verdict.NOT_RUN:
            fresh, why = receipts.standing(options.receipts, entry)
            report.details["fresh_receipt"] = fresh
            report.message += f"; {why}"
        elif options.receipts and options.write_receipts:
            try:
                report.details["receipt"] = str(receipts.write_receipt(options.receipts, entry, report))
            except OSError as error:
                raise UsageError(f"The receipt for {entry.name} cannot be written: {error}.") from None
        return report

    return Job(entry.name, work)


def case_job(path: Path, options: Options, entry: Registration | None = None) -> Job:
    """Judges the recorded output; with `entry`, runs that kernel on the case's inputs instead."""
    if entry is None and path.is_dir():
        return Job(str(path), partial(judge_folder, path, options.arithmetic, options.min_certified))
    if entry is None:
        return Job(str(path), partial(_judge_case, path, options))
    return Job(f"{entry.name} on {path}", partial(_rerun, path, options, entry))


def _judge_case(path: Path, options: Options) -> Report:
    share = {} if options.min_certified is None else {"min_certified": options.min_certified}
    try:
        case = read_case(path)
        report = case.judge(**options.arithmetic.given(), **share)
    except UsageError as error:
        raise UsageError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    if options.errors:
        report.measure()
    if report.failures and "suggests" in case.notes:
        report.hints.insert(
            0, f"A failure of the probe {case.notes.get('probe')} suggests {case.notes['suggests']}."
        )
    return report


def _rerun(path: Path, options: Options, entry: Registration) -> Report:
    return check_entry(entry, only=as_stimulus(read_case(path), admitted(entry), str(path)), save=False)


def matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(pattern in name or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def excused(report: Report, *, allow_not_run: bool) -> bool:
    """Whether a kernel that was not run may still let the run succeed."""
    return report.verdict == Verdict.NOT_RUN and (allow_not_run or bool(report.details.get("fresh_receipt")))


def fitting(entries: Sequence[Registration], path: Path) -> Sequence[Registration]:
    """Of one kernel's registrations for several dtypes, the one that a case file is for."""
    for entry in entries if len(entries) > 1 else ():
        with suppress(UsageError, Refusal):
            as_stimulus(read_case(path), entry.setup, str(path))
            return [entry]
    return entries[:1]
