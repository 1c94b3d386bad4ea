"""The degrees and counts that are read off a spec, against an expansion of the same spec into monomials."""

from collections import Counter

import numpy as np
import pytest

import pybounds as pb
from pybounds.differences.degree import degree
from pybounds.graph.description import describe
from pybounds.ops.regrouping.polynomials import regrouped
from tests.enclosures import enclose

SIDE = 3
REGROUP = pb.Arithmetic(regroup=True)


class Monomials(Counter):
    """How many monomials have each degree in each of three arrays. Nothing cancels."""

    def __add__(self, other):
        return Monomials(super().__add__(other))

    __sub__ = __add__

    def __neg__(self):
        return self

    def __mul__(self, other):
        product = Monomials()
        for left, many in self.items():
            for right, more in other.items():
                product[tuple(map(sum, zip(left, right, strict=True)))] += many * more
        return product


def expanded_leaf(place):
    leaf = np.empty((SIDE, SIDE), object)
    leaf.fill(Monomials({tuple(int(at == place) for at in range(3)): 1}))
    return leaf


def scanned(a, b):
    states = b.copy()
    for t in range(1, SIDE):
        states[t] = a[t] * states[t - 1] + b[t]
    return states


# Each step, on descriptions and on arrays of `Monomials`. None means the same function.
STEPS = [
    (lambda x, y: x + y, None),
    (lambda x, y: x - y, None),
    (lambda x, y: x * y, None),
    (lambda x, y: x @ y, None),
    (lambda x, y: -x.T * y[::-1], None),
    (lambda x, y: x.sum(1, keepdims=True) * y, None),
    (lambda x, y: pb.matmul(x, y, x[0]), lambda x, y: x @ y + x[0]),
    (lambda x, y: pb.cumsum(x, 0) + y, lambda x, y: x.cumsum(0) + y),
    (lambda x, y: pb.cast(x, "bfloat16") * y, lambda x, y: x * y),
]
RECURRENCE = (lambda x, y: pb.recurrence(x, y, 0), scanned)


def drawn(seed, steps):
    """A spec of four random steps, its leaves, and the monomials of each of its elements."""
    rng = np.random.default_rng(seed)
    leaves = [describe(rng.uniform(1, 2, (SIDE, SIDE)).astype(np.float32)) for _ in range(3)]
    pairs = [(leaf, expanded_leaf(place)) for place, leaf in enumerate(leaves)]
    for _ in range(4):
        on_specs, on_monomials = steps[rng.integers(len(steps))]
        chosen = rng.permutation([-1, rng.integers(len(pairs))])
        specs, monomials = zip(*(pairs[at] for at in chosen), strict=True)
        pairs.append((on_specs(*specs), (on_monomials or on_specs)(*monomials)))
    return pairs[-1][0], leaves, pairs[-1][1]


def powers(monomials):
    return np.array([power for element in monomials.flat for power in element])


@pytest.mark.parametrize("seed", range(20))
def test_a_polynomial_s_degrees_products_and_terms_are_those_of_its_expansion(seed):
    spec, leaves, monomials = drawn(seed, STEPS)
    assert [degree([spec], leaf) for leaf in leaves] == powers(monomials).max(0).tolist()
    bounded, factors = regrouped(spec, REGROUP), powers(monomials).sum(1).max()
    assert (bounded.params["degree"], bounded.params["products"]) == (factors, factors - 1)
    terms = np.vectorize(Monomials.total)(monomials)
    np.testing.assert_array_equal(enclose(bounded.inputs[2])[0], terms)


@pytest.mark.parametrize("seed", range(10))
def test_with_recurrences_the_degrees_are_upper_bounds(seed):
    spec, leaves, monomials = drawn(seed, [*STEPS[:3], RECURRENCE, RECURRENCE])
    assert ([degree([spec], leaf) for leaf in leaves] >= powers(monomials).max(0)).all()
    bounded = regrouped(spec, REGROUP)
    assert bounded.params["degree"] >= powers(monomials).sum(1).max()
    np.testing.assert_allclose(enclose(bounded.inputs[2])[0], np.vectorize(Monomials.total)(monomials) * 1.0)


def test_more_monomials_than_float64_can_count_have_no_bound():
    def budget(factors, **declared):
        spec = describe(np.ones((16, 16)) / 3)
        for _ in range(factors - 1):
            spec = spec @ (np.ones((16, 16)) / 3)
        return enclose(regrouped(spec, REGROUP), **declared)[1].max()

    assert budget(13) < budget(15) == np.inf > budget(15, depth=60)
