"""Prints the results of a run, and gives its exit status."""

import functools
import json
import os
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from pybounds.cli import EXIT_FAILED, EXIT_REFUSED, EXIT_UNCHECKED, EXIT_USAGE
from pybounds.cli.page import page
from pybounds.errors import UsageError, printable
from pybounds.files.atomic import write_atomically
from pybounds.judge.report import Report
from pybounds.judge.text import WIDTH, figures
from pybounds.judge.verdict import Verdict
from pybounds.registry.jobs import excused
from pybounds.running.worker_process import exits_loudly, flush_output

SCHEMA = 1

_STATUS = {Verdict.REFUSED: EXIT_REFUSED, Verdict.UNCHECKED: EXIT_UNCHECKED, Verdict.NOT_RUN: EXIT_UNCHECKED}
_COLOURS = {Verdict.PASS: "green", Verdict.UNCHECKED: "yellow", Verdict.NOT_RUN: "yellow"}


@dataclass(frozen=True)
class Output:
    as_json: bool
    html: Path | None
    verbose: bool
    errors: bool


def output_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags for how results are shown, and passes them to `command` as one `output`."""

    @click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
    @click.option(
        "--html", type=click.Path(path_type=Path, dir_okay=False), help="Write a report as one page."
    )
    @click.option("-v", "--verbose", is_flag=True, help="Show passes too, and every theorem and assumption.")
    @click.option("--errors", is_flag=True, help="Show the measured errors in full.")
    @functools.wraps(command)
    def gathered(as_json: bool, html: Path | None, verbose: bool, errors: bool, **options: Any) -> None:
        command(output=Output(as_json, html, verbose, errors), **options)

    return gathered


def publish(
    reports: Sequence[Report],
    problems: Sequence[str],
    output: Output,
    *,
    table: bool = True,
    notices: Sequence[str] = (),
) -> None:
    if output.as_json:
        _print_json(reports, problems, notices)
    elif reports:
        if table:
            _print_table(reports, verbose=output.verbose)
        else:
            echo("\n\n".join(report.describe(verbose=output.verbose) for report in reports))
        for report in reports if output.errors else ():
            _print_errors(report)
    print_remarks(notices, problems)
    if output.html:
        try:
            write_atomically(output.html, page(reports, problems).encode(errors="replace"))
        except OSError as error:
            raise UsageError(f"{output.html} cannot be written: {error}.") from None


def echo(text: str = "", *, err: bool = False, nl: bool = True) -> None:
    """For text that holds users' own, such as names and messages."""
    click.echo(printable(text, lines=True), err=err, nl=nl)


def print_remarks(notices: Sequence[str], problems: Sequence[str]) -> None:
    for notice in notices:
        echo(f"{notice}.", err=True)
    for problem in problems:
        echo(f"Error: {problem}", err=True)


def exit_status(
    reports: Sequence[Report], problems: Sequence[str] = (), *, allow_not_run: bool = False
) -> int:
    """Zero when all pass, and otherwise the lowest status that applies."""
    failing = [
        report for report in reports if not report and not excused(report, allow_not_run=allow_not_run)
    ]
    statuses = [_STATUS.get(report.verdict, EXIT_FAILED) for report in failing]
    return min(statuses + [EXIT_USAGE] * bool(problems or not reports), default=0)


def _print_json(reports: Sequence[Report], problems: Sequence[str], notices: Sequence[str] = ()) -> None:
    results = [report.to_dict() for report in reports]
    data = {"schema": SCHEMA, "results": results, "problems": problems, "notices": notices}
    click.echo(json.dumps(data, indent=1, allow_nan=False))


def _print_table(reports: Sequence[Report], *, verbose: bool = False) -> None:
    """One line for each result, then the whole report of each that did not pass."""
    verdicts = max(len("verdict"), *(len(report.verdict) for report in reports))
    names = min(max(len("name"), *(len(printable(report.name)) for report in reports)), WIDTH - verdicts - 26)
    click.echo(f"{'name':<{names}}  {'verdict':<{verdicts}}  worst ratio  certified")
    for report in reports:
        name = printable(report.name)
        name = name if len(name) <= names else "..." + name[3 - names :]
        verdict = click.style(f"{report.verdict:<{verdicts}}", fg=_COLOURS.get(report.verdict, "red"))
        ratio, share = figures(report)
        click.echo(f"{name:<{names}}  {verdict}  {ratio:>11}  {share:>9}")
    for report in reports:
        if verbose or not report or report.warnings or (len(reports) == 1 and report.notes):
            echo(f"\n{report.describe(verbose=verbose)}")
        elif omitted := _omitted(report):
            echo("\n" + textwrap.fill(f"{report.name}: {omitted}", WIDTH, subsequent_indent="  "))
        if verbose:
            echo("".join(f"{line}\n" for line in _promises(report)), nl=False)
    counts = Counter(report.verdict for report in reports)
    click.echo(
        "\n" + ", ".join(f"{counts[verdict]} {verdict}" for verdict in reversed(Verdict) if counts[verdict])
    )


def _omitted(report: Report) -> str:
    """What a pass leaves out, by the registration's own choice."""
    kinds = {
        "skipped_probes": "skipped",
        "declined_probes": "declined",
        "reported_specials": "failed and only reported",
    }
    counts = [
        f"{len(report.details[key])} {words}" for key, words in kinds.items() if report.details.get(key)
    ]
    return f"of its probes, {', '.join(counts)}. -v lists them." if counts else ""


def _promises(report: Report) -> Iterator[str]:
    if declared := report.details.get("declaration"):
        guarantee = declared["guarantee"]
        stable = ", bit-stable" if guarantee.get("bit_stable_on_same_hardware") else ""
        stable += "".join(f", invariant in {name}" for name in guarantee.get("invariant", ()))
        yield from _entry(
            "guarantee",
            f"{guarantee['state']}{stable}. {guarantee.get('reason') or guarantee.get('notes') or ''}",
        )
        if declared["replaces"]:
            role = "the default" if declared["default"] else "opt-in"
            yield from _entry("replaces", f"{declared['replaces']}, as {declared['risk']}; {role}")
    for name, limit in report.details.get("limits", {}).items():
        yield from _entry(name, f"{limit['value']:.4g}, {limit['basis']}")
    for side in {str(side): side for side in report.details.get("guards", ())}.values():
        yield from _entry(
            "guard", f"{side['verdict']} {side['side']}" + (f": {side['message']}" if side["message"] else "")
        )


def _print_errors(report: Report) -> None:
    for measured in filter(None, map(report.details.get, ("errors", "errors_against_replaced"))):
        echo(f"\nMeasured error of {report.name}, against {measured.get('against', 'exact')}")
        echo("\n".join(_error_lines(measured)))
    for part in report.parts:
        _print_errors(part)


def _error_lines(measured: dict[str, Any]) -> Iterator[str]:
    columns = ("max", "mean", "p95", "p99")
    yield " " * 14 + "".join(f"{column:>11}" for column in columns)
    for kind in ("absolute", "relative", "ulp"):
        yield f"  {kind:<12}" + "".join(f"{measured[kind][column]:>11.3g}" for column in columns)
    yield from _entry("normalised", f"{measured['normalised']:.3g}")
    yield from _entry("ratio p99.9", f"{measured['ratio_p99.9']:.3g}")
    counts = (
        f"{measured[f'{kind}_differences']} {kind.replace('_', ' ')}"
        for kind in ("nan", "inf", "signed_zero")
    )
    yield from _entry("differences", ", ".join(counts))
    yield from _entry("bias", measured["bias"]["direction"])
    if worst := measured.get("worst"):
        where = (
            f"{worst['probe']}, shape {list(worst['shape'])}, {_sizes(worst['sizes'])}, seed {worst['seed']}"
        )
        yield from _entry("worst", f"ratio {worst['ratio']:.3g} on {where}")
    for index, point in enumerate(measured.get("trend", ())):
        yield from _entry("" if index else "trend", f"{point['normalised']:.3g} at {_sizes(point['sizes'])}")


def _sizes(sizes: dict[str, int]) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items()) or "the declared sizes"


def _entry(label: str, text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=f"  {label:<12} ", subsequent_indent=" " * 15)


@contextmanager
def problem_as_json(output: Output) -> Iterator[None]:
    """A program that asked for JSON gets it even when the input cannot be read."""
    try:
        yield
    except UsageError as error:
        if output.as_json:
            _print_json([], [str(error)])
        raise


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Keeps what kernels print, from Python or from C, out of the results."""
    saved = None
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        target, source = sys.stdout.fileno(), sys.stderr.fileno()
        saved = os.dup(target)
        os.dup2(source, target)
    try:
        with redirect_stdout(sys.stderr), exits_loudly():
            yield
    finally:
        if saved is not None:
            flush_output()
            os.dup2(saved, target)
            os.close(saved)
