"""`pybounds explain`: a theorem, a model or a formula in words and symbols."""

import json
import textwrap
from pathlib import Path
from typing import Any

import click

from pybounds.judge.text import WIDTH
from pybounds.proofs.catalogue import short, summary
from pybounds.proofs.store import Proofs, load


@click.command()
@click.argument("name", required=False)
@click.option("--latex", is_flag=True, help="Write formulas as LaTeX.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with each formula also as data.")
@click.option(
    "--definitions", is_flag=True, help="For a theorem too, show every definition that it rests on."
)
@click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A project of your own theorems, in place of the library.",
)
def explain(name: str | None, latex: bool, as_json: bool, definitions: bool, root: Path | None) -> None:
    """Show a theorem's statement, assumptions and formula.

    NAME is a theorem (dot_any_order), a model (Rounds), a formula (gamma), a definition (Summation.Tree), an
    error model's id (EM-DOT), or K1a or K1b. With no NAME, list the theorems.
    """
    proofs = load(root)
    if name is None and not as_json:
        click.echo(_index(proofs))
        return
    from pybounds.proofs import explain as lookup  # It imports SymPy, which is slow to load.

    names = sorted(proofs.theorems) if name is None else lookup.find(proofs, name)
    entries = [lookup.describe(proofs, found, latex=latex) for found in names]
    if as_json:
        click.echo(json.dumps({"schema": 1, "results": entries}, indent=2))
    else:
        click.echo("\n\n\n".join(_text(proofs, entry, definitions) for entry in entries))


def _index(proofs: Proofs) -> str:
    width = max(map(len, map(short, proofs.theorems)), default=0)
    rows = sorted(
        (t["error_model"], t["kind"], short(name), summary(t)) for name, t in proofs.theorems.items()
    )
    return "\n".join(
        f"{error_model:8}{kind:5}{name:{width}}  {textwrap.shorten(doc, 80, placeholder=' …')}"
        for error_model, kind, name, doc in rows
    )


def _text(proofs: Proofs, entry: dict[str, Any], definitions: bool) -> str:
    written = entry.get("symbolic", {})
    variables = entry.get("variables", [])
    rests_on = entry.get("rests_on", {})
    width = max((len(variable["name"]) for variable in variables), default=0)
    sections = {
        "Statement": [entry.get("statement")],
        "Definition": [entry.get("written") or entry.get("definition")],
        "Bound": [written.get("bound")],
        "Side conditions": written.get("conditions", []),
        "Formulas": written.get("where", []),
        "Variables": [f"{v['name']:{width}}  {v['type']:5}  {v['meaning']}".rstrip() for v in variables]
        + entry.get("definitions", []),
        "Models": [f"{short(model)}: {summary(proofs.models[model])}" for model in entry.get("models", [])],
        "Rests on": ["\n\n".join(rests_on.values())]
        if definitions or "statement" not in entry
        else [", ".join(map(short, rests_on)) + ". --definitions shows them." * bool(rests_on)],
        "Assumes": entry.get("assumes", []),
        "Witnesses": entry.get("witnesses", []),
        "Axioms": [", ".join(entry.get("axioms", []))],
    }
    facts = ", ".join(entry[key] for key in ("kind", "error_model", "source") if key in entry)
    doc = (_wrapped(" ".join(paragraph.split())) for paragraph in entry["doc"].split("\n\n"))
    parts = [f"{click.style(entry['name'], bold=True)}\n({facts})\n" + "\n\n".join(doc)]
    parts += [
        f"{title}\n" + "\n".join(_wrapped(f"  {line}", hang=4) for line in "\n".join(lines).splitlines())
        for title, lines in sections.items()
        if any(lines)
    ]
    return "\n\n".join(part.rstrip() for part in parts)


def _wrapped(line: str, hang: int = 0) -> str:
    indent = " " * (len(line) - len(line.lstrip()) + hang)
    return textwrap.fill(
        line, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
