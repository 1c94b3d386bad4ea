"""Runs Lean snippets against the built library, so that tests can compare Python with Lean.

Starting Lean takes about a second: put all of a test's cases in one snippet, and print a line for each.
"""

import fcntl
import hashlib
import os
from fractions import Fraction
from functools import cache
from pathlib import Path

import pytest

from pybounds.authoring.export import ROOT_MODULES
from pybounds.authoring.lean import Project
from pybounds.errors import UsageError
from pybounds.proofs.freshness import source_digests

ROOT = Path(__file__).resolve().parents[1]


@cache
def built_project():
    """This checkout, built. With no Lean the test is skipped, except in CI, where it fails."""
    project = Project(ROOT)
    (ROOT / ".lake").mkdir(exist_ok=True)
    # Parallel test workers must not build at the same time.
    with open(ROOT / ".lake" / "tests.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            project.build(*ROOT_MODULES)
        except UsageError as error:
            if os.environ.get("PYBOUNDS_REQUIRE_LEAN"):
                raise
            pytest.skip(str(error))
    return project


def shared_output(program):
    """What a Lean file prints. It runs once for all the workers, and again when it or the library changes."""
    project, source = built_project(), program.read_text("utf-8")
    key = hashlib.sha256(repr((source, source_digests(ROOT))).encode()).hexdigest()
    with open(ROOT / ".lake" / f"{program.stem}.output", "a+", encoding="utf-8") as kept:
        fcntl.flock(kept, fcntl.LOCK_EX)
        kept.seek(0)
        printed, _, known = kept.read().rpartition("\n")
        if known != key:
            printed = project.run(source)
            kept.truncate(0)
            kept.write(f"{printed}\n{key}")
    return printed


def run_lean(source, imports=("PyBounds",)):
    """The lines that `source` prints. It runs with the namespace `PyBounds` open."""
    header = "".join(f"import {module}\n" for module in imports)
    return built_project().run(f"{header}open PyBounds\n{source}").splitlines()


def lean_rationals(expressions, imports=("PyBounds",), prelude=""):
    """The exact values of Lean expressions of type `Rat`."""
    commands = "\n".join(f"#eval IO.println (toString ({text} : Rat))" for text in expressions)
    return [Fraction(line) for line in run_lean(f"{prelude}\n{commands}", imports)]


def rational(value):
    """A Python number as a Lean term of type `Rat`."""
    exact = Fraction(value)
    return f"(mkRat ({exact.numerator}) {exact.denominator})"
