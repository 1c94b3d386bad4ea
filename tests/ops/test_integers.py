"""Roundings to whole numbers, remainders, conversions and the composed functions, against torch."""

import itertools
import math

import mpmath
import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds.arithmetic.erf import erfc
from tests.enclosures import enclose, judged

EDGES = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, -7.25, 1e-30, 1e30, math.inf, -math.inf, math.nan]


def pairs():
    return torch.tensor(list(itertools.product(EDGES, repeat=2))).T.contiguous()


@pytest.mark.parametrize("name", ["ceil", "round", "trunc", "tan", "erfc"])
def test_torch_s_functions_pass_the_probes(name):
    options = {"dtype": "float32", "framework": "torch", "repeats": 1}
    pb.probe(getattr(torch, name), getattr(pb, name), [(4, 32)], **options).assert_pass()


@pytest.mark.parametrize(
    ("kernel", "spec"),
    [
        (lambda x: np.floor(x + np.float32(0.5)), pb.round),
        (lambda x: x.astype(np.int32).astype(np.float32), pb.trunc),
        (lambda x: np.floor(x) + 1, pb.ceil),
    ],
)
def test_the_usual_shortcuts_are_caught(kernel, spec):
    assert pb.probe(kernel, spec, [(4, 32)], dtype="float32", save=False).verdict == "mismatch"


@pytest.mark.parametrize(
    "name", ["remainder", "fmod", "floor_divide", "copysign", "fmax", "fmin", "ldexp", "pow"]
)
def test_torch_passes_on_every_pair_of_edges_and_is_certified_elsewhere(name):
    kernel, spec = getattr(torch, name), getattr(pb, name, lambda x, y: pb.tensor(x) ** y)
    x, y = pairs()
    report = judged(kernel(x, y), spec(x, y))
    assert not report.outside and not report.invalid, [
        (x[f.index], y[f.index], f.actual) for f in report.failures
    ]
    x, y = 3 * torch.randn(2, 500, generator=torch.Generator().manual_seed(0))
    pb.assert_close(kernel(x, y), spec(x, y), min_certified=0.99)
    assert judged(kernel(y, x) + 0.5, spec(x, y)).outside


@pytest.mark.parametrize("name", ["remainder", "fmod", "floor_divide"])
def test_integers_divide_exactly_whatever_is_declared(name):
    x = torch.tensor([*range(-9, 10), 2**40 + 1])[:, None]
    y = torch.tensor([-7, -3, -1, 1, 2, 3, 2**31])
    value, budget = enclose(getattr(pb, name)(x, y), acc="bfloat16", math="fast")
    assert value.tolist() == getattr(torch, name)(x, y).tolist() and not budget.any()


def test_a_cast_to_an_integer_truncates_and_promises_nothing_out_of_range():
    value, budget = enclose(pb.cast(np.array([-128.9, -1.5, 127.9, 128, math.nan], np.float32), "int8"))
    assert value[:3].tolist() == [-128, -1, 127] and budget.tolist() == [0, 0, 0, math.inf, math.inf]


def test_a_value_beside_a_whole_number_may_go_either_way():
    value, budget = enclose(pb.ceil(pb.tensor(np.array([2.0, 2.5]), error=1e-6)))
    assert (value - budget)[0] <= 2 and (value + budget)[0] >= 3 and (value[1], budget[1]) == (3, 0)


def test_an_index_from_a_close_call_is_unknown_and_no_error():
    index = pb.cast(pb.tensor(np.array([0.5, 1.0, math.nan]), error=1e-6), "int64")
    value, budget = enclose(pb.tensor(np.array([5.0, 7.0]))[index])
    assert value[0] == 5 and budget.tolist() == [0, math.inf, math.inf]


def test_the_checker_s_erfc_is_as_accurate_as_it_says():
    x = np.random.default_rng(0).uniform(-3, 26, 400)
    with mpmath.workprec(120):
        assert max(abs(y - mpmath.erfc(at)) / math.ulp(y) for at, y in zip(x, erfc(x), strict=True)) < 8


@pytest.mark.parametrize(
    ("kernel", "spec"),
    [
        (lambda x: np.fmax(x, np.float32(0)), pb.relu),
        (lambda x: np.fmin.reduce(x, -1, initial=1e30), lambda x: pb.min(x, -1)),
        (lambda x: np.where(np.isnan(x), -np.inf, x).argmax(-1), lambda x: pb.argmax(x, -1)),
    ],
)
def test_a_maximum_may_drop_a_nan_only_if_that_is_declared(kernel, spec):
    x = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)
    x[0, 1], x[1] = np.nan, np.nan
    assert not judged(kernel(x), spec(x))
    pb.assert_close(kernel(x), spec(x), max_drops_nan=True)
    pb.assert_close(kernel(x), spec(x), profile="webgpu")


def test_a_maximum_that_drops_a_nan_must_still_give_the_greatest_number():
    x = np.array([[1, np.nan, 3]], np.float32)
    for out, inside in [(3, True), (np.nan, True), (1, False)]:
        report = judged(np.array([out], np.float32), pb.max(x, -1), max_drops_nan=True)
        assert (report.outside + report.invalid == 0) == inside
