"""The shortcuts that only large products take give what the plain way gives."""

import numpy as np
import pytest

import pybounds as pb
from pybounds.rules.sums import sparse, totals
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


def test_sums_of_many_nonzero_terms_share_the_greatest_count():
    rng = np.random.default_rng(0)
    a, b = (normal(rng) * (rng.random((SIDE, LENGTH)) < 0.7) for _ in range(2))
    own = enclose(pb.matmul(a[:8], b[:8].T))[1]
    shared = enclose(pb.matmul(a, b.T))[1][:8, :8]
    assert np.all((own <= shared) & (shared <= 2 * own))


def test_the_lowest_bit_of_every_kind_of_number():
    with np.errstate(all="ignore"):
        found = lowest_bit(np.array([0.0, -0.0, 1.0, -12.0, 1 + 2.0**-52, 6 * 5e-324, 2.0**1023]), np)
    np.testing.assert_array_equal(found, [np.inf, np.inf, 1, 4, 2.0**-52, 2 * 5e-324, 2.0**1023])
