"""How often the first hint is right, and what `infer` finds: `python -m benchmarks.diagnosis`.

It runs each kernel of the fault benchmark once, at its subject's small size, with the formats in turn.
"""

import itertools
import re
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import click

from benchmarks.causes import is_arithmetic, is_indexing, true_cause
from benchmarks.faults.harness import Cell, quick_cells, subjects
from pybounds.diagnose.relaxations import SEARCHED
from pybounds.probes.infer import infer_for
from pybounds.probes.probe import run

_DECLARATION = re.compile(rf"\b({'|'.join([*SEARCHED, 'layout'])})=")


@dataclass(frozen=True)
class Diagnosis:
    first: str
    """The first hint with its kind or, for a fault of memory or state, the report's message."""
    right: bool
    hides: bool
    """A declaration is offered for a fault of indexing or memory."""


def diagnose(cell: Cell) -> Diagnosis:
    report = run(
        cell.kernel(),
        replace(cell.setup(), shrink=False, repeat_seconds=0),
        name=cell.variant.name,
        save=False,
    )
    causes = report.details.get("causes")
    first = f"{causes[0]}: {report.hints[0]}" if causes else report.message
    wanted = true_cause(cell)
    offered = any(_DECLARATION.search(hint) for hint in report.hints)
    return Diagnosis(first, bool(wanted and re.search(wanted, first)), offered and is_indexing(cell))


def inferred(cell: Cell) -> tuple[bool, str]:
    """Whether `infer` finds what a correct kernel declares or needs less, and nothing for a wrong one."""
    setup = replace(cell.setup(), repeat_seconds=0)
    found = infer_for(cell.kernel(), setup, cell.variant.name).keywords
    if cell.faulty:
        return found is None or not is_indexing(cell), str(found)
    declared = setup.arithmetic.to_dict()
    if found is None:
        return False, "None"
    pairs = [*found.items(), *(pair for own in found.get("steps", {}).values() for pair in own.items())]
    return all(declared.get(key) == value for key, value in pairs if key != "steps"), str(found)


@click.command()
@click.argument("names", nargs=-1)
@click.option("--infer", "inferring", is_flag=True, help="Run infer, in place of the hints.")
@click.option("--match", default="", help="Only the kernels whose names fit this pattern.")
@click.option("--every", default=1, help="Run only every so many kernels.")
@click.option("--first", default=0, help="The one to start that count from.")
@click.option("-v", "--verbose", is_flag=True, help="Show the right answers too.")
def main(names: tuple[str, ...], inferring: bool, match: str, every: int, first: int, verbose: bool) -> None:
    counts: Counter[str] = Counter()
    slowest, turns = 0.0, itertools.count(-first)
    for subject in (each for each in subjects() if not names or each.name in names):
        cells = [cell for cell in quick_cells(subject) if re.search(match, cell.variant.name)]
        cells = [cell for cell in cells if (inferring or cell.faulty) and next(turns) % every == 0]
        one_probe = _seconds(partial(_probe, next(quick_cells(subject)))) if inferring and cells else 0.0
        for cell in cells:
            if inferring:
                start, (right, said) = time.process_time(), inferred(cell)
                slowest = max(slowest, cost := (time.process_time() - start) / one_probe)
                kind = _kind(cell)
                right, said = right and cost <= 10, f"{said}, in {cost:.1f} probes"
                counts[f"{kind}, with a declaration"] += "{" in said
            else:
                found = diagnose(cell)
                kind, right, said = "faults", found.right and not found.hides, found.first
                counts["hidden by a declaration"] += found.hides
            counts.update([kind, *[f"{kind}, answered rightly"] * right])
            if verbose or not right:
                click.echo(
                    f"{'right' if right else 'WRONG'}  {subject.name}: {cell.variant.name}, "
                    f"{cell.dtype}: {said}"
                )
    click.echo("".join(f"\n{count:4}  {name}" for name, count in sorted(counts.items())))
    if inferring:
        click.echo(f"The slowest took {slowest:.1f} times the CPU time of probing a correct kernel.")


def _kind(cell: Cell) -> str:
    if not cell.faulty:
        return "correct kernels"
    return "faults of " + (
        "arithmetic" if is_arithmetic(cell) else "indexing" if is_indexing(cell) else "formula or range"
    )


def _probe(cell: Cell, explain: bool = False):
    setup = replace(cell.setup(), shrink=False, repeat_seconds=0)
    return run(cell.kernel(), setup, name=cell.variant.name, save=False, explain=explain)


def _seconds(work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


if __name__ == "__main__":
    main()
