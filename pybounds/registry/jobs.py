"""The things that a run checks. Each can be sent to a worker, and keeps its trouble to itself."""

import fnmatch
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pybounds.arithmetic.declared import Arithmetic
from pybounds.errors import Refusal, UsageError
from pybounds.judge.cases import read_case
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.probes.folder import judge_folder
from pybounds.probes.probe import Save
from pybounds.probes.replay import as_stimulus
from pybounds.registry import receipts
from pybounds.registry.checking import check_entry
from pybounds.registry.crashes import Calling, noting_calls, save_call
from pybounds.registry.entries import Registration, admitted
from pybounds.registry.loading import Address, Library, Loaded, load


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
    estimate: bool = True
    """Whether an atypical error withholds a case file's pass."""
    pictures: bool = False
    """Draw each output's picture while its arrays are at hand."""


@dataclass(frozen=True)
class Job:
    name: str
    work: Callable[[], Report]
    kernel: "KernelCheck | None" = None

    def run(self) -> Report:
        """A refusal becomes a verdict. Unreadable input raises `UsageError`."""
        try:
            report = self.work()
        except Refusal as refusal:
            report = Report(verdict=Verdict.REFUSED, message=str(refusal), worst_ratio=math.inf)
        report.name = self.name
        return report


@dataclass(frozen=True)
class KernelCheck:
    """The check of one registration, in whichever process runs it."""

    library: Library
    address: Address
    options: Options

    def job(self) -> Job:
        return Job(self.address.name, self.run, self)

    def run(self) -> Report:
        return check_loaded(*self._found(), self.options)

    def run_on(self, case: Path) -> Report:
        _, entry = self._found()
        stimulus = as_stimulus(read_case(case), admitted(entry), str(case))
        return _drawn(check_entry(entry, only=stimulus, save=False), self.options)

    def fits(self, case: Path) -> bool:
        with suppress(UsageError, Refusal):
            as_stimulus(read_case(case), self._found()[1].setup, str(case))
            return True
        return False

    def save_crash(self, calling: Calling, message: str) -> str | None:
        _, entry = self._found()
        check = partial(check_entry, entry, seed=self.options.seed, save=False)
        return save_call(check, calling, entry.name, message, self.options.save)

    def record_crash(self, report: Report) -> Report:
        return _with_receipts(*self._found(), report, self.options)

    def _found(self) -> tuple[Loaded, Registration]:
        loaded = load(self.library)
        if self.address not in loaded.entries:
            raise UsageError(f"{self.address.name} was not registered when its file was imported again.")
        return loaded, loaded.entries[self.address]


def check_loaded(loaded: Loaded, entry: Registration, options: Options) -> Report:
    checked = entry
    if options.min_certified is not None and options.min_certified > entry.setup.min_certified:
        checked = replace(entry, setup=replace(entry.setup, min_certified=options.min_certified))
    with loaded.watching(), noting_calls():
        report = check_entry(checked, seed=options.seed, errors=options.errors, save=options.save)
    return _with_receipts(loaded, entry, _drawn(report, options), options)


def _with_receipts(loaded: Loaded, entry: Registration, report: Report, options: Options) -> Report:
    if options.receipts is None:
        return report
    standing = receipts.standing(options.receipts, entry, loaded, ran=report.verdict != Verdict.NOT_RUN)
    if report.verdict == Verdict.NOT_RUN:
        report.details["fresh_receipt"] = standing.verdict == Verdict.PASS
        report.details["stale_failure"] = standing.stale_failure
        report.message += f"; {standing.why}"
        report.verdict = (
            standing.verdict if standing.verdict and standing.verdict != Verdict.PASS else report.verdict
        )
    elif standing.failed and report.verdict in (Verdict.PASS, Verdict.UNCHECKED):
        report.message = f"nothing failed in this run, but {standing.why}"
        report.verdict = standing.verdict or report.verdict
    elif options.write_receipts:
        try:
            report.details["receipt"] = str(receipts.write_receipt(options.receipts, entry, report, loaded))
        except OSError as error:
            report.details["receipt_error"] = f"The receipt for {entry.name} cannot be written: {error}."
    return report


def case_job(path: Path, options: Options) -> Job:
    """Judges the output that a case file, or a folder of probes, has recorded."""
    return Job(str(path), partial(_judge_case, path, options))


def _judge_case(path: Path, options: Options) -> Report:
    if path.is_dir():
        return _drawn(judge_folder(path, options.arithmetic, options.min_certified), options)
    share = {} if options.min_certified is None else {"min_certified": options.min_certified}
    try:
        case = read_case(path)
        report = case.judge(**options.arithmetic.given(), **share, estimate=options.estimate)
    except UsageError as error:
        raise UsageError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    if options.errors:
        report.measure()
    return _drawn(report, options)


def _drawn(report: Report, options: Options) -> Report:
    for part in (report.parts or [report]) if options.pictures else ():
        part.picture()
    return report


def matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(pattern in name or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def excused(report: Report, *, allow_not_run: bool) -> bool:
    """Whether a kernel that was not run may still let the run succeed."""
    allowed = allow_not_run and not report.details.get("stale_failure")
    return report.verdict == Verdict.NOT_RUN and (allowed or bool(report.details.get("fresh_receipt")))
