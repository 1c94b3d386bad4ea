"""What each check makes of each mutant of one kernel."""

import hashlib
import json
import random
import warnings
from contextlib import ExitStack

from benchmarks.interpreter import liger_on_the_cpu, quicker
from benchmarks.mutation.mutants import mutants
from benchmarks.mutation.sandbox import Sandbox, executed
from benchmarks.mutation.search import Sample
from benchmarks.mutation.subjects import SUBJECTS
from pybounds.probes.probe import run
from pybounds.probes.setup import set_up

TOLERANCES = {
    "assert_close, at its defaults": {},
    "atol = rtol = 1e-4": {"atol": 1e-4, "rtol": 1e-4},
    "atol = rtol = 1e-2": {"atol": 1e-2, "rtol": 1e-2},
}
COUNTS = ("values", "raises", "stray write")


class Subject:
    def __init__(self, name, samples, sandbox):
        self.name, self.sandbox, self.checks = name, sandbox, SUBJECTS[name]()
        self.samples = {
            check: [Sample.draw(check, number) for number in range(samples)] for check in self.checks
        }
        self.lines = {check: executed(self.samples[check][0].run) for check in self.checks}
        assert not sandbox.stray_writes, f"{name} writes out of bounds, unmutated."

    def mutants(self, most):
        """A seeded choice among all, of which a smaller choice is a part."""
        lines = self.lines[self.checks[-1]]
        found = [each for function, reached in lines.items() for each in mutants(function, reached)]
        random.Random(0).shuffle(found)
        return found[:most]

    def learn(self, count=None):
        """Records what the unmutated kernel gives on the first samples, unless that is known."""
        for samples in self.samples.values():
            for sample in samples[:count]:
                sample.learn()

    def reaching(self, mutant):
        return [check for check in self.checks if mutant.line in self.lines[check].get(mutant.function, ())]

    def search(self, checks):
        """Why the installed mutant counts, as one of `COUNTS`, or why it does not; and on which sample."""
        strays = None
        for number, samples in enumerate(zip(*(self.samples[check] for check in checks), strict=True)):
            self.sandbox.filler, self.sandbox.stray_writes = number % 3, 0
            try:
                differing = next((sample for sample in samples if sample.differs()), None)
            except Exception:
                return ("raises" if number else "stillborn"), ""
            if differing:
                return "values", f"sample {number}, {differing.check.direction}: {differing.label}"
            strays = strays or (self.sandbox.stray_writes and f"sample {number}")
            if strays and number >= 20:
                break
        return ("stray write", strays) if strays else ("equivalent", "")

    def tolerances(self, checks):
        """Which of the usual checks reject the installed kernel."""
        self.sandbox.filler = 0

        def rejects(given):
            try:
                return not all(self.samples[check][0].close(**given) for check in checks)
            except Exception:
                return True

        return [name for name, given in TOLERANCES.items() if rejects(given)]

    def probe(self, checks, seed):
        """The verdict and the name of the first probe that does not pass, or None."""
        self.sandbox.filler = 0
        for check in checks:
            options = {key: value for key, value in check.options.items() if key != "save"}
            setup = set_up(check.spec, check.inputs, seed=seed, **options)
            if not (report := run(check.kernel, setup, name=self.name, save=False, explain=False)):
                return report.verdict, report.details.get("probe")
        return None


def score(name, *, most, samples, seed, cache, survivors_only=False):
    """A row for the unmutated kernel, then one for each mutant. `cache` is a folder, or None."""
    path = cache and cache / f"{name.replace(' ', '-')}-{samples}.json"
    known = json.loads(path.read_text()) if path and path.exists() else {}
    with ExitStack() as stack:
        for context in (liger_on_the_cpu(), quicker(), warnings.catch_warnings(action="ignore")):
            stack.enter_context(context)
        subject = Subject(name, samples, stack.enter_context(Sandbox().active()))
        checks = subject.checks
        subject.learn(1)
        rows = [
            {
                "search": "unmutated",
                "rejected": subject.tolerances(checks),
                "probe": subject.probe(checks, seed),
            }
        ]
        for mutant in subject.mutants(most):
            checks = subject.reaching(mutant)
            row = known.setdefault(hashlib.sha256(mutant.source.encode()).hexdigest()[:16], {})
            subject.learn(1 if row else None)
            with mutant.installed():
                if not row:
                    row["search"], row["witness"] = subject.search(checks)
                    row["rejected"] = subject.tolerances(checks) if row["search"] in COUNTS else []
                if row["search"] in COUNTS and not (survivors_only and killed(row)):
                    row["probe"] = subject.probe(checks, seed)
            rows.append(row | {"label": mutant.label, "kind": mutant.kind})
            if path:
                path.write_text(json.dumps(known))
    return [row | {"subject": name} for row in rows]


def killed(row):
    """`unchecked` is no pass, but it finds no fault either."""
    return bool(row.get("probe")) and row["probe"][0] != "unchecked"
