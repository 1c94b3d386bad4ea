"""Finds exported theorems, models, formulas and definitions by name, and puts them in words and symbols."""

import difflib
import re
from pathlib import Path
from typing import Any

from pybounds.errors import Refusal
from pybounds.proofs import symbolic
from pybounds.proofs.catalogue import short, source_of
from pybounds.proofs.store import Proofs, default_root

# A theorem belongs to one of these groups when its docstring opens with the group's name.
GROUPS = ("K1a", "K1b")


def find(proofs: Proofs, query: str) -> list[str]:
    """The full names that `query` stands for: a name or its last parts, an error model's id, or a group."""
    theorems = proofs.theorems
    names = list(dict.fromkeys([*theorems, *proofs.models, *proofs.formulas, *proofs.definitions]))
    if re.fullmatch(r"EM-\w+", query, re.IGNORECASE):
        found = [name for name in theorems if theorems[name]["error_model"] == query.upper()]
        if not found:
            known = ", ".join(sorted({theorem["error_model"] for theorem in theorems.values()}))
            raise Refusal(f"The error model {query} has no proof in proofs/. These have: {known}.")
    elif query.capitalize() in GROUPS:
        found = [name for name in theorems if re.match(rf"\W*{query.capitalize()}\b", theorems[name]["doc"])]
    else:
        found = [name for name in names if query in (name, short(name))]
        found = found or [name for name in names if name.endswith(f".{query}")]
    if not found:
        close = difflib.get_close_matches(short(query), [*map(short, names), *GROUPS])
        advice = f"Did you mean {' or '.join(close)}?" if close else "`pybounds explain` lists the theorems."
        raise Refusal(f"There is no proved theorem, model or formula named {query}. {advice}")
    return sorted(found, key=lambda name: (theorems.get(name, {}).get("kind") != "rule", name))


def describe(proofs: Proofs, name: str, *, latex: bool = False) -> dict[str, Any]:
    """The exported entry `name`, with its formulas written out under `symbolic`."""
    if name in proofs.models:
        model = proofs.models[name]
        written = _as_written(proofs, name)
        return {"name": name, "kind": "model", **model, "source": source_of(model["module"]), **written}
    if name not in proofs.theorems and name not in proofs.formulas:
        source = source_of(proofs.definitions[name]["module"])
        return {"name": name, "kind": "definition", "doc": "", "source": source, **_as_written(proofs, name)}

    def equation(called: str) -> str:
        definition = proofs.formulas[called]
        call = ["call", called, *(["var", parameter["name"]] for parameter in definition["parameters"])]
        return f"{symbolic.show(call, latex=latex)} = {symbolic.show(definition['body'], latex=latex)}"

    if name in proofs.formulas:
        entry = proofs.formulas[name]
        where = [name, *symbolic.called([entry["body"]], proofs.formulas)]
        return {"name": name, "kind": "formula", **entry, "symbolic": {"where": list(map(equation, where))}}
    theorem = proofs.theorems[name]
    bounds = [theorem["bound"]] if theorem["bound"] else []
    written = {
        "bound": symbolic.show(bounds[0], latex=latex) if bounds else None,
        "conditions": [symbolic.show(condition, latex=latex) for condition in theorem["conditions"]],
        "where": list(map(equation, symbolic.called(bounds + theorem["conditions"], proofs.formulas))),
    }
    return {"name": name, **theorem, "source": source_of(theorem["module"]), "symbolic": written} | {
        "rests_on": _as_written(proofs, name)["rests_on"]
    }


def _as_written(proofs: Proofs, name: str) -> dict[str, Any]:
    """The source of `name`, and that of every definition which it rests on, the nearest first."""
    order = [name] if name in proofs.definitions else []
    for each in order:
        # A theorem's formulas are written out already.
        used = (
            other
            for other in proofs.definitions[each]["uses"]
            if each != name or name not in proofs.theorems or other not in proofs.formulas
        )
        order += [other for other in used if other in proofs.definitions and other not in order]

    def source(each: str) -> str:
        entry = proofs.definitions[each]
        file, (first, last) = source_of(entry["module"]), entry["lines"]
        # A user's project reads the library's sources where they are installed.
        root = (
            default_root()
            if entry["module"].startswith("PyBounds.") and not (proofs.root / file).exists()
            else proofs.root
        )
        return "\n".join(_lines(root / file)[first - 1 : last])

    return {"written": source(name) if order else "", "rests_on": {each: source(each) for each in order[1:]}}


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8").split("\n")
