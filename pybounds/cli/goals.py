"""`pybounds goals`: a theorem's hypotheses and goal, and what tactics make of them."""

import itertools
import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from pybounds.authoring import dojo
from pybounds.authoring.lean import Project
from pybounds.cli import EXIT_FAILED
from pybounds.cli.export import project_option


@click.command()
@click.argument("theorem")
@click.argument("tactics", nargs=-1)
@project_option
@click.option(
    "-i", "--interactive", is_flag=True, help="Then read tactics, one a line. `undo` takes one back."
)
@click.option(
    "--timeout",
    type=click.FloatRange(1, 86400),
    default=120,
    show_default=True,
    help="Seconds for each tactic.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every step as JSON, at the end.")
def goals(
    theorem: str, tactics: tuple[str, ...], project: Project, interactive: bool, timeout: float, as_json: bool
) -> None:
    """Show a theorem's hypotheses and goal, and step through TACTICS.

    This needs Lean and the extra `dojo`. It exits with 1 if a tactic fails, unless it is interactive.
    Finishing a proof here proves nothing to the checker: only `pybounds export` does.
    """
    steps: list[dict[str, Any]] = []

    def record(tactic: str | None, state: dojo.State, error: str | None = None) -> None:
        steps.append({"tactic": tactic, "goals": state.goals, "error": error})
        if not as_json:
            click.echo(_text(steps[-1]) + "\n")

    with dojo.session(project, theorem, timeout=timeout) as session:
        states = [session.start]
        record(None, session.start)
        for tactic in itertools.chain(tactics, _typed() if interactive else ()):
            try:
                if tactic == "undo":
                    states = states[:-1] or states
                else:
                    states.append(session.run(states[-1], tactic))
                record(tactic, states[-1])
            except dojo.TacticFailed as failure:
                record(tactic, states[-1], str(failure))
                if not interactive:
                    break
    if as_json:
        result = {"name": theorem, "finished": not states[-1].goals, "steps": steps}
        click.echo(json.dumps({"schema": 1, "results": [result]}, indent=2))
    if steps[-1]["error"] is not None and not interactive:
        sys.exit(EXIT_FAILED)


def _typed() -> Iterator[str]:
    return filter(None, map(str.strip, sys.stdin))


def _text(step: dict[str, Any]) -> str:
    heading = "" if step["tactic"] is None else f"> {step['tactic']}\n"
    if step["error"] is not None:
        return f"{heading}error: {step['error']}"
    shown = []
    for goal in step["goals"]:
        runs = itertools.groupby(goal["hypotheses"], key=lambda hypothesis: hypothesis["type"])
        lines = [f"{' '.join(hypothesis['name'] for hypothesis in run)} : {type_}" for type_, run in runs]
        shown.append("\n".join([*lines, f"⊢ {goal['conclusion']}"]))
    return heading + ("\n\n".join(shown) or "No goals.")
