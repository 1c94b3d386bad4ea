"""`matmul` as a user meets it: shapes, tiles, special values, refusals and integers."""

import math

import ml_dtypes
import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds.arrays import convert
from pybounds.ops.products import plain
from pybounds.rules.sums import totals
from tests.enclosures import enclose

INF, NAN = math.inf, math.nan


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(*shape, top=2, dtype=np.float32):
    return np.random.default_rng(shape).integers(-top, top + 1, shape).astype(dtype)


def single(*values):
    return np.array(values, np.float32)


SHAPES = [
    ((5, 7), (7, 3), (3,)),
    ((5, 7), (7, 3), (5, 1)),
    ((7,), (7, 3), (3,)),
    ((5, 7), (7,), (5,)),
    ((7,), (7,), ()),
    ((2, 1, 5, 7), (3, 7, 4), (3, 1, 4)),
    ((7,), (2, 7, 3), (2, 1)),
    ((2, 5, 7), (7,), (5,)),
]


@pytest.fixture(params=["whole", "pieces"])
def tiling(request, monkeypatch):
    if request.param == "pieces":
        for name, value in (
            ("_SIDES", (2, 3)),
            ("_THIN", 2),
            ("_STREAMED_ELEMENTS", 8),
            ("_STRETCH_ELEMENTS", 4),
        ):
            monkeypatch.setattr(plain, name, value)
        monkeypatch.setattr(totals, "_SMALL", 0)


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_shapes_follow_numpy(shapes, tiling):
    a, b, bias = (normal(*shape, seed=seed) for seed, shape in enumerate(shapes))
    out = np.asarray(a @ b + bias)
    assert pb.compare(out, pb.matmul(a, b, bias)).verdict == "pass"
    assert pb.compare(np.asarray(a @ b), pb.tensor(a) @ b).verdict == "pass"
    assert pb.compare(np.asarray(a @ b), pb.matmul(a, b, bias)).verdict == "mismatch"


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 3), (4, 2)], "inner dimensions"),
        ([(), (3,)], "needs a dimension"),
        ([(2, 2, 3), (3, 3, 2)], "batch dimensions"),
        ([(2, 3), (3, 2), (3,)], "bias"),
        ([(2, 3), (3, 2), (4, 2, 2)], "bias"),
    ],
)
def test_bad_shapes_are_named(shapes, message):
    with pytest.raises(pb.UsageError, match=message):
        pb.matmul(*(np.ones(shape, np.float32) for shape in shapes))


def test_an_empty_sum_is_its_bias():
    a, b, bias = normal(3, 0), normal(0, 2), normal(2)
    assert pb.compare(np.zeros((3, 2), np.float32), pb.matmul(a, b)).verdict == "pass"
    assert pb.compare(np.full((3, 2), 1e-45, np.float32), pb.matmul(a, b)).verdict == "mismatch"
    value, budget = enclose(pb.matmul(a, b, bias))
    assert (value == bias).all() and not budget.any()


def test_a_dropped_term_is_caught():
    a, b = normal(8, 64), normal(64, 8)
    assert pb.compare(a[:, :-1] @ b[:-1], pb.matmul(a, b)).verdict == "mismatch"


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_shortcuts_give_away_almost_nothing(dtype, monkeypatch):
    product = pb.matmul(normal(16, 300, dtype=dtype), normal(300, 16, dtype=dtype), normal(16, dtype=dtype))
    close = enclose(product)[1]
    monkeypatch.setattr(totals, "_SMALL", 0)
    quick = enclose(product)[1]
    assert (close < quick).all() and (quick < 1.0001 * close).all()


def test_small_integers_are_exact(tiling):
    a, b = integers(4, 40), integers(40, 5)
    assert not enclose(pb.matmul(a * 2.0**-20, b * 8, integers(5) * 2.0**-17))[1].any()


def test_exactness_ends_just_where_the_accumulator_is_full(tiling):
    ones = np.ones(3, np.float32)
    assert enclose(pb.matmul(single(2**23, 2**23 - 2, 1), ones))[1] == 0
    assert enclose(pb.matmul(single(2**23, 2**23, 1), ones))[1] > 0


def test_exactness_looks_at_the_terms_and_not_at_the_factors():
    scales = (2.0 ** np.arange(-12, 13, 3)).astype(np.float32)
    assert not enclose(pb.matmul(integers(4, 9) * scales, integers(9, 4) / scales[:, None]))[1].any()


@pytest.mark.parametrize(
    ("declared", "a", "b"),
    [
        ({}, 2.0**-75, 2.0**-75),
        ({"ftz": True}, 2.0**-127, 2.0**20),
        ({"ftz": True}, 2.0**-64, 2.0**-64),
        ({"operands": "tf32"}, 2049, 1),
        ({"partials": "bfloat16"}, 257, 1),
        ({"acc": "float16"}, 2.0**-13, 2.0**-13),
    ],
)
def test_what_may_be_lost_is_not_exact(declared, a, b):
    assert enclose(pb.matmul(single(a), single(b)), **declared)[1] > 0


def test_the_two_underflowing_products_raise_no_alarm():
    zero = np.zeros((), np.float32)
    pb.compare(zero, pb.matmul(single(2.0**-75), single(2.0**-75)), profile="ieee").assert_no_mismatch()
    flushed = pb.matmul(single(2.0**-127), single(2.0**20))
    pb.compare(zero, flushed, profile="ieee", ftz=True).assert_no_mismatch()
    assert pb.compare(zero, flushed, profile="ieee").verdict == "mismatch"


def test_the_cpu_may_flush_only_in_bfloat16_products():
    a, b, zero = single(2.0**-127), single(2.0**20), np.zeros((), np.float32)
    assert pb.compare(zero, pb.matmul(a, b), profile="cpu").verdict == "mismatch"
    short = pb.matmul(a.astype(ml_dtypes.bfloat16), b.astype(ml_dtypes.bfloat16))
    pb.compare(zero, short, profile="cpu").assert_no_mismatch()
    assert pb.compare(zero, short, profile="ieee").verdict == "mismatch"


def test_zeros_cost_nothing(tiling):
    a, b = normal(3, 5), normal(5, 4)
    padded_a, padded_b = normal(3, 60), normal(60, 4)
    padded_a[:, :5], padded_b[:5], padded_a[:, 5:30], padded_b[30:] = a, b, 0, 0
    np.testing.assert_allclose(
        enclose(pb.matmul(padded_a, padded_b))[1], enclose(pb.matmul(a, b))[1], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("length", "declared", "refused"),
    [
        (2047, {"acc": "float16"}, False),
        (2048, {"acc": "float16"}, True),
        (255, {"acc": "bfloat16"}, False),
        (256, {"acc": "bfloat16"}, True),
        (4096, {"acc": "float16", "depth": 64}, False),
        (4096, {"acc": "float16", "promote_every": 128}, False),
        (64, {"partials": "bfloat16", "partial_roundings": 256}, True),
    ],
)
def test_a_vacuous_accumulator_is_refused(length, declared, refused):
    a = (1 + abs(normal(length))).astype(np.float16)
    if refused:
        with pytest.raises(pb.Refusal, match="vacuous"):
            enclose(pb.matmul(a, a), **declared)
    else:
        assert enclose(pb.matmul(a, a), **declared)[1] < INF


def test_a_narrow_accumulator_has_a_bound_on_sparse_inputs():
    a, b = np.zeros((2, 4096), np.float16), normal(4096, 3, dtype=np.float16)
    a[:, ::1024] = 1.5
    assert pb.compare(a @ b, pb.matmul(a, b), acc="float16").verdict == "pass"


def test_an_impossible_depth_is_an_error():
    with pytest.raises(pb.UsageError, match="depth"):
        enclose(pb.matmul(normal(9), normal(9)), depth=3)


def test_a_cast_tells_which_matrix_unit_may_run():
    a, ones = pb.cast(single(2**14, 1), "e5m2"), pb.cast(single(1, 1), "e5m2")
    assert enclose(pb.matmul(a, ones), profile="nvidia-sm100")[1] == 0
    assert enclose(pb.matmul(a, ones), profile="nvidia-sm90")[1] > 1


@pytest.mark.parametrize(
    ("a", "b", "declared", "allowed"),
    [
        ([NAN, 1], [0, 1], {}, "nan"),
        ([INF, 1], [0, 1], {}, "nan"),
        ([INF, INF], [1, -1], {}, "nan"),
        ([INF, 1], [2, 1], {}, "inf"),
        ([1, 1], [-INF, 1], {}, "-inf"),
        ([-INF, 1], [-INF, 1], {}, "inf"),
        ([INF, 1], [1e-40, 1], {}, "inf"),
        ([INF, 1], [1e-40, 1], {"ftz": True}, "nan inf -inf"),
        ([INF, 3e38, 3e38], [1, -1, -1], {}, "nan inf -inf"),
        ([3e38, 3e38, 3e38, 3e38], [1, 1, -1, -1], {}, "nan inf -inf 0"),
        ([3e38, 3e38], [1, -1], {}, "0"),
        ([4e4, 4e4, 4e4, 4e4], [1, 1, -1, -1], {"partials": "float16"}, "nan inf -inf 0"),
    ],
)
def test_special_values_are_due_or_merely_possible(a, b, declared, allowed):
    for out in ("nan", "inf", "-inf", "0"):
        report = pb.compare(np.array(out, np.float32), pb.matmul(single(*a), single(*b)), **declared)
        assert (report.verdict in ("pass", "unchecked")) == (out in allowed.split()), out


def test_a_special_value_spoils_only_its_own_row_and_column(tiling):
    a, b, bias = normal(4, 9), normal(9, 4), normal(4)
    a[1, 7], b[2, 0], bias[3] = NAN, INF, -INF
    out = a @ b + bias
    assert pb.compare(out, pb.matmul(a, b, bias), min_certified=1).verdict == "pass"
    out[2, 2] += 0.01
    assert pb.compare(out, pb.matmul(a, b, bias)).verdict == "mismatch"


def test_an_unknown_operand_makes_only_its_own_row_unknown():
    error = np.zeros((2, 3))
    error[0, 1] = INF
    budget = enclose(pb.matmul(pb.tensor(normal(2, 3), error=error), normal(3, 2)))[1]
    assert np.isinf(budget[0]).all() and np.isfinite(budget[1]).all()


def test_integer_products_are_exact():
    a, b = integers(4, 4096, top=127, dtype=np.int8), integers(4096, 4, top=127, dtype=np.int8)
    a[0], b[:, 0] = 127, 127
    out = a.astype(np.int32) @ b.astype(np.int32)
    for declared in ({}, {"acc": "int32"}):
        assert pb.compare(out, pb.matmul(a, b), min_certified=1, **declared).verdict == "pass"
        assert pb.compare(out + np.eye(4, dtype=np.int32), pb.matmul(a, b), **declared).verdict == "mismatch"


@pytest.mark.parametrize("declared", [{}, {"acc": "int32"}])
def test_an_integer_product_may_be_converted_and_scaled(declared):
    a, b = (np.random.default_rng(0).integers(100, 128, shape, np.int8) for shape in [(16, 2048), (2048, 16)])
    out = (a.astype(np.int32) @ b.astype(np.int32)).astype(np.float32) * np.float32(0.3)
    for described in (pb.matmul(a, b) * single(0.3), pb.scaled_matmul(a, b, single(0.3), 1)):
        assert pb.compare(out, described, **declared).verdict == "pass"


def test_an_integer_accumulator_that_may_overflow_promises_nothing():
    a = np.full(2, 2**15, np.int32)
    assert enclose(pb.matmul(a, a), acc="int32")[1] == INF
    assert enclose(pb.matmul(a, a))[1] == 0
    with pytest.raises(pb.UsageError, match="int32"):
        enclose(pb.matmul(normal(2), normal(2)), acc="int32")


@pytest.mark.parametrize("declared", [{}, {"operands": "tf32", "ftz": True, "profile": "nvidia-sm90"}])
def test_tensors_judged_in_place_get_the_same_enclosure(declared, monkeypatch):
    a, b, bias = normal(4, 9), normal(9, 5), normal(5)
    a[0], a[1, 2], a[2, :4], b[3, 3], b[:, 4], bias[4] = 1, INF, 0, 1e-40, 2, 0
    expected = enclose(pb.matmul(a, b, bias), **declared)
    monkeypatch.setattr(convert, "JUDGED_IN_PLACE", {"cpu"})
    with torch.autocast("cpu", torch.bfloat16):
        found = enclose(pb.matmul(*map(torch.from_numpy, (a, b, bias))), **declared)
    np.testing.assert_allclose(found, expected, rtol=1e-9)
