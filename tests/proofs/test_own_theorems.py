"""A user's own Lake project, behind the same gates, with pybounds installed from its wheel."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import pybounds as pb
from pybounds.graph.registry import FUNCTIONS, PRIMITIVES
from pybounds.proofs import store
from tests.lean import ROOT, built_project

X = np.linspace(-3, 3, 64, dtype=np.float32)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The example after an export, and a way to run the wheel's command in it."""
    folder, program = tmp_path_factory.mktemp("wheel"), built_project().program
    words = ["build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run([sys.executable, "-m", *map(str, words)], check=True, capture_output=True)
    shutil.unpack_archive(next(folder.glob("*.whl")), folder / "site", "zip")
    project = shutil.copytree(
        ROOT / "examples/own_theorem", folder / "mine", ignore=shutil.ignore_patterns(".*", "proofs")
    )
    environment = os.environ | {
        "PYTHONPATH": str(folder / "site"),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "PYBOUNDS_LAKE": program,
    }

    def run(*words, status=0):
        result = subprocess.run(
            [sys.executable, "-m", "pybounds", *words],
            cwd=project,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    assert str(folder / "cache") in run("link")
    # The library's sources are the checkout's, so its build saves minutes.
    shutil.copytree(ROOT / ".lake/build", project / ".lake/pybounds/.lake/build")
    run("export")
    return project, run


def test_the_example_is_exported_verified_and_checked_from_the_wheel(installed):
    project, run = installed
    assert "The kernel accepts every proof" in run("verify")
    (report,) = json.loads(run("check", "fast_exp.py", "--json"))["results"]
    assert (report["verdict"], report["theorems"][0]) == ("pass", "FastExp.error")
    assert any("come from the project mine" in text for text in report["assumptions"])
    assert "structure Approximates" in run("explain", "Squares", "--root", ".")

    source = project / "lean/FastExp.lean"
    proved = source.read_text("utf-8")
    try:
        source.write_text(
            proved + '\naxiom wish : False\n@[fact "EM-FAST"] theorem PyBounds.mine : True := trivial\n',
            "utf-8",
        )
        refused = run("export", status=3)
    finally:
        source.write_text(proved, "utf-8")
    assert "depends on the axiom `wish`" in refused and "the namespace PyBounds is the library's" in refused


@pytest.fixture
def define(installed, tmp_path):
    """Makes the op from a copy of the project, and forgets it afterwards."""
    project = shutil.copytree(installed[0], tmp_path / "mine", ignore=shutil.ignore_patterns(".lake"))

    def make(name="squared_exp", theorem="FastExp.error", **changes):
        def variables(x):
            return {"x_size": abs(x), "size": pb.exp(x), "k": 10} | changes

        return pb.proved_op(name, theorem=theorem, project=project, exact=pb.exp, variables=variables)

    yield make, project
    for table in (PRIMITIVES, FUNCTIONS):
        table.pop("squared_exp", None)
    store._adopted.clear()


def by_squaring(x, times=10):
    y = 1 + x / np.float32(2**times)
    for _ in range(times):
        y = y * y
    return y


def test_the_op_is_sharp_composes_and_leaves_alone_what_its_theorem_does_not_cover(define):
    op = define[0]()
    assert pb.compare(by_squaring(X), pb.exp(X)).verdict == "mismatch"
    assert pb.compare(by_squaring(X), op(X)).assert_pass().worst_ratio > 0.5
    assert pb.compare(by_squaring(X, 8), op(X)).verdict == "mismatch"
    assert pb.probe(lambda x: by_squaring(x, 8), op, [(64,)]).verdict == "mismatch"

    weights = by_squaring(X * np.float32(0.3))
    described = op(pb.tensor(X) * np.float32(0.3))
    pb.assert_close(weights / weights.sum(), described / described.sum())
    pb.assert_close(by_squaring(X + np.float32(0.1)), op(pb.tensor(X, error=0.11)))
    beyond = np.array([70, np.nan, np.inf], np.float32)
    assert pb.compare(np.zeros(3, np.float32), op(beyond)).verdict == "unchecked"


def test_a_stale_or_missing_proof_refuses_that_op_alone(define):
    make, project = define
    with pytest.raises(pb.Refusal, match=r"no proved theorem named FastExp\.eror"):
        pb.compare(by_squaring(X), make(theorem="FastExp.eror")(X))
    with pytest.raises(pb.Refusal, match="has no variable typo"):
        pb.compare(by_squaring(X), make(typo=1)(X))
    with pytest.raises(pb.UsageError, match="an op named exp already"):
        make(name="exp")
    op = make()
    (project / "lean/FastExp.lean").write_text("")
    with pytest.raises(pb.Refusal, match=r"lean/FastExp\.lean has changed"):
        pb.compare(by_squaring(X), op(X))
    pb.assert_close(np.exp(X), pb.exp(X))
