"""The NaNs and infinities that sums require are those of Model/Specials.lean, for every few terms."""

import itertools
import math

import numpy as np
import pytest

import pybounds as pb
from pybounds.graph.evaluator import Evaluation
from tests.lean import run_lean

FINITE, ABOVE, BELOW, NAN = range(4)
TERMS = np.float32([1.5, math.inf, -math.inf, math.nan])
FACTORS = np.float32([0, 2, -3, math.inf, -math.inf, math.nan])


@pytest.fixture(scope="module")
def lean():
    """The tables of `add`, of `mul`, and of `ofSum` for three terms."""
    source = """def kinds : List ValueKind := [.finite, .above, .below, .nan]
    def factors : List FactorKind := [.zero, .positive, .negative, .above, .below, .nan]
    def table (found : List ValueKind) := IO.println (" ".intercalate (found.map (toString <| kinds.idxOf ·)))
    #eval table (kinds.flatMap fun a => kinds.map a.add)
    #eval table (factors.flatMap fun a => factors.map a.mul)
    #eval table (kinds.flatMap fun a => kinds.flatMap fun b => kinds.map fun c => .ofSum [a, b, c])"""
    lines = run_lean(source.replace("\n    ", "\n"), ["PyBounds.Model.Specials"])
    add, mul, of_sum = (np.array(line.split(), int) for line in lines)
    return {"add": add.reshape(4, 4), "mul": mul.reshape(6, 6), "sum": of_sum.reshape(4, 4, 4)}


def kind(x):
    return np.select([np.isnan(x), x == math.inf, x == -math.inf], [NAN, ABOVE, BELOW], FINITE)


def every(choices, length):
    return np.array(list(itertools.product(range(choices), repeat=length)))


def admitted(spec):
    """For each element, whether the kernel may give each kind."""
    evaluation = Evaluation(spec, pb.Arithmetic(profile="ieee"))
    with evaluation.running():
        found = evaluation.enclose()
    own = kind(found.value)[..., None] == range(4)
    overflow = np.asarray(False if found.overflow is None else found.overflow)[..., None]
    return own | np.asarray(found.budget == math.inf)[..., None] | (overflow & (np.arange(4) != FINITE))


def only(kinds):
    return kinds[..., None] == range(4)


def test_the_model_s_operations_are_those_of_the_hardware(lean):
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(kind(np.add.outer(TERMS, TERMS)), lean["add"])
        np.testing.assert_array_equal(kind(np.multiply.outer(FACTORS, FACTORS)), lean["mul"])


@pytest.mark.parametrize(
    "add",
    [
        lambda x: pb.sum(x, -1),
        lambda x: pb.mean(x, -1),
        lambda x: pb.cumsum(x, -1)[:, -1],
        lambda x: pb.tensor(x[:, 0]) + x[:, 1] + x[:, 2],
        lambda x: pb.matmul(x[:, :2], np.ones((2, 1), np.float32), x[:, 2:])[:, 0],
    ],
    ids=["sum", "mean", "cumsum", "add", "a bias"],
)
def test_a_sum_requires_just_the_proved_kind(lean, add):
    terms = every(4, 3)
    np.testing.assert_array_equal(admitted(add(TERMS[terms])), only(lean["sum"][*terms.T]))


def of_products(lean, left, right):
    return lean["sum"][*(lean["mul"][np.ix_(left[:, k], right[:, k])] for k in range(3))]


@pytest.mark.parametrize(
    "multiply",
    [lambda a, b: pb.matmul(a, b.T), lambda a, b: pb.conv1d(a[:, None], b[:, None])[..., 0]],
    ids=["matmul", "conv1d"],
)
def test_a_sum_of_products_requires_just_the_proved_kind(lean, multiply):
    rows = every(6, 3)
    found = admitted(multiply(FACTORS[rows], FACTORS[rows]))
    np.testing.assert_array_equal(found, only(of_products(lean, rows, rows)))


def test_a_factor_of_unknown_sign_admits_what_each_sign_gives(lean):
    left, right = every(6, 3)[:36], every(6, 3)
    found = admitted(pb.matmul(pb.tensor(FACTORS[left], error=np.float32([1, 0, 0])), FACTORS[right].T))
    possible = np.any(
        [only(of_products(lean, np.add(left, [sign, 0, 0]), right)) for sign in range(3)], axis=0
    )
    assert (found >= possible).all() and (found[..., FINITE] == possible[..., FINITE]).all()


def test_an_overflow_may_turn_an_infinity_into_a_nan_and_never_hides_one(lean):
    terms = every(4, 3)
    found = admitted(pb.sum(np.hstack([TERMS[terms], np.full((len(terms), 2), -3e38, np.float32)]), -1))
    proved = lean["sum"][*terms.T]
    assert (found >= only(proved)).all() and found[:, NAN].all()
    np.testing.assert_array_equal(found[proved == NAN], only(proved[proved == NAN]))
    assert not found[proved != FINITE, FINITE].any()
