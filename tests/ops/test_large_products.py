"""The shortcuts that only large products take give what the plain way gives."""

import numpy as np
import pytest

import pybounds as pb
from pybounds.judge.compare import judge
from pybounds.rules.sums import rough, sparse, totals
from pybounds.rules.sums.quanta import lowest_bit
from tests.enclosures import enclose

SIDE, LENGTH = 200, 640


def normal(rng):
    return rng.standard_normal((SIDE, LENGTH), np.float32)


def few_terms(rng):
    """Up to three in a row, and none in some."""
    kept = np.zeros((SIDE, LENGTH), bool)
    kept[rng.integers(0, SIDE, 3 * SIDE), rng.integers(0, LENGTH, 3 * SIDE)] = True
    return normal(rng) * (kept & (np.cumsum(kept, axis=1) <= 3))


def integers(rng, limit=9):
    return rng.integers(-limit, limit + 1, (SIDE, LENGTH)).astype(np.float32)


def with_specials(rng):
    values = few_terms(rng)
    values[[0, 1, 2, 2], [5, 6, 7, 8]] = np.nan, np.inf, np.inf, -np.inf
    return values


@pytest.mark.parametrize("declared", [{}, {"profile": "nvidia-sm90", "operands": "tf32"}])
@pytest.mark.parametrize(
    ("left", "right", "gathers"),
    [
        (few_terms, normal, True),
        (normal, few_terms, True),
        (with_specials, integers, True),
        (integers, integers, False),
        (lambda rng: integers(rng, 4000), lambda rng: integers(rng, 4000), False),
        (lambda rng: integers(rng) * np.float32(2.0**49), integers, False),
    ],
)
def test_sparse_and_exact_products_are_enclosed_as_dense_ones(left, right, gathers, declared, monkeypatch):
    rng, found = np.random.default_rng(0), []
    product, gathering = pb.matmul(left(rng), right(rng).T), sparse._gathering
    monkeypatch.setattr(sparse, "_gathering", lambda sizes: found.append(gathering(sizes)) or found[-1])
    value, budget = enclose(product, **declared)
    assert any(found) == gathers

    monkeypatch.setattr(sparse, "_gathering", lambda sizes: None)
    monkeypatch.setattr(totals, "_exact_in_single", lambda *given: False)
    plain_value, plain_budget = enclose(product, **declared)
    np.testing.assert_allclose(budget, plain_budget, rtol=1e-6)
    np.testing.assert_allclose(value, plain_value, rtol=0, atol=1e-14)


def test_sums_that_only_a_wide_accumulator_holds_are_not_left_to_float32():
    rng = np.random.default_rng(0)
    a, b = integers(rng, 4000), integers(rng, 4000).T
    value, budget = enclose(pb.matmul(a, b), acc="float64")
    np.testing.assert_array_equal(value, a.astype(np.int64) @ b.astype(np.int64))
    assert not budget.any()


def test_the_lowest_bit_of_every_kind_of_number():
    with np.errstate(all="ignore"):
        found = lowest_bit(np.array([0.0, -0.0, 1.0, -12.0, 1 + 2.0**-52, 6 * 5e-324, 2.0**1023]), np)
    np.testing.assert_array_equal(found, [np.inf, np.inf, 1, 4, 2.0**-52, 2 * 5e-324, 2.0**1023])


@pytest.fixture
def rough_product(monkeypatch):
    monkeypatch.setattr(rough, "_LARGE_ON_HOST", 0)
    a, b = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
    return a @ b, pb.matmul(a, b)


def is_rough(report):
    return "PyBounds.magnitude_by_norms" in report.theorems


def test_a_large_product_passes_by_its_norms_unless_more_is_asked(rough_product):
    quick, sharp = pb.assert_close(*rough_product), pb.assert_close(*rough_product, max_resolution=1)
    assert (is_rough(quick), is_rough(sharp)) == (True, False)
    assert np.all(quick.records().allowance >= sharp.records().allowance)
    assert sharp.resolution < quick.resolution < 1.7 * sharp.resolution
    assert not is_rough(pb.assert_close(*rough_product, min_certified=sharp.certified_share))


@pytest.mark.parametrize("place", [np.argmin, np.argmax], ids=["near zero", "greatest"])
def test_a_fault_that_only_the_sharp_bound_shows_is_still_caught(rough_product, place):
    out, expected = rough_product
    value, budget = enclose(expected)
    at = place(abs(value))
    out.flat[at] = value.flat[at] + 1.05 * budget.flat[at]
    report = pb.compare(out, expected)
    assert (report.verdict, report.outside, is_rough(report)) == ("mismatch", 1, False)


@pytest.mark.usefixtures("rough_product")
def test_a_nan_is_not_excused_by_an_overflow_that_only_the_norms_reach():
    a, b = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32) * np.float32(2.0**58)
    a[0] *= 6
    b[:, 0] *= 5.5
    out = a @ b
    out[0, 0] = np.nan
    assert judge(out, pb.matmul(a, b), pb.Arithmetic(profile="ieee"), explain=False).verdict == "invalid"


@pytest.mark.usefixtures("rough_product")
@pytest.mark.parametrize("change", [lambda x: np.rint(4 * x), lambda x: x**5], ids=["exact", "uneven"])
def test_norms_are_not_used_where_they_would_be_far_too_large(change):
    a, b = change(np.random.default_rng(0).standard_normal((2, 256, 256), np.float32))
    assert not is_rough(pb.assert_close(a @ b, pb.matmul(a, b)))
