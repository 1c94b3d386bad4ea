"""`pybounds explain`, and the SymPy forms behind it."""

import json
from fractions import Fraction

import pytest
import sympy
from click.testing import CliRunner

from pybounds.cli import main
from pybounds.proofs import symbolic
from pybounds.proofs.evaluate import Rule
from pybounds.proofs.store import load


def explain(*arguments, status=0):
    result = CliRunner().invoke(main, ["explain", *arguments])
    assert result.exit_code == status, result.output
    return result.output


def names(query):
    return [entry["name"] for entry in json.loads(explain(query, "--json"))["results"]]


def test_a_rule_is_shown_with_its_statement_formula_variables_and_model():
    text = explain("constant_error")
    assert "(rule, EM-FLT, lean/PyBounds/Bounds/Reference.lean)" in text
    assert "(kernel : r.Rounds constant held)" in text
    assert "Bound\n  eta + u*Abs(constant)\n" in text
    assert "r.η ≤ eta\n" in text
    assert "Rounder.Rounds: A step whose exact result" in text


def test_assumptions_side_conditions_and_called_formulas_are_shown():
    assert "Assumes\n  The checker's float64 arithmetic is IEEE 754." in explain("reference_error")
    text = explain("divide_error")
    assert "Side conditions\n  y_error < divisor" in text
    assert "compound(a, b) = a*b + a + b" in text


def test_models_and_formulas_are_found_by_the_end_of_their_names():
    assert "(model, lean/PyBounds/Model/Rounder.lean)" in explain("Rounds")
    assert "PyBounds.Rounder.Rounds.refl" in explain("Rounds").partition("Witnesses")[2]
    assert r"\frac{n \cdot u}{- n \cdot u + 1}" in explain("gamma", "--latex")


def test_an_error_model_and_the_two_groups_stand_for_their_theorems():
    assert "PyBounds.dot_any_order" in names("em-dot")
    assert "PyBounds.dot_any_order" not in names("EM-RED")
    assert "gamma" in explain("K1a")
    assert not set(names("K1a")) & set(names("k1b"))
    assert {"PyBounds.f16_acc_k4096_vacuous", "PyBounds.f32_acc_k2p20_ok"} <= set(names("K1b"))


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("dot_any_ordr", "Did you mean dot_any_order"),
        ("EM-FFT", "EM-FFT has no proof"),
        ("", "lists the theorems"),
    ],
)
def test_an_unknown_name_is_refused_with_advice(query, advice):
    assert advice in explain(query, status=3)


def test_every_theorem_is_listed_and_can_be_written_as_latex():
    theorems = load().theorems
    assert len(explain().splitlines()) == len(theorems)
    entries = json.loads(explain("--json", "--latex"))["results"]
    shown = {entry["name"] for entry in entries if entry["symbolic"]["bound"]}
    assert shown == {name for name, theorem in theorems.items() if theorem["bound"]}


X, N, TWO = ["var", "x"], ["var", "n"], ["num", "2"]


@pytest.mark.parametrize(
    "formula",
    [
        *([name, X, N] for name in ("add", "sub", "mul", "div", "max", "min", "pow", "growth")),
        *([name, ["neg", X]] for name in ("neg", "abs")),
        *([name, *pair] for name in ("monus", "floordiv") for pair in ((N, TWO), (TWO, N))),
        ["if_le", X, N, X, TWO],
        ["if_le", N, X, X, TWO],
    ],
    ids=str,
)
def test_what_is_shown_is_what_is_evaluated(formula):
    variables = [{"name": "x", "type": "real"}, {"name": "n", "type": "count"}]
    rule = Rule("test", {"variables": variables, "conditions": [], "bound": formula}, {})
    shown = symbolic.expression(formula).subs({"x": sympy.Rational(5, 8), "n": 5}).doit()
    assert float(shown) == rule.bound(x=Fraction(5, 8), n=5)


def test_a_model_comes_with_every_definition_that_it_rests_on():
    text = explain("Dot")
    for opening in (
        "def Accumulates",
        "inductive Summation.Tree",
        "structure Cuts",
        "structure Rounds",
        "def OnGrid",
    ):
        assert opening in text
    assert "structure Block" in explain("Block")
    assert "structure QueryRow" in explain("attention_from_inputs", "--definitions")
    assert "policy" in explain("K1b")


def test_a_long_bound_is_left_to_its_statement_and_its_formulas_are_shown_as_written():
    text = explain("attention_from_inputs", "--definitions")
    assert "Bound\n  As the statement ends." in text
    rests_on, _, formulas = text.partition("\nRests on\n")[2].partition("\nFormulas of the bound\n")
    assert rests_on.startswith("  -- lean/PyBounds/Model/")
    assert "def sumRelative" in rests_on + formulas
    assert "def outputError" in formulas
    assert "Bound\n  As the statement ends." not in explain("softmax_any_blocking", "--latex")
