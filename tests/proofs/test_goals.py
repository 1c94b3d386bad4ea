"""`pybounds goals`, with the real LeanDojo and the real library."""

import importlib.util
import json
import os
import sys

import pytest
from click.testing import CliRunner

from pybounds.cli import main
from tests.lean import built_project


def goals(*arguments, typed=None):
    return CliRunner().invoke(main, ["goals", *arguments, "--root", str(built_project().root)], input=typed)


needs_dojo = pytest.mark.skipif(
    importlib.util.find_spec("lean_dojo") is None
    and not (os.environ.get("PYBOUNDS_REQUIRE_LEAN") and sys.version_info < (3, 13)),
    reason="the extra `dojo` is not installed",
)


@needs_dojo
def test_a_proof_is_stepped_through_and_sorry_does_not_finish_it():
    typed = 'sorry\nnonsense "quoted"\ninduction n\nundo\nhave := one_le_pow (a := 1 + u) (by grind) n\n'
    finish = "unfold growth; generalize (1 + u) ^ n = p at *; grind\n"
    result = goals("growth_nonneg", "--interactive", "--json", typed=typed + finish)
    assert result.exit_code == 0, result.output
    [proof] = json.loads(result.stdout)["results"]
    start, sorry, nonsense, induction, undo, _, last = proof["steps"]

    [goal] = start["goals"]
    assert goal["conclusion"] == "0 ≤ growth u n"
    assert {"name": "hu", "type": "0 ≤ u"} in goal["hypotheses"]
    assert "sorry" in sorry["error"]
    assert "unknown tactic" in nonsense["error"]
    assert len(induction["goals"]) == 2
    assert undo["goals"] == start["goals"]
    assert (last["error"], last["goals"], proof["finished"]) == (None, [], True)
    assert "lean_dojo" not in sys.modules, "importing LeanDojo itself may use the network"


@needs_dojo
def test_a_failing_tactic_ends_the_run():
    result = goals("PyBounds.Rounder.Rounds.error", "exact h", "skip")
    assert result.exit_code == 1
    assert "x y : K\nh : r.Rounds x y\n⊢ |y - x| ≤ r.u * |x| + r.η\n\n> exact h\nerror: " in result.output
    assert "> skip" not in result.output


@needs_dojo
def test_an_unknown_theorem_is_refused():
    result = goals("no_such_theorem")
    assert (result.exit_code, "cannot open no_such_theorem" in result.output) == (3, True)


def test_a_name_cannot_carry_lean_code():
    result = goals("growth_zero := sorry\n#eval 1")
    assert (result.exit_code, "is not a Lean name" in result.output) == (2, True)


def test_without_leandojo_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "lean_dojo", None)
    result = goals("growth_zero")
    assert (result.exit_code, "[dojo]" in result.output) == (2, True)
