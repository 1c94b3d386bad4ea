"""`pybounds check`."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import click

from pybounds.arithmetic.declared import Arithmetic
from pybounds.cli import EXIT_INTERRUPTED, results
from pybounds.cli.options import (
    arithmetic_options,
    estimate_option,
    filter_option,
    seed_option,
    worker_options,
)
from pybounds.cli.progress import progress_bar
from pybounds.errors import UsageError
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.registry import jobs
from pybounds.registry.discovery import list_files
from pybounds.registry.jobs import Job, KernelCheck, Options
from pybounds.registry.loading import Library
from pybounds.registry.project import Project, find_project
from pybounds.registry.receipts import ambiguous, unanswered
from pybounds.registry.runner import discover, run_jobs
from pybounds.running.workers import Workers

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("paths", nargs=-1, type=_PATH, metavar="[PATH]...")
@click.option(
    "--kernel", metavar="NAME", help="Check only this kernel. With case files, run it on their inputs."
)
@filter_option
@click.option("--shard", metavar="I/N", help="Only the I-th of N equal parts, counted from 1.")
@seed_option
@click.option(
    "--min-certified",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="The share that a pass must certify.",
)
@estimate_option
@click.option("--failures", type=_PATH, metavar="FOLDER", help="Where to save failing cases.")
@click.option(
    "--receipts",
    type=_PATH,
    metavar="FOLDER",
    help="Accept a fresh receipt here for a kernel that cannot run.",
)
@click.option("--write-receipts", is_flag=True, help="Write a receipt there for each kernel that runs.")
@click.option(
    "--allow-not-run",
    is_flag=True,
    help="Succeed if a kernel's device or framework is absent, unless its last run failed.",
)
@worker_options
@results.output_options
@arithmetic_options
def check(
    paths: tuple[Path, ...],
    kernel: str | None,
    patterns: tuple[str, ...],
    shard: str | None,
    seed: int | None,
    min_certified: float | None,
    estimate: bool,
    output: results.Output,
    failures: Path | None,
    receipts: Path | None,
    write_receipts: bool,
    allow_not_run: bool,
    arithmetic: Arithmetic,
    workers: Workers,
) -> None:
    """Check registered kernels, case files, or folders of them.

    With no PATH, check the files named by `kernels` under [tool.pybounds] in pyproject.toml. The flags
    for the arithmetic override what a case file declares.

    The exit status is 0 if all pass, and otherwise the lowest that applies: 1 a failure, 2 bad usage or
    nothing to check, 3 refused, 4 unchecked or not run.
    """
    interrupted = False
    with results.problem_as_json(output), results.output_to_stderr(), workers:
        project, part = find_project(Path.cwd()), _parse_shard(shard)
        receipts = receipts.absolute() if receipts else project.receipts
        if write_receipts and receipts is None:
            raise UsageError("--write-receipts needs --receipts FOLDER, or `receipts` under [tool.pybounds].")
        options = Options(
            seed=seed,
            errors=output.errors,
            save=failures or True,
            receipts=receipts,
            write_receipts=write_receipts,
            arithmetic=arithmetic,
            min_certified=min_certified,
            estimate=estimate,
            pictures=output.html is not None,
        )
        run = _Run(project, options, workers)
        try:
            run.check(run.select(run.find(paths, kernel), patterns)[part])
        except KeyboardInterrupt:
            interrupted = True
            run.problems.append(f"Interrupted, with {len(run.reports)} results. The rest were not checked.")

    reports = [run.reports[index] for index in sorted(run.reports)]
    if not reports and not run.problems:
        run.problems.append(_nothing_to_check(paths or project.kernels, bool(patterns or shard)))
    results.publish(reports, run.problems, output, notices=run.notices)
    status = results.exit_status(reports, run.problems, allow_not_run=allow_not_run)
    sys.exit(EXIT_INTERRUPTED if interrupted else status)


@dataclass
class _Run:
    project: Project
    options: Options
    workers: Workers
    reports: dict[int, Report] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def find(self, paths: Sequence[Path], kernel: str | None) -> list[Job | Report]:
        """The jobs, after the reports on files that could not be loaded."""
        listing = list_files(paths, self.project)
        cases = listing.cases
        if kernel is not None and paths and not listing.python:
            self.problems += listing.problems
            listing = list_files((), self.project)
        library = Library(tuple(listing.python), self.project.root, self.options.receipts)
        library, found = discover(library, self.workers)
        self.notices += [*listing.notices(), *listing.account_for(found.empty)]
        self.problems += listing.problems + found.problems
        if self.options.arithmetic.given() and (found.kernels or kernel):
            raise UsageError("The flags for the arithmetic are for case files. A kernel declares its own.")
        checks = [KernelCheck(library, address, self.options) for address in found.kernels]
        names, unloaded = [address.name for address in found.kernels], found.unloaded
        if folder := self.options.receipts:
            self.problems += ambiguous(names)
            unloaded += unanswered(folder, self.project.root, listing.python, names)
        if not listing.python and self.workers.jobs == 1:
            self.workers.jobs = 0  # No user's code will run, so there is nothing for a worker to contain.
        if kernel is not None:
            broken = [report for report in unloaded if report.verdict != Verdict.NOT_RUN]
            return [*broken, *self._named(kernel, checks, cases)]
        return [*unloaded, *(each.job() for each in checks), *(jobs.case_job(c, self.options) for c in cases)]

    def _named(self, kernel: str, checks: Sequence[KernelCheck], cases: Sequence[Path]) -> Iterator[Job]:
        names = [each.address.name for each in checks]
        named = [c for c, name in zip(checks, names, strict=True) if kernel in (name, name.partition("[")[0])]
        if not named:
            advice = f"There are {', '.join(names)}." if names else "Give its Python file too."
            self.problems.append(f"No kernel named {kernel!r} is registered. {advice}")
        elif not cases:
            yield from (each.job() for each in named)
        for case in cases if named else ():
            # Of one kernel's registrations for several dtypes, the one that the case is for.
            fitting = (each for each in named if self.workers.call(partial(each.fits, case)) is True)
            chosen = next(fitting, named[0]) if len(named) > 1 else named[0]
            yield Job(f"{chosen.address.name} on {case}", partial(chosen.run_on, case))

    def select(self, found: list[Job | Report], patterns: Sequence[str]) -> list[Job | Report]:
        for pattern in patterns:
            if not any(jobs.matches(each.name, [pattern]) for each in found):
                self.problems.append(f"The filter {pattern!r} matches nothing.")
        # A file that failed to load may hold a kernel of any name, so no filter hides it.
        unloaded = [e for e in found if isinstance(e, Report) and not jobs.matches(e.name, patterns)]
        hidden = [report for report in unloaded if report.verdict != Verdict.NOT_RUN]
        self.notices += (f"Not loaded: {r.name}: {r.message}" for r in unloaded if r not in hidden)
        return [each for each in found if each in hidden or jobs.matches(each.name, patterns)]

    def check(self, chosen: Sequence[Job | Report]) -> None:
        self.reports |= enumerate(each for each in chosen if isinstance(each, Report))
        pending, first = [each for each in chosen if isinstance(each, Job)], len(self.reports)
        with progress_bar([job.name for job in pending]) as finished:
            for index, outcome in run_jobs(pending, self.workers):
                finished(index)
                if isinstance(outcome, str):
                    self.problems.append(outcome)
                    continue
                self.reports[first + index] = outcome
                self.problems += filter(None, [outcome.details.get("receipt_error")])


def _parse_shard(shard: str | None) -> slice:
    if shard is None:
        return slice(None)
    parts = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/4, not {shard!r}.")
    return slice(int(parts[1]) - 1, None, int(parts[2]))


def _nothing_to_check(paths: Sequence[Path], filtered: bool) -> str:
    if not paths:
        return 'Nothing to check. Give a path, or set kernels = ["file.py"] under [tool.pybounds].'
    where = ", ".join(map(str, paths))
    return f"Nothing to check: {where} has no registered kernel or case file{' that is selected' * filtered}."
