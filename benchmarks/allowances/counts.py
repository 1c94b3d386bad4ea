"""Mutants of the exported counts, and of the numerals in the formulas that the models state."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from pybounds.proofs.store import Proofs, load


@dataclass(frozen=True)
class Count:
    formula: str
    name: str
    body: list
    """In place of the formula's own."""
    kind = "count"

    @property
    def place(self) -> str:
        return self.formula.removeprefix("PyBounds.")

    def apply(self) -> None:
        load().formulas[self.formula]["body"] = self.body


def _numerals(formula: list, seen: list, path: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
    """Where each lies. The export repeats what a `let` names, and only its first copy is mutated."""
    if formula[0] == "num" and int(formula[1]):
        yield path
    elif formula not in seen:
        seen.append(formula)
        for index, part in enumerate(formula):
            if isinstance(part, list):
                yield from _numerals(part, seen, (*path, index))


def mutants() -> Iterator[Count]:
    proofs = load()
    for formula, entry in proofs.formulas.items():
        short = formula.removeprefix("PyBounds.")
        if all(parameter["type"] == "count" for parameter in entry["parameters"]):
            yield Count(formula, f"{short} less 1", ["monus", entry["body"], ["num", "1"]])
        elif proofs.definitions[formula]["module"].startswith("PyBounds.Model."):
            for number, path in enumerate(_numerals(entry["body"], []), 1):
                numeral = body = copy.deepcopy(entry["body"])
                for index in path:
                    numeral = numeral[index]
                name = f"{short}, numeral {number}: {numeral[1]} less 1"
                numeral[1] = str(int(numeral[1]) - 1)
                yield Count(formula, name, body)


def _called(formula: object) -> set[str]:
    if not isinstance(formula, list) or not formula:
        return set()
    own = _under(formula[1]) if formula[0] == "call" else set()
    return own.union(*map(_called, formula))


@cache
def _under(name: str) -> set[str]:
    """A rule or a formula, and every formula that it rests on."""
    entry = load().formulas.get(name) or load().theorems[name]
    return {name} | _called([entry.get(part) for part in ("body", "bound", "conditions")])


def _in_full(name: str) -> str:
    return f"PyBounds.{name.removeprefix('PyBounds.')}"


def watch(all_: list[Count], reached: Callable[[Count], None]) -> None:
    """From now on, calls `reached` with each mutant under a rule or a formula that is asked for."""

    @cache
    def under(name):
        return [mutant for mutant in all_ if mutant.formula in _under(_in_full(name))]

    def watched(method):
        def asked(proofs, name, **counts):
            for mutant in under(name):
                reached(mutant)
            return method(proofs, name, **counts)

        return asked

    for name in ("rule", "formula", "count"):
        setattr(Proofs, name, watched(getattr(Proofs, name)))
