"""`pybounds bound`: its figures against the textbook's, and against what the checker really allows."""

import json
from fractions import Fraction

import numpy as np
import pytest
from click.testing import CliRunner

import pybounds as pb
from pybounds.cli import main
from pybounds.graph.evaluator import Evaluation

U = Fraction(1, 2**24)


def run(line, status=0):
    result = CliRunner().invoke(main, ["bound", *line.split()])
    assert result.exit_code == status, result.output
    return result.output


def result(line):
    [found] = json.loads(run(f"{line} --json"))["results"]
    return found


@pytest.mark.parametrize(
    ("line", "roundings"),
    [
        ("matmul K=100", 100),
        ("matmul -K 100 --bias", 101),
        ("sum --size K=100", 99),
        ("sum K=100 --depth 7", 7),
    ],
)
def test_the_relative_part_is_the_growth_of_the_roundings(line, roundings):
    exact = (1 + U) ** roundings - 1
    assert exact <= result(line)["relative"] <= exact * (1 + Fraction(1, 10**12))


@pytest.mark.parametrize(
    "arithmetic",
    [{}, {"operands": "tf32", "profile": "nvidia-sm90"}, {"partials": "bfloat16"}, {"promote_every": 32}],
    ids=str,
)
@pytest.mark.parametrize("op", ["matmul", "sum"])
def test_it_is_what_the_checker_allows(op, arithmetic):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 256)).astype(np.float32)
    description, magnitude = (pb.matmul(a, b), a @ b) if op == "matmul" else (pb.sum(a), a.sum())
    evaluation = Evaluation(description, pb.Arithmetic(**{"profile": "ieee", **arithmetic}))
    with evaluation.running():
        allowed = float(evaluation.enclose().budget)
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in arithmetic.items())
    assert result(f"{op} K=256 {flags}")["relative"] * float(magnitude) == pytest.approx(allowed, rel=2e-3)


def test_underflow_is_the_absolute_part():
    assert result("matmul K=1")["absolute"] == pytest.approx(2.0**-150, rel=1e-6, abs=0)
    assert result("matmul K=1 --ftz")["absolute"] == pytest.approx(2.0**-126, rel=1e-6, abs=0)
    assert result("sum K=9")["absolute"] == 0


def test_the_solved_size_is_the_last_within_the_error():
    length = result("matmul --error 1e-3")["K"]
    assert result(f"matmul K={length}")["relative"] <= 1e-3 < result(f"matmul K={length + 1}")["relative"]


def test_a_narrow_accumulator_has_a_bound_at_2047_and_none_at_2048():
    assert result("matmul --dtype float16 --acc float16")["K"] == 2047
    assert "vacuous" in run("matmul K=2048 --dtype float16 --acc float16", status=3)


def test_the_text_rounds_upward_and_names_the_theorem():
    assert run("sum K=2").splitlines()[1:] == ["K = 2", "|error| ≤ 5.961e-8 × Σ|x| + 0", "by sum_any_order"]


def test_any_other_op_is_bounded_on_sampled_inputs():
    precise, fast = (
        result(f"exp x=4x64 --math {mode} --profile nvidia-sm90") for mode in ("precise", "fast")
    )
    assert float(U) < precise["median_relative"] < fast["median_relative"] < 1e-5
    assert precise["theorems"][0] == "PyBounds.exp_error"
    assert (
        result("mean x=2x64 --param axis=0")["max_absolute"]
        < result("mean x=2x64 --param axis=1")["max_absolute"]
    )


def test_a_theorem_is_evaluated_or_solved_for_one_variable():
    assert result("constant_error constant=-3 u=float16.u eta=2^-11")["bound"] == 2.0**-9
    assert result("PyBounds.constant_error u=1/4 eta=1 --error 2")["solved"] == {"constant": 4.0}
    others = "cut=0 partial_u=0 wide_u=0 cuts=0 passes=0 promotions=0"
    assert result(f"summation_relative u=1 {others} --error 100")["solved"] == {"roundings": 6}


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("matmol K=4", 2, "Did you mean matmul"),
        ("matmul K=0", 2, "whole number"),
        ("matmul K=1.5", 2, "whole number"),
        ("matmul K=nan", 2, "must be a number"),
        ("matmul 4096", 2, "NAME=VALUE"),
        ("matmul K=4 -K 4", 2, "given twice"),
        ("matmul K=4 --error 1", 2, "not both"),
        ("matmul --error -1", 2, "negative"),
        ("matmul K=4 --dtype int8", 2, "floating-point"),
        ("matmul K=4 --acc int32", 2, "exact"),
        ("matmul K=4 --acc float17", 2, "Unknown"),
        ("matmul K=4 --profile abacus", 3, "no profile"),
        ("matmul --error 1e-9", 3, "at K = 1"),
        ("sum K=4 --bias", 2, "for matmul"),
        ("exp", 2, "exp takes x"),
        ("exp x=4 --error 1", 2, "matmul or sum"),
        ("exp x=99999x99999", 2, "too large"),
        ("constant_error u=1", 2, "needs a value for"),
        ("constant_error v=1", 2, "no variable v"),
        ("constant_error u=1 --error 1", 2, "the one to solve for"),
        ("constant_error u=1 eta=1 constant=1 --acc float16", 2, "is a theorem"),
        ("constant_error u=1 eta=2 --error 1", 3, "even at constant = 0"),
        ("constant_error u=1e299 eta=0 constant=1e299", 3, "beyond the range"),
        ("magnitude_upper relative=2 absolute=0 total=1", 3, "side condition"),
        ("store_interval", 3, "no bound to evaluate"),
    ],
)
def test_a_bad_request_says_what_is_wrong(line, status, words):
    assert words in run(line, status)
