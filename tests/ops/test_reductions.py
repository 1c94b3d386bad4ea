"""`sum`, `mean`, `max` and `min` as a user meets them."""

import math

import numpy as np
import pytest

import pybounds as pb
from pybounds.ops.reductions import enclosure
from tests.enclosures import enclose

OPS = ["sum", "mean", "max", "min"]
X = np.random.default_rng(0).standard_normal((3, 4, 5)).astype(np.float32)


def single(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), (2, 1), ()], ids=str)
@pytest.mark.parametrize(("keepdims", "elements"), [(False, 2**19), (True, 4)])
def test_axes_follow_numpy(op, axis, keepdims, elements, monkeypatch):
    monkeypatch.setattr(enclosure, "_ELEMENTS", elements)
    out = np.asarray(getattr(np, op)(X, axis, keepdims=keepdims))
    described = getattr(pb, op)(X, axis, keepdims=keepdims)
    assert pb.compare(out, described).verdict == "pass"
    assert pb.compare(np.asarray(out * np.float32(1.01)), described).verdict == "mismatch"


@pytest.mark.parametrize(
    ("op", "x", "axis", "message"),
    [
        ("sum", X, 3, "out of range"),
        ("sum", X, 1.0, "is an integer"),
        ("mean", X, (0, -3), "twice"),
        ("max", X[:0], 0, "empty"),
    ],
)
def test_bad_axes_are_named(op, x, axis, message):
    with pytest.raises(pb.UsageError, match=message):
        getattr(pb, op)(x, axis)


def test_an_empty_sum_is_zero_and_an_empty_mean_is_nan():
    empty = np.zeros((2, 0), np.float32)
    assert pb.compare(single(0, 0), pb.sum(empty, 1)).verdict == "pass"
    assert pb.compare(single(math.nan, math.nan), pb.mean(empty, 1)).verdict == "pass"
    assert pb.compare(single(0, 0), pb.mean(empty, 1)).verdict == "invalid"


def test_a_sum_of_n_terms_pays_for_one_rounding_fewer():
    x = single(1 + 2**-23, 1, 1, 0, 0)
    assert enclose(pb.sum(x))[1] == pytest.approx(2 * 2**-24 * 3, rel=1e-6)
    assert enclose(pb.sum(x.astype(np.float64)), acc="float32")[1] == pytest.approx(3 * 2**-24 * 3, rel=1e-6)


def test_float16_has_a_bound_for_2048_terms_and_none_for_2049():
    x = np.full(2049, 1.001, np.float16)
    assert enclose(pb.sum(x[1:]), acc="float16")[1] < math.inf
    for op in (pb.sum, pb.mean):
        with pytest.raises(pb.Refusal, match="vacuous"):
            enclose(op(x), acc="float16")


def test_a_mean_of_small_integers_is_exact_only_for_a_power_of_two():
    x = np.arange(9, dtype=np.float32)
    assert enclose(pb.mean(x[:8]))[1] == 0
    assert enclose(pb.mean(x))[1] > 0
    assert enclose(pb.mean(x[:8]), profile="webgpu")[1] > 0


@pytest.mark.parametrize(
    "kernel",
    [lambda x, n: x.sum(-1) / n, lambda x, n: x.sum(-1) * (1 / n), lambda x, n: (x * (1 / n)).sum(-1)],
)
def test_a_mean_may_divide_before_or_after_its_sum(kernel):
    x = np.random.default_rng(1).integers(1, 9, (200, 7)).astype(np.float32)
    assert pb.compare(kernel(x, np.float32(7)), pb.mean(x, -1)).verdict == "pass"
    assert pb.compare(kernel(x, np.float32(7.0001)), pb.mean(x, -1)).verdict == "mismatch"


def test_an_extreme_carries_only_the_error_of_terms_that_could_win():
    x = pb.tensor(single(0, 9.5, 10), error=single(5, 1, 0.25))
    assert enclose(pb.max(x)) == (10, 1)
    assert enclose(pb.min(x)) == (0, 5)
    assert enclose(pb.max(pb.tensor(single(0, 10), error=single(5, 0.25)))) == (10, 0.25)
    assert enclose(pb.max(pb.tensor(single(-math.inf, 10), error=single(math.inf, 0))))[1] == math.inf


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    "special", [[math.nan, 1], [math.inf, 1], [math.inf, -math.inf], [-math.inf, 0]], ids=str
)
def test_special_values_propagate(op, special):
    x = single(*special, 2)
    with np.errstate(invalid="ignore"):
        out = np.asarray(getattr(np, op)(x))
    assert pb.compare(out, getattr(pb, op)(x)).verdict == "pass"
    assert pb.compare(np.array(1.5, np.float32), getattr(pb, op)(x)).verdict in ("invalid", "mismatch")


def test_integers_are_summed_exactly():
    x = np.array([2**40, 1, 1], np.int64)
    assert pb.compare(np.asarray(x.sum()), pb.sum(x)).verdict == "pass"
    assert pb.compare(np.asarray(x.sum() - 1), pb.sum(x)).verdict == "mismatch"
    assert pb.compare(np.asarray((X > 0).sum()), pb.sum(X > 0)).verdict == "pass"


@pytest.mark.parametrize("acc", ["float32", "float16"])
def test_a_mean_is_exact_only_under_a_correctly_rounded_division(acc):
    mean = pb.mean(np.float16([1, 2, 3, 5]))
    assert enclose(mean, acc=acc)[1] == 0 < enclose(mean, acc=acc, math="fast")[1]
