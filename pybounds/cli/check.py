"""`pybounds check`."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from pybounds.arithmetic.declared import Arithmetic
from pybounds.cli import results
from pybounds.cli.options import arithmetic_options
from pybounds.cli.progress import with_progress
from pybounds.errors import UsageError
from pybounds.judge.report import Report
from pybounds.registry import jobs
from pybounds.registry.jobs import Found, Job, Options
from pybounds.registry.project import Project, find_project

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("paths", nargs=-1, type=_PATH, metavar="[PATH]...")
@click.option(
    "--kernel", metavar="NAME", help="Check only this kernel. With case files, run it on their inputs."
)
@click.option(
    "-k",
    "--filter",
    "patterns",
    multiple=True,
    metavar="TEXT",
    help="Only names that hold this text or fit this glob.",
)
@click.option("--shard", metavar="I/N", help="Only the I-th of N equal parts, counted from 1.")
@click.option(
    "--seed", type=click.IntRange(min=0), help="Probe from this seed, in place of each kernel's own."
)
@click.option(
    "--min-certified",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="The share that a pass must certify.",
)
@click.option("--failures", type=_PATH, metavar="FOLDER", help="Where to save failing cases.")
@click.option(
    "--receipts",
    type=_PATH,
    metavar="FOLDER",
    help="Accept a fresh receipt here for a kernel that cannot run.",
)
@click.option("--write-receipts", is_flag=True, help="Write a receipt there for each kernel that runs.")
@click.option(
    "--allow-not-run", is_flag=True, help="Succeed even if a kernel's device or framework is absent."
)
@results.output_options
@arithmetic_options
def check(
    paths: tuple[Path, ...],
    kernel: str | None,
    patterns: tuple[str, ...],
    shard: str | None,
    seed: int | None,
    min_certified: float | None,
    output: results.Output,
    failures: Path | None,
    receipts: Path | None,
    write_receipts: bool,
    allow_not_run: bool,
    arithmetic: Arithmetic,
) -> None:
    """Check registered kernels, case files, or folders of them.

    With no PATH, check the files named by `kernels` under [tool.pybounds] in pyproject.toml. The flags
    for the arithmetic override what a case file declares.

    The exit status is 0 if all pass, and otherwise the lowest that applies: 1 a failure, 2 bad usage or
    nothing to check, 3 refused, 4 unchecked or not run.
    """
    with results.problem_as_json(output), results.output_to_stderr():
        project, part = find_project(Path.cwd()), _parse_shard(shard)
        receipts = receipts or project.receipts
        if write_receipts and receipts is None:
            raise UsageError("--write-receipts needs --receipts FOLDER, or `receipts` under [tool.pybounds].")
        options = Options(
            seed, output.errors, failures or True, receipts, write_receipts, arithmetic, min_certified
        )
        found = jobs.find(paths or project.kernels)
        chosen = [job for job in _jobs(found, project, kernel, options) if jobs.matches(job.name, patterns)]
        reports = list(_run(chosen[part], found.problems))

    if not reports and not found.problems:
        found.problems.append(_nothing_to_check(paths or project.kernels, bool(patterns or shard)))
    results.publish(reports, found.problems, output)
    sys.exit(results.exit_status(reports, found.problems, allow_not_run=allow_not_run))


def _parse_shard(shard: str | None) -> slice:
    if shard is None:
        return slice(None)
    parts = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/4, not {shard!r}.")
    return slice(int(parts[1]) - 1, None, int(parts[2]))


def _jobs(found: Found, project: Project, kernel: str | None, options: Options) -> list[Job]:
    if options.arithmetic.given() and (found.kernels or kernel):
        raise UsageError("The flags for the arithmetic are for case files. A kernel declares its own.")
    if kernel is None:
        return [
            *(Job(report.name, lambda report=report: report) for report in found.unloaded),  # type: ignore[misc]
            *(jobs.kernel_job(entry, options) for entry in found.kernels),
            *(jobs.case_job(path, options) for path in found.cases),
        ]
    known = found.kernels
    if not known:
        configured = jobs.find(project.kernels)
        known, found.problems = configured.kernels, found.problems + configured.problems
    named = [entry for entry in known if kernel in (entry.name, entry.name.partition("[")[0])]
    if not named:
        advice = (
            f"There are {', '.join(entry.name for entry in known)}." if known else "Give its Python file too."
        )
        found.problems.append(f"No kernel named {kernel!r} is registered. {advice}")
    if found.cases:
        return [
            jobs.case_job(path, options, entry) for path in found.cases for entry in jobs.fitting(named, path)
        ]
    return [jobs.kernel_job(entry, options) for entry in named]


def _run(chosen: Sequence[Job], problems: list[str]) -> Iterator[Report]:
    for job in with_progress(chosen):
        try:
            yield job.run()
        except UsageError as error:
            problems.append(
                str(error) if job.name.split(" on ")[-1] in str(error) else f"{job.name}: {error}"
            )


def _nothing_to_check(paths: Sequence[Path], filtered: bool) -> str:
    if not paths:
        return 'Nothing to check. Give a path, or set kernels = ["file.py"] under [tool.pybounds].'
    where = ", ".join(map(str, paths))
    return f"Nothing to check: {where} has no registered kernel or case file{' that is selected' * filtered}."
