"""Writes docs/reference.md from the signatures and docstrings of the public names: python -m ci.reference"""

import ast
import dataclasses
import enum
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pybounds as pb

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"

_OPENING = """# Reference

Every public name on `pybounds`. `python -m ci.reference` writes this page from the source."""


def _signature(name: str, function: Any) -> str:
    parameters = [
        each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()
    ]
    return f"{name}{inspect.Signature([each for each in parameters if each.name != 'self'])}"


def _attribute_docs(kind: type) -> dict[str, str]:
    """The string that follows each assignment in a class's body."""
    body = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body  # type: ignore[attr-defined]
    return {
        ast.unparse(
            first.target if isinstance(first, ast.AnnAssign) else first.targets[0]
        ): second.value.value
        for first, second in itertools.pairwise(body)
        if isinstance(first, ast.Assign | ast.AnnAssign)
        and isinstance(second, ast.Expr)
        and isinstance(second.value, ast.Constant)
    }


def _members(owner: Any) -> Iterator[tuple[str, str | None]]:
    if inspect.isclass(owner):
        names = [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
        names += list(owner.__members__) if issubclass(owner, enum.Enum) else []
        docs = _attribute_docs(owner)
        yield from ((name, docs.get(name)) for name in names if name[0] != "_")
    module = owner.__name__ if inspect.ismodule(owner) else owner.__module__
    for name, member in vars(owner).items():
        if name[0] == "_":
            continue
        if inspect.isfunction(member) and member.__module__ == module and member.__name__ == name:
            yield _signature(name, member), inspect.getdoc(member)
        elif isinstance(member, property) or hasattr(member, "attrname"):
            yield name, inspect.getdoc(member)


def _entry(name: str, value: Any) -> str:
    parts = [f"### {name}"]
    if inspect.isfunction(value):
        parts.append(f"```python\n{_signature(name, value)}\n```")
    parts.append(inspect.getdoc(value) or "")
    if not inspect.isfunction(value) and (members := list(_members(value))):
        lines = (f"- `{member}`" + (f": {' '.join(doc.split())}" if doc else "") for member, doc in members)
        parts.append("\n".join(lines))
    return "\n\n".join(filter(None, parts))


def page() -> str:
    sections: dict[str, list[str]] = {"Checking": [], "Ops": [], "Types": []}
    for name in sorted(pb.__all__, key=str.lower):
        value = getattr(pb, name)
        is_op = getattr(value, "__module__", "").startswith("pybounds.ops.")
        sections["Types" if inspect.isclass(value) else "Ops" if is_op else "Checking"].append(
            _entry(name, value)
        )
    return (
        "\n\n".join([_OPENING, *(f"## {title}\n\n" + "\n\n".join(x) for title, x in sections.items())]) + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
