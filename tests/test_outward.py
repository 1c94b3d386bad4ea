"""Outward rounding, against exact rationals."""

import operator
from fractions import Fraction

import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds.arithmetic import accuracy
from pybounds.arithmetic.outward import LOG_TWO, Outward, upper_sum
from pybounds.arrays.convert import to_numpy
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation
from pybounds.proofs.scalars import round_down, round_up
from pybounds.proofs.store import load
from tests.enclosures import judged, rationals

frameworks = pytest.mark.parametrize("moved", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])


def sizes(seed, least=-500, most=500):
    rng = np.random.default_rng(seed)
    return np.ldexp(1 + rng.random(300), rng.integers(least, most, 300))


def assert_holds(found, exact):
    lower, upper = (rationals(to_numpy(end)) for end in (found.lower, found.upper))
    assert (lower <= exact).all() and (exact <= upper).all()
    assert (upper - lower <= exact * Fraction(1, 2**48) + Fraction(4, 2**1074)).all()


@frameworks
@pytest.mark.parametrize("apply", [operator.add, operator.sub, operator.mul, operator.truediv])
@pytest.mark.parametrize("exponents", [(-4, 4), (-500, 500), (-545, -530)], ids=["near", "far", "underflow"])
def test_each_operation_holds_its_exact_result(apply, exponents, moved):
    x, y = sizes(0, *exponents), sizes(1, *exponents)
    if apply is operator.truediv:
        y = 1 / y
    assert_holds(apply(Outward.exact(moved(x)), moved(y)), np.maximum(apply(rationals(x), rationals(y)), 0))


@frameworks
def test_a_rounded_result_is_widened(moved):
    x, y = sizes(2, -4, 4), sizes(3, -4, 4)
    assert_holds(Outward.rounded(moved(x + y)), rationals(x) + rationals(y))
    assert_holds(Outward.around(moved(x / y)), rationals(x) / rationals(y))


@frameworks
def test_a_root_holds(moved):
    found = Outward.exact(moved(x := sizes(4))).sqrt()
    assert (rationals(found.lower) ** 2 <= rationals(x)).all()
    assert (rationals(x) <= rationals(found.upper) ** 2).all()


@pytest.mark.parametrize("toward", [0, np.inf])
def test_a_root_holds_where_the_library_s_is_one_step_off(toward, monkeypatch):
    monkeypatch.setattr("pybounds.arithmetic.outward._root", lambda x: np.nextafter(np.sqrt(x), toward))
    test_a_root_holds(np.asarray)


def test_an_enclosure_s_magnitude_and_ends_hold():
    value, budget = -sizes(5, -4, 4), sizes(6, -40, 0)
    low, high = map(rationals, Enclosure(value, budget).ends(np))
    assert (low <= rationals(value) - rationals(budget)).all()
    assert (rationals(value) + rationals(budget) <= high).all()
    assert (rationals(Enclosure(value, budget).magnitude.upper) >= rationals(budget) - rationals(value)).all()


@pytest.mark.parametrize("tie", [1 + 2.0**-24, 1 + 3 * 2.0**-24], ids=["the upper end", "the lower end"])
def test_an_interval_that_just_crosses_a_tie_admits_the_odd_neighbour(tie):
    expected = pb.tensor(np.array([tie]), error=2.0**-80)
    assert judged(np.float32([1 + 2.0**-23]), expected, profile="ieee").verdict == "pass"


@pytest.mark.parametrize("third", [Fraction(1, 3), lambda: Fraction(1, 3)], ids=["folded", "asked for"])
def test_a_formula_rounds_a_rational_upward(third):
    rule = load().rule("PyBounds.negate_error")
    assert Fraction(1, 3) <= Fraction(rule.bound(x_error=third)) <= Fraction(1, 3) + Fraction(1, 2**50)


def test_a_rational_lies_between_its_roundings():
    assert all(round_down(x) < x < round_up(x) for x in (Fraction(1, 3), Fraction(1, 5)))


@pytest.mark.parametrize("slope", [1.0, 3.0, 5.0, 7.0])
def test_a_slope_in_base_two_is_converted_upward(slope, monkeypatch):
    rows = {"exp": accuracy.Accuracy(0.0, 0.0, 0.0), "exp2": accuracy.Accuracy(0.0, slope, 0.0)}
    monkeypatch.setattr(accuracy, "accuracy", lambda _, function, inner: rows[function])
    kernel = Evaluation(pb.exp(np.float32([1])), pb.Arithmetic(profile="nvidia-sm90")).steps[0].kernel
    assert (
        Fraction(accuracy.in_either_base(kernel, "exp").slope) * Fraction("0.693147180559945309417") > slope
    )


def test_zeros_stay_zeros():
    zero = Outward.exact(np.zeros(1))
    assert not any(x.upper.any() for x in (zero + zero, zero * 3.0, zero / 3.0, zero.sqrt(), zero - 1.0))
    assert upper_sum(0, 0.0) == 0


def test_the_constant_and_the_sum():
    assert Fraction(LOG_TWO.lower) < Fraction("0.693147180559945309417") < Fraction(LOG_TWO.upper)
    assert Fraction(upper_sum(1.0, 2.0**-60, 2.0**-70)) > 1
