"""`pybounds infer`."""

import json
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import click

from pybounds.cli import results
from pybounds.cli.options import filter_option, seed_option, worker_options
from pybounds.errors import UsageError
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.probes.infer import Inference
from pybounds.registry.discovery import list_files
from pybounds.registry.inference import infer_registered
from pybounds.registry.jobs import matches
from pybounds.registry.loading import Address, Library
from pybounds.registry.project import find_project
from pybounds.registry.runner import discover
from pybounds.running.workers import Stopped, Workers


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@filter_option
@click.option("--kernel", metavar="NAME", help="Only this kernel.")
@seed_option
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@worker_options
def infer(
    paths: tuple[Path, ...],
    patterns: tuple[str, ...],
    kernel: str | None,
    seed: int | None,
    as_json: bool,
    workers: Workers,
) -> None:
    """Find the strictest arithmetic under which each registered kernel passes every probe.

    It prints keywords to paste into the registration, and changes nothing. With no PATH, it reads the
    files named by `kernels` under [tool.pybounds] in pyproject.toml.

    The exit status is 0 if there is a declaration for every kernel, and otherwise that of `check`.
    """
    problems: list[str] = []
    found: list[Inference] = []
    with results.output_to_stderr(), workers:
        try:
            project = find_project(Path.cwd())
            listing = list_files(paths, project)
            library, contents = discover(Library(tuple(listing.python), project.root, None), workers)
            problems += listing.problems + contents.problems
            chosen = [each for each in contents.kernels if _is_selected(each.name, kernel, patterns)]
            found = [Inference(None, report) for report in contents.unloaded]
            found += _inferred(library, chosen, seed, workers)
        except UsageError as error:
            problems.append(str(error))
    if not found and not problems:
        problems.append("Nothing to infer: no registered kernel is selected. Give a file that registers one.")
    if as_json:
        data = {"schema": results.SCHEMA, "results": [each.to_dict() for each in found], "problems": problems}
        click.echo(json.dumps(data, indent=1, allow_nan=False))
    elif found:
        results.echo("\n\n".join(f"# {each.report.name}\n{each}" for each in found))
    results.print_remarks((), problems)
    sys.exit(results.exit_status([each.report for each in found], problems))


def _is_selected(name: str, kernel: str | None, patterns: Sequence[str]) -> bool:
    return matches(name, patterns) and kernel in (None, name, name.partition("[")[0])


def _inferred(
    library: Library, kernels: Sequence[Address], seed: int | None, workers: Workers
) -> Iterator[Inference]:
    tasks = [partial(infer_registered, library, address, seed) for address in kernels]
    finished = dict(workers.run(tasks, spoils=lambda found: found.report.verdict == Verdict.ERROR))
    for index, address in enumerate(kernels):
        if isinstance(outcome := finished[index], Stopped):
            yield Inference(
                None, Report(verdict=Verdict.ERROR, name=address.name, message=f"it {outcome.how}")
            )
        else:
            yield outcome
