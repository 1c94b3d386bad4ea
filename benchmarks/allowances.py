"""Lowers each count, and removes each outward rounding, in turn, and names a test that then fails.

python -m benchmarks.allowances [WORD ...]

Each mutant lives in a forked process, so no file changes. It exits with 1 if a mutant survives.
"""

import ast
import contextlib
import inspect
import io
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import pytest
import torch  # noqa: F401  Imported once, for every fork.

from pybounds.arithmetic import outward
from pybounds.proofs.store import load

FROZEN = "tests/ops/test_primitives.py::test_graph_and_budgets_are_those_last_accepted[{}]"
COUNTED = "tests/proofs/test_counts.py"

# `productSteps` is left out: it moves a budget by less than float64 can show.
COUNTS = {
    "complementRoundings": FROZEN.format("cross_entropy"),
    "scalingRoundings": FROZEN.format("cross_entropy"),
    "correctionPasses": FROZEN.format("attention"),
    "lagOf": FROZEN.format("attention"),
    "boostOf": FROZEN.format("attention"),
    "mergeSway": COUNTED,
    "incrementCount": FROZEN.format("layer_norm"),
    "rescalingsAtDepth": COUNTED,
    "leastDivisor": "tests/ops/test_ranges.py",
    "lagBinades": FROZEN.format("attention"),
    "mostRevisits": FROZEN.format("softmax"),
    "revisitsOfRow": FROZEN.format("softmax"),
    "additionsOfRow": FROZEN.format("softmax"),
    "rescalingsOfRow": FROZEN.format("softmax"),
    **dict.fromkeys(["mostBlocks", "vanishedBelow", "vanishingGap", "decayChunk"], COUNTED),
    **dict.fromkeys(["stepsOfSum", "roundingsOfSum", "cutsOfSum", "promotionsOfSum"], COUNTED),
    **dict.fromkeys(["heldTo", "termsAtDepth", "unitPrecision", "unitCut"], COUNTED),
    **dict.fromkeys(["passesOfMonomial", "withChunks", "withChangeOfBase"], COUNTED),
}


@dataclass(frozen=True)
class Mutant:
    name: str
    apply: Callable[[], None]
    tests: str


def lower_formula(name):
    entry = load().formulas[f"PyBounds.{name}"]
    entry["body"] = ["monus", entry["body"], ["num", "1"]]


def without_step(node):
    """What is left of an expression without its outward step, or None if it is not one."""
    match node:
        case ast.Name("_ABOVE_ONE" | "_BELOW_ONE", ast.Load()):
            return ast.Constant(1.0)
        case ast.Name("_LEAST", ast.Load()):
            return ast.Constant(0.0)
        case ast.Call(ast.Name("_down" | "_next"), [inner, *_]):
            return inner
    return None


def remove_step(place):
    class Remover(ast.NodeTransformer):
        def visit(self, node):
            left = without_step(node)
            return left if left and (node.lineno, node.col_offset) == place else self.generic_visit(node)

    tree = ast.fix_missing_locations(Remover().visit(ast.parse(inspect.getsource(outward))))
    exec(compile(tree, outward.__file__, "exec"), vars(outward))


def mutants() -> Iterator[Mutant]:
    for name, tests in COUNTS.items():
        yield Mutant(f"{name} less 1", partial(lower_formula, name), tests)
    steps = [node for node in ast.walk(ast.parse(inspect.getsource(outward))) if without_step(node)]
    for line, column, text in sorted((node.lineno, node.col_offset, ast.unparse(node)) for node in steps):
        name = f"outward.py:{line}:{column} without {text.split('(')[0]}"
        yield Mutant(name, partial(remove_step, (line, column)), "tests/test_outward.py")


class FirstFailure:
    name = None

    def pytest_runtest_logreport(self, report):
        if report.failed and report.when == "call":
            self.name = report.nodeid


def failing_test(mutant):
    mutant.apply()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = pytest.main(
            ["-x", "--tb=no", "-p", "no:cacheprovider", mutant.tests], [first := FirstFailure()]
        )
    if status and not first.name:
        raise RuntimeError(f"{mutant.tests} did not run:\n{output.getvalue()}")
    return first.name


def main():
    chosen = [each for each in mutants() if not sys.argv[1:] or any(w in each.name for w in sys.argv[1:])]
    survivors = 0
    print("| Mutant | A test that fails |\n|---|---|")
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for mutant, test in zip(chosen, pool.imap(failing_test, chosen), strict=True):
            survivors += test is None
            print(f"| {mutant.name} | {test or 'NONE'} |", flush=True)
    return int(survivors > 0)


if __name__ == "__main__":
    sys.exit(main())
