"""The page that lists every exported theorem, model and assumption."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

PATH = "docs/theorems.md"

_OPENING = """\
# Theorems

`pybounds export` writes this page. `pybounds explain NAME` shows an entry's statement, variables and
formula. Names are in the namespace `PyBounds`. A *rule* has a bound or side conditions that the checker
evaluates; a *fact* is a statement only. [proofs.md](proofs.md) describes the chain of trust."""


def short(name: str) -> str:
    """A Lean name without the project's namespace."""
    return name.removeprefix("PyBounds.")


def source_of(module: str) -> str:
    """The file of a Lean module, relative to the checkout."""
    return f"lean/{module.replace('.', '/')}.lean"


def summary(entry: Mapping[str, Any]) -> str:
    """The first paragraph of a docstring, on one line."""
    return " ".join(entry["doc"].split("\n\n")[0].split())


def page(error_models: Mapping[str, Mapping[str, Any]], models: Mapping[str, Any]) -> str:
    """The page, from the theorems of each error model and the relations that they assume."""
    sections = [_OPENING]
    relying: dict[str, list[str]] = defaultdict(list)
    for error_model, theorems in sorted(error_models.items()):
        rows = []
        for name, theorem in sorted(theorems.items(), key=lambda item: (item[1]["kind"] != "rule", item[0])):
            rows.append((_link(name, theorem), theorem["kind"], summary(theorem)))
            for assumption in theorem["assumes"]:
                relying[assumption].append(name)
        sections += [f"## {error_model}", _table(("Theorem", "Kind", "What it says"), rows)]
    sections += [
        "## Models",
        "Each says what a kernel may compute. A witness proves that something concrete meets it.",
        _table(
            ("Model", "What it allows", "Witnesses"),
            (
                (_link(name, model), summary(model), _names(model["witnesses"]))
                for name, model in sorted(models.items())
            ),
        ),
        "## Assumptions",
        "What each theorem takes on trust about the world outside Lean. "
        "[proofs.md](proofs.md#what-stays-assumed) has the whole list.",
        _table(
            ("Assumption", "Theorems"), ((text, _names(names)) for text, names in sorted(relying.items()))
        ),
    ]
    return "\n\n".join(sections) + "\n"


def _link(name: str, entry: Mapping[str, Any]) -> str:
    return f"[`{short(name)}`](../{source_of(entry['module'])})"


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{short(name)}`" for name in names)


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    def line(cells: tuple[str, ...]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])
