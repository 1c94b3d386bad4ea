"""Finds exported theorems, models, formulas and definitions by name, and puts them in words and symbols."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable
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
        file = source_of(proofs.definitions[name]["module"])
        return {"name": name, "kind": "definition", "doc": "", "source": file, **_as_written(proofs, name)}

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
    """The source of `name`, and that of every definition which it rests on."""
    if name not in proofs.definitions:
        return {"written": "", "rests_on": {}}
    used = proofs.definitions[name]["uses"]
    if name in proofs.theorems:
        # A theorem's formulas are shown apart, and its models are what a reader starts from.
        models = proofs.theorems[name]["models"]
        used = [*models, *(other for other in used if other not in proofs.formulas)]
    rests_on = [other for other in _reached(proofs, used) if other != name]
    return {"written": source(proofs, name), "rests_on": {other: source(proofs, other) for other in rests_on}}


def formulas_of(proofs: Proofs, theorem: str) -> list[str]:
    """The formulas that a theorem's statement calls, directly or not."""
    used = proofs.definitions[theorem]["uses"]
    return [name for name in _reached(proofs, used) if name in proofs.formulas]


def _reached(proofs: Proofs, names: list[str]) -> list[str]:
    """`names` and all that they use, the nearest first."""
    order = [name for name in dict.fromkeys(names) if name in proofs.definitions]
    for name in order:
        uses = proofs.definitions[name]["uses"]
        order += [other for other in uses if other in proofs.definitions and other not in order]
    return order


def source(proofs: Proofs, name: str) -> str:
    """A declaration as it is written, with its docstring."""
    entry = proofs.definitions[name]
    file, (first, last) = source_of(entry["module"]), entry["lines"]
    # A user's project reads the library's sources where they are installed.
    installed = entry["module"].startswith("PyBounds.") and not (proofs.root / file).exists()
    path = (default_root() if installed else proofs.root) / file
    return "\n".join(path.read_text("utf-8").split("\n")[first - 1 : last])


def by_file(proofs: Proofs, names: Iterable[str]) -> str:
    """The sources of `names`, under the name of each file and in its order."""
    files: dict[str, list[str]] = defaultdict(list)
    for name in names:
        files[source_of(proofs.definitions[name]["module"])].append(name)
    parts = []
    for file, found in files.items():
        found.sort(key=lambda name: proofs.definitions[name]["lines"])
        parts.append("\n".join([f"-- {file}", *(source(proofs, name) for name in found)]))
    return "\n\n".join(parts)
