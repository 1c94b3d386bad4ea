"""`pybounds lint` and `pybounds diff`: what can be said of kernels without running them."""

import json
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path

import click

from pybounds.cli import EXIT_FAILED, EXIT_REFUSED, EXIT_UNCHECKED, EXIT_USAGE, results
from pybounds.errors import UsageError
from pybounds.judge.text import WIDTH
from pybounds.judge.verdict import Verdict
from pybounds.registry.discovery import list_files
from pybounds.registry.fixing import fix_citations
from pybounds.registry.lint import Problem
from pybounds.registry.lint import lint as find_problems
from pybounds.registry.loading import Library, load
from pybounds.registry.project import find_project
from pybounds.registry.runs import compare_runs, is_worse, read_run

_PATH = click.Path(path_type=Path)
_STATUS = dict.fromkeys(("stale", "theorem", "no_bound"), EXIT_REFUSED) | {"not_run": EXIT_UNCHECKED}


@click.command()
@click.argument("paths", nargs=-1, type=_PATH, metavar="[PATH]...")
@click.option("--require-bit-stable-cpu", is_flag=True, help="Fail on an op with no bit-stable CPU kernel.")
@click.option("--fix", is_flag=True, help="Write the theorems to cite into each registration.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def lint(paths: tuple[Path, ...], require_bit_stable_cpu: bool, fix: bool, as_json: bool) -> None:
    """Check registrations and the proofs' freshness. No kernel is run."""
    project = find_project(Path.cwd())
    listing = list_files(paths, project)
    with results.output_to_stderr():
        loaded = load(Library(tuple(listing.python), project.root))
        entries = list(loaded.entries.values())
        fixed = [entry.name for entry in fix_citations(entries)] if fix else []
        stable = require_bit_stable_cpu or project.require_bit_stable_cpu
        findings = find_problems(entries, require_bit_stable_cpu=stable)
    for report in loaded.contents.unloaded:
        rule = "not_run" if report.verdict == Verdict.NOT_RUN else "theorem"
        findings.append(Problem(report.name, rule, report.message))
    notices = [*listing.notices(), *listing.account_for(loaded.contents.empty)]
    notices += [f"Wrote the theorems of {', '.join(sorted(fixed))}"] * bool(fixed)
    problems = listing.problems + loaded.contents.problems
    if not (entries or findings or problems):
        problems.append("Nothing to lint. Give a Python file that registers kernels, or set [tool.pybounds].")
    if as_json:
        data = {"findings": list(map(asdict, findings)), "problems": problems, "notices": notices}
        click.echo(json.dumps({"schema": results.SCHEMA, **data}, indent=1))
    else:
        for finding in findings:
            line = f"{finding.kernel}: {finding.rule}: {finding.message}"
            results.echo(textwrap.fill(line, WIDTH, subsequent_indent="  "))
        click.echo(f"{len(entries)} kernels, {len(findings)} findings")
    results.print_remarks(notices, problems)
    statuses = [_STATUS.get(finding.rule, EXIT_FAILED) for finding in findings]
    sys.exit(min(statuses + [EXIT_USAGE] * bool(problems), default=0))


@click.command()
@click.argument("old", type=_PATH)
@click.argument("new", type=_PATH)
@click.option("--json", "as_json", is_flag=True, help="Print the comparison as JSON.")
def diff(old: Path, new: Path, as_json: bool) -> None:
    """Compare two runs: folders of receipts, or reports from `check --json`.

    The exit status is 1 if a check was weakened in any way, two kernels share a name, or a kernel is gone
    or has a worse verdict.
    """
    before, after = read_run(old), read_run(new)
    if not before or not after:
        raise UsageError(f"{old if not before else new} holds no result.")
    rows = compare_runs(before, after)
    if as_json:
        click.echo(json.dumps({"schema": results.SCHEMA, "kernels": rows}, indent=1))
    for row in () if as_json else rows:
        results.echo(f"{row['name']}: {' -> '.join(verdict or 'absent' for verdict in row['verdict'])}")
        for figure in ("worst_ratio", "normalised_error", "max_absolute_error"):
            if all(isinstance(value, int | float) for value in row[figure]):
                click.echo(f"  {figure.replace('_', ' '):<19}{row[figure][0]:.3g} -> {row[figure][1]:.3g}")
        for label, key in (("LOOSENED", "loosened"), ("changed", "changed")):
            for change in row[key]:
                results.echo(
                    textwrap.fill(change, WIDTH, initial_indent=f"  {label:<19}", subsequent_indent=" " * 21)
                )
    sys.exit(EXIT_FAILED if any(map(is_worse, rows)) else 0)
