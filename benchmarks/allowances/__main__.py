"""Lowers each count, and spoils each outward rounding, in turn, and names a test that then fails.

python -m benchmarks.allowances [WORD ...]

Each mutant lives in a forked process, so no file changes, and meets only the tests that reach it. It needs
Lean. It exits with 1 if a mutant survives that survivors.py does not explain.
"""

import gc
import multiprocessing
import sys
from collections import Counter, defaultdict

import pytest
from _pytest.runner import runtestprotocol

from benchmarks.allowances import counts, roundings
from benchmarks.allowances.survivors import REASONS
from pybounds.proofs.store import load

MEANINGS = "tests/meanings/test_meanings.py::test_each_variable_has_its_meaning"
EXACT = ["tests/test_outward.py", MEANINGS]
"""These compare with exact values."""
ACCEPTED = [
    "tests/proofs/test_counts.py",
    "tests/ops/test_ranges.py",
    "tests/ops/test_primitives.py::test_graph_and_budgets_are_those_last_accepted",
]
"""These compare budgets with those last accepted, to six digits, so they see only a count."""
TELLING = {"count": ("gpu",), "swapped": ("coarse", "float64"), "dropped": ("blurred", "float64")}
"""The settings of the test of meanings that are worth trying for each kind of mutant."""
FIRST_FEW = 3
"""A count is tried on so many of those, since the meanings mention few counts."""


def forked(work):
    """The result of `work`, in a process of its own."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(work()))
    process.start()
    sender.close()
    result = receiver.recv()
    process.join()
    return result


def fails(test):
    return any(report.failed for report in runtestprotocol(test, log=False))


def may_see(test, kind):
    if MEANINGS in test.nodeid:
        return test.callspec.params["setting"].endswith(TELLING[kind])
    return kind == "count" or test.nodeid.startswith(tuple(EXACT))


def forgetting():
    """A function that empties what the package remembers of its formulas."""
    caches = [
        each
        for each in gc.get_objects()
        if type(each).__name__ == "_lru_cache_wrapper" and each.__module__.startswith("pybounds.")
    ]

    def forget():
        for clear in (load()._rules.clear, load()._counters.clear, *(each.cache_clear for each in caches)):
            clear()

    return forget


class Mutating:
    """A plugin that takes over pytest's loop, so that the tests are collected once for all the mutants."""

    def __init__(self, mutants):
        self.mutants, self.killers = mutants, {}

    def reaching(self, tests):
        """For each mutant's name, the tests that reach it and may see it. They must all pass."""
        found, met = defaultdict(list), {}
        for family, kind in ((counts, counts.Count), (roundings, roundings.Rounding)):
            family.watch([x for x in self.mutants if isinstance(x, kind)], lambda x: met.update({x.name: x}))
        for test in tests:
            met.clear()
            if any(may_see(test, kind) for kind in {x.kind for x in self.mutants}) and fails(test):
                print(f"{test.nodeid} fails with no mutant.", file=sys.stderr)
                pytest.exit("It would seem to catch every mutant that it reaches.")
            for name, mutant in met.items():
                enough = mutant.kind == "count" and MEANINGS in test.nodeid and len(found[name]) >= FIRST_FEW
                if may_see(test, mutant.kind) and not enough:
                    found[name].append(test)
        return found

    def pytest_runtestloop(self, session):
        reaching, forget = self.reaching(session.items), forgetting()
        for mutant in self.mutants:

            def killer(mutant=mutant):
                mutant.apply()
                if not mutant.place.startswith(("ops/", "graph/", "judge/")):
                    forget()
                return next((test.nodeid for test in reaching[mutant.name] if fails(test)), None)

            self.killers[mutant.name] = found = forked(killer)
            survival = f"Survives. {reason(mutant) or 'NO REASON IS GIVEN'}"
            unreached = "" if reaching[mutant.name] else " No test reaches it."
            print(f"| {mutant.name} | {found or survival + unreached} |", flush=True)
        return True


def reason(mutant):
    return REASONS.get(f"{mutant.place} {mutant.kind}")


def main():
    every = [*counts.mutants(), *roundings.mutants()]
    run = Mutating([each for each in every if not sys.argv[1:] or any(w in each.name for w in sys.argv[1:])])
    print("| Mutant | A test that fails |\n|---|---|")
    options = ["-p", "no:cacheprovider", "-p", "no:terminal", "--capture=no"]
    if pytest.main([*options, *EXACT, *ACCEPTED], [run]) or len(run.killers) < len(run.mutants):
        return "The tests did not all pass. Try them with pytest alone."
    survivors = [each for each in run.mutants if not run.killers[each.name]]
    made, lived = (Counter(each.kind for each in mutants) for mutants in (run.mutants, survivors))
    print("\n| Kind | Mutants | Caught |\n|---|---|---|")
    for kind, number in made.items():
        print(f"| {kind} | {number} | {number - lived[kind]} |")
    return int(not all(map(reason, survivors)))


if __name__ == "__main__":
    sys.exit(main())
