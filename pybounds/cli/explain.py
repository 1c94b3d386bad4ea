"""`pybounds explain`: a theorem, a model or a formula in words and symbols."""

import json
import textwrap
from pathlib import Path
from typing import Any

import click

from pybounds.judge.text import WIDTH
from pybounds.proofs.catalogue import short, summary
from pybounds.proofs.store import Proofs, load

_LONGEST_BOUND = 6
"""In lines. Written out, a longer bound repeats each part that its statement names once."""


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
        texts = (_text(proofs, entry, definitions=definitions, latex=latex) for entry in entries)
        click.echo("\n\n\n".join(texts))


def _index(proofs: Proofs) -> str:
    width = max(map(len, map(short, proofs.theorems)), default=0)
    rows = sorted(
        (t["error_model"], t["kind"], short(name), summary(t)) for name, t in proofs.theorems.items()
    )
    return "\n".join(
        f"{error_model:8}{kind:5}{name:{width}}  {textwrap.shorten(doc, 80, placeholder=' …')}"
        for error_model, kind, name, doc in rows
    )


def _text(proofs: Proofs, entry: dict[str, Any], *, definitions: bool, latex: bool) -> str:
    from pybounds.proofs.explain import by_file, formulas_of

    written, variables = entry.get("symbolic", {}), entry.get("variables", [])
    rests_on = list(entry.get("rests_on", {}))
    width = max((len(variable["name"]) for variable in variables), default=0)

    def sources(names: list[str]) -> list[str]:
        if definitions or "statement" not in entry:
            return _verbatim(by_file(proofs, names))
        return _filled(f"{', '.join(map(short, names))}. --definitions shows them." if names else "")

    symbols = {
        "Bound": _filled(written.get("bound")),
        "Side conditions": _filled(*written.get("conditions", [])),
        "Formulas": _filled(*written.get("where", [])),
    }
    formulas = []
    if not latex and len(symbols["Bound"]) > _LONGEST_BOUND:
        symbols = {"Bound": _filled("As the statement ends. --latex and --json write it out.")}
        formulas = [name for name in formulas_of(proofs, entry["name"]) if name not in rests_on]
    sections = {
        "Statement": _verbatim(entry.get("statement")),
        "Definition": _verbatim(entry.get("written") or entry.get("definition")),
        **symbols,
        "Variables": _filled(
            *(f"{v['name']:{width}}  {v['type']:5}  {v['meaning']}".rstrip() for v in variables),
            *entry.get("definitions", []),
        ),
        "Models": _filled(*(f"{short(m)}: {summary(proofs.models[m])}" for m in entry.get("models", []))),
        "Assumes": _filled(*entry.get("assumes", [])),
        "Witnesses": _filled(*entry.get("witnesses", [])),
        "Axioms": _filled(", ".join(entry.get("axioms", []))),
        "Rests on": sources(rests_on),
        "Formulas of the bound": sources(formulas),
    }
    facts = ", ".join(entry[key] for key in ("kind", "error_model", "source") if key in entry)
    doc = (_wrapped(" ".join(paragraph.split())) for paragraph in entry["doc"].split("\n\n"))
    parts = [f"{click.style(entry['name'], bold=True)}\n({facts})\n" + "\n\n".join(doc)]
    parts += ["\n".join([title, *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join(part.rstrip() for part in parts)


def _verbatim(lean: str | None) -> list[str]:
    """Lean keeps its own line breaks, which show its structure."""
    return [f"  {line}".rstrip() for line in (lean or "").splitlines()]


def _filled(*texts: str | None) -> list[str]:
    return [line for text in texts if text for line in _wrapped(f"  {text}", hang=4).splitlines()]


def _wrapped(line: str, hang: int = 0) -> str:
    indent = " " * (len(line) - len(line.lstrip()) + hang)
    return textwrap.fill(
        line, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
