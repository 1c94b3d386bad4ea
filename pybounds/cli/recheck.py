"""`pybounds recheck`."""

import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from pybounds.arithmetic.declared import Arithmetic
from pybounds.authoring import recheck as lean
from pybounds.cli import results
from pybounds.cli.options import arithmetic_options
from pybounds.errors import Refusal, UsageError
from pybounds.judge.cases import SUFFIX, read_case
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict

_CASES_AT_ONCE = 64
"""Starting Lean takes a second, and each case's tensors wait in a temporary folder meanwhile."""


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="CASE...")
@click.option(
    "--terms",
    type=click.IntRange(min=1),
    default=lean.TERMS,
    show_default=True,
    help="Sample a case's elements until they hold about so many terms.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Draw the sample from this seed.")
@click.option(
    "--min-certified",
    type=click.FloatRange(0, 1),
    default=0.5,
    metavar="SHARE",
    help="The share of the sample that a pass must certify.",
)
@results.output_options
@arithmetic_options
def recheck(
    paths: tuple[Path, ...],
    terms: int,
    seed: int,
    min_certified: float,
    output: results.Output,
    arithmetic: Arithmetic,
) -> None:
    """Judge case files again, with a checker that is written and proved in Lean. This needs Lean.

    It takes products, sums and convolutions, in files or folders. Of a large case it judges a sample, and
    every element that `check` finds outside. The exit status is that of `check`.
    """
    problems: list[str] = []
    reports: list[Report] = []
    with results.problem_as_json(output):
        files = list(_files(paths, problems))
        for start in range(0, len(files), _CASES_AT_ONCE):
            chosen = dict(
                _selections(files[start : start + _CASES_AT_ONCE], arithmetic, terms, seed, problems)
            )
            found = iter(lean.find([each for each in chosen.values() if isinstance(each, lean.Selection)]))
            for path, each in chosen.items():
                reports.append(
                    each if isinstance(each, Report) else lean.report(each, next(found), min_certified)
                )
                reports[-1].name = str(path)
    if not reports and not problems:
        problems.append("Nothing to recheck. Give case files, or folders of them.")
    results.publish(reports, problems, output)
    if counts := [report.details["recheck"] for report in reports if "recheck" in report.details]:
        judged, elements = (sum(each[key] for each in counts) for key in ("judged", "elements"))
        click.echo(f"Lean judged {judged:,} of {elements:,} elements.", err=output.as_json)
    sys.exit(results.exit_status(reports, problems))


def _files(paths: Sequence[Path], problems: list[str]) -> Iterator[Path]:
    for path in dict.fromkeys(paths):
        if path.exists():
            yield from sorted(path.rglob(f"*{SUFFIX}")) if path.is_dir() else [path]
        else:
            problems.append(f"{path} does not exist.")


def _selections(
    files: Sequence[Path], arithmetic: Arithmetic, terms: int, seed: int, problems: list[str]
) -> Iterator[tuple[Path, lean.Selection | Report]]:
    for path in files:
        try:
            yield path, lean.select(read_case(path), arithmetic, terms=terms, seed=seed)
        except Refusal as refusal:
            yield path, Report(verdict=Verdict.REFUSED, message=str(refusal), worst_ratio=math.inf)
        except UsageError as error:
            problems.append(str(error) if str(path) in str(error) else f"{path}: {error}")
