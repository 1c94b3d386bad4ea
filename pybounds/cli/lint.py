"""`pybounds lint` and `pybounds diff`: what can be said of kernels without running them."""

import json
import sys
import textwrap
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from pybounds.cli import EXIT_FAILED, EXIT_REFUSED, EXIT_UNCHECKED, EXIT_USAGE, results
from pybounds.errors import UsageError
from pybounds.judge.text import WIDTH
from pybounds.judge.verdict import Verdict
from pybounds.registry import jobs
from pybounds.registry.declaration import changes, loosened
from pybounds.registry.lint import Problem
from pybounds.registry.lint import lint as find_problems
from pybounds.registry.project import find_project
from pybounds.registry.receipts import read_run

_PATH = click.Path(path_type=Path)
_STATUS = dict.fromkeys(("stale", "theorem", "no_bound"), EXIT_REFUSED) | {"not_run": EXIT_UNCHECKED}


@click.command()
@click.argument("paths", nargs=-1, type=_PATH, metavar="[PATH]...")
@click.option("--require-bit-stable-cpu", is_flag=True, help="Fail on an op with no bit-stable CPU kernel.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def lint(paths: tuple[Path, ...], require_bit_stable_cpu: bool, as_json: bool) -> None:
    """Check registrations and the proofs' freshness. No kernel is run."""
    project = find_project(Path.cwd())
    with results.output_to_stderr():
        found = jobs.find(paths or project.kernels)
        stable = require_bit_stable_cpu or project.require_bit_stable_cpu
        findings = find_problems(found.kernels, require_bit_stable_cpu=stable)
    for report in found.unloaded:
        findings.append(
            Problem(
                report.name, "not_run" if report.verdict == Verdict.NOT_RUN else "theorem", report.message
            )
        )
    if not (found.kernels or findings or found.problems):
        found.problems.append(
            "Nothing to lint. Give a Python file that registers kernels, or set [tool.pybounds]."
        )
    if as_json:
        data = {"schema": results.SCHEMA, "findings": list(map(asdict, findings)), "problems": found.problems}
        click.echo(json.dumps(data, indent=1))
    else:
        for finding in findings:
            click.echo(
                textwrap.fill(
                    f"{finding.kernel}: {finding.rule}: {finding.message}", WIDTH, subsequent_indent="  "
                )
            )
        click.echo(f"{len(found.kernels)} kernels, {len(findings)} findings")
    for problem in found.problems:
        click.echo(f"Error: {problem}", err=True)
    statuses = [_STATUS.get(finding.rule, EXIT_FAILED) for finding in findings]
    sys.exit(min(statuses + [EXIT_USAGE] * bool(found.problems), default=0))


@click.command()
@click.argument("old", type=_PATH)
@click.argument("new", type=_PATH)
@click.option("--json", "as_json", is_flag=True, help="Print the comparison as JSON.")
def diff(old: Path, new: Path, as_json: bool) -> None:
    """Compare two runs: folders of receipts, or reports from `check --json`.

    The exit status is 1 if a declaration was loosened, or a kernel that passed no longer does.
    """
    before, after = read_run(old), read_run(new)
    if not before or not after:
        raise UsageError(f"{old if not before else new} holds no result.")
    rows = [_compared(name, before.get(name), after.get(name)) for name in dict.fromkeys([*before, *after])]
    if as_json:
        click.echo(json.dumps({"schema": results.SCHEMA, "kernels": rows}, indent=1))
    for row in () if as_json else rows:
        click.echo(f"{row['name']}: {' -> '.join(verdict or 'absent' for verdict in row['verdict'])}")
        for figure in ("worst_ratio", "normalised_error", "max_absolute_error"):
            if all(isinstance(value, int | float) for value in row[figure]):
                click.echo(f"  {figure.replace('_', ' '):<19}{row[figure][0]:.3g} -> {row[figure][1]:.3g}")
        for label, key in (("LOOSENED", "loosened"), ("changed", "changed")):
            for change in row[key]:
                click.echo(
                    textwrap.fill(change, WIDTH, initial_indent=f"  {label:<19}", subsequent_indent=" " * 21)
                )
    worse = any(row["loosened"] or row["verdict"][0] == "pass" != row["verdict"][1] for row in rows)
    sys.exit(EXIT_FAILED if worse else 0)


def _compared(name: str, old: Mapping[str, Any] | None, new: Mapping[str, Any] | None) -> dict[str, Any]:
    runs = [old or {}, new or {}]
    errors = [run.get("errors") or {} for run in runs]
    declared = [run["declaration"] for run in runs if "declaration" in run]
    looser = loosened(*declared) if len(declared) == 2 else []
    changed = changes(*declared) if len(declared) == 2 else ()
    return {
        "name": name,
        "verdict": [run.get("verdict") for run in runs],
        "worst_ratio": [run.get("worst_ratio") for run in runs],
        "normalised_error": [figures.get("normalised") for figures in errors],
        "max_absolute_error": [figures.get("absolute", {}).get("max") for figures in errors],
        "loosened": looser,
        "changed": [
            c for c in changed if not any(f".{item.partition(':')[0]}:" in f".{c}" for item in looser)
        ],
    }
