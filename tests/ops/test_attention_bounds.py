"""Attention's enclosures against mpmath: the exact result, and a recurrence that rounds to do harm."""

from functools import reduce
from operator import mul

import mpmath
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from mpmath import mpf

import pybounds as pb
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import round_to
from tests.enclosures import enclose

WIDTH, COLUMNS = 3, 2


@st.composite
def rows(draw):
    """One query, its keys, values and mask in one format, and the options."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype, keys = draw(st.sampled_from(["float32", "float16", "float64"])), draw(st.integers(1, 12))
    logits, values = draw(st.sampled_from([0.01, 1, 6, 40])), draw(st.sampled_from([-22, -14, 0, 10]))
    q, k = rng.normal(size=(1, WIDTH)) * logits, rng.normal(size=(keys, WIDTH))
    v = rng.normal(size=(keys, COLUMNS)) * 2.0 ** rng.integers(values - 8, values + 1, (keys, COLUMNS))
    mask = np.append(0, rng.choice([0, 0, 1.5, -9, -6e4], keys - 1))
    options = {
        "scale": draw(st.sampled_from([0.125, 0.3, -2.0])),
        "softcap": draw(st.sampled_from([None, 5.0])),
    }
    return [x.astype(dtype) for x in (q, k, v, mask)], options, rng


def recurrence(arrays, options, blocks, acc, narrow):
    """The outputs and the log-sum-exp. `acc` and `narrow` are applied wherever a kernel rounds."""
    (q,), k, v, mask = (np.vectorize(mpf, otypes=[object])(x.astype(float)) for x in arrays)

    def dot(a, b, total=0):
        for x, y in zip(a, b, strict=True):
            total = acc(total + acc(x * y))
        return total

    scores = [acc(dot(q, key) * acc(mpf(options["scale"]))) for key in k]
    if cap := options["softcap"]:
        scores = [acc(cap * acc(mpmath.tanh(acc(s / cap)))) for s in scores]
    scores = [acc(s + m) for s, m in zip(scores, mask, strict=True)]
    top, total, outs = min(scores), 0, [0] * COLUMNS
    for block in blocks:
        before, top = top, max(top, *(scores[j] for j in block))
        factor, *weights = (acc(mpmath.exp(acc(s - top))) for s in (before, *(scores[j] for j in block)))
        total = dot(weights, [1] * len(block), acc(total * factor))
        outs = [dot(map(narrow, weights), v[block, d], acc(outs[d] * factor)) for d in range(COLUMNS)]
    return [*(acc(out / total) for out in outs), acc(top + acc(mpmath.log(total)))]


def rounding(dtype, directions):
    format = get_format(dtype)

    def apply(x):
        if not x:
            return x
        step = mpf(2) ** (max(mpmath.frexp(x)[1] - 1, format.min_exponent) + 1 - format.precision)
        return directions()(x / step) * step

    return apply


def assert_enclosed(results, arrays, options, **declared):
    described = pb.attention(*arrays[:3], mask=arrays[3], return_lse=True, **options)
    values, budgets = (
        np.append(*pair) for pair in zip(*(enclose(d, **declared) for d in described), strict=True)
    )
    assert np.isfinite(budgets).all()
    for result, value, budget in zip(results, values, budgets, strict=True):
        assert abs(result - mpf(value)) <= budget


@settings(max_examples=20, derandomize=True, deadline=None)
@given(rows())
def test_the_exact_result_is_enclosed(row):
    arrays, options, _ = row
    with mpmath.workprec(200):
        exact = recurrence(arrays, options, [list(range(len(arrays[1])))], mpf, mpf)
        assert_enclosed(exact, arrays, options, acc="float64")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(rows(), st.sampled_from(["nearest", "up", "down", "random"]))
def test_any_blocks_and_any_roundings_are_enclosed(row, direction):
    arrays, options, rng = row
    keys, dtype = len(arrays[1]), arrays[0].dtype.name
    blocks = [list(block) for block in np.array_split(rng.permutation(keys), rng.integers(1, keys + 1))]
    fixed = {"nearest": mpmath.nint, "up": mpmath.ceil, "down": mpmath.floor}

    def directions():
        return fixed[rng.choice(["up", "down"]) if direction == "random" else direction]

    acc = rounding("float64" if dtype == "float64" else "float32", directions)
    with mpmath.workprec(200):
        results = recurrence(arrays, options, blocks, acc, rounding(dtype, directions))
        assert_enclosed(results, arrays, options, rounding="nearest" if direction == "nearest" else "any")


def test_the_rounding_of_the_probabilities_is_nearly_attained():
    """Each weight lies beside a tie of float16, on the side that its value's sign makes the worse."""
    signs = np.resize([1.0, -1.0], 64)
    q, k, v = np.ones((1, 1), np.float16), np.zeros((64, 1), np.float16), signs[:, None].astype(np.float16)
    mask = np.append(0, np.log(0.5 + 2.0**-12 + 2e-6 * signs[1:])).astype(np.float32)
    weights = np.exp(mask.astype(float))
    held = round_to(weights, get_format("float16"), "nearest") @ signs / weights.sum()
    value, budget = enclose(pb.attention(q, k, v, mask=mask))
    assert 0.75 < abs(held - value.item()) / budget.item() <= 1


def backward(arrays, upstream, options, acc, narrow, *, from_output):
    """dQ, dK, dV and the mask's gradient, as one list, from the output and log-sum-exp of `recurrence`."""
    (q,), k, v, mask, (grad,), (lse_grad,) = (
        np.vectorize(mpf, otypes=[object])(x.astype(float)) for x in (*arrays, *upstream)
    )
    *out, lse = recurrence(arrays, options, [list(range(len(k)))], acc, narrow)
    scale, cap = acc(mpf(options["scale"])), options["softcap"]

    def dot(a, b):
        return reduce(lambda total, term: acc(total + acc(term)), map(mul, a, b), 0)

    scores, slopes = [acc(dot(q, key) * scale) for key in k], [1] * len(k)
    if cap:
        levels = [acc(mpmath.tanh(acc(s / cap))) for s in scores]
        scores, slopes = [acc(cap * t) for t in levels], [acc(1 - acc(t * t)) for t in levels]
    p = [narrow(acc(mpmath.exp(acc(acc(s + m) - lse)))) for s, m in zip(scores, mask, strict=True)]
    dp = [dot(grad, row) for row in v]
    correction = acc((dot(grad, map(narrow, out)) if from_output else dot(p, dp)) - lse_grad)
    ds = [acc(weight * acc(each - correction)) for weight, each in zip(p, dp, strict=True)]
    sloped = [narrow(acc(x)) for x in map(mul, ds, slopes)]
    dq = [acc(dot(sloped, column) * scale) for column in k.T]
    dk = [acc(acc(x * each) * scale) for x in sloped for each in q]
    return [*dq, *dk, *(acc(weight * each) for weight in p for each in grad), *map(narrow, ds)]


@settings(max_examples=8, derandomize=True, deadline=None)
@given(rows(), st.sampled_from(["exact", "nearest", "up", "down"]), st.booleans(), st.booleans())
def test_gradients_with_any_roundings_are_enclosed(row, direction, from_output, through_lse):
    arrays, options, rng = row
    dtype = arrays[0].dtype.name
    upstream = [
        (rng.normal(size=(1, COLUMNS)) / 64).astype(dtype),
        (rng.normal(size=1) * through_lse).astype(dtype),
    ]
    spec = pb.vjp(
        lambda q, k, v, mask: pb.attention(q, k, v, mask=mask, return_lse=True, **options), outputs=2
    )
    described = spec(*arrays, upstream[0], upstream[1] if through_lse else None)
    fixed = {"nearest": mpmath.nint, "up": mpmath.ceil, "down": mpmath.floor}.get(direction)
    acc, narrow = (
        rounding(each, lambda: fixed) for each in ("float64" if dtype == "float64" else "float32", dtype)
    )
    declared = {"rounding": "nearest" if direction == "nearest" else "any"} if fixed else {"acc": "float64"}
    enclosures = [np.reshape(enclose(each, **declared), (2, -1)) for each in described]
    values, budgets = np.concatenate(enclosures, axis=1)
    assert np.isfinite(budgets).all()
    with mpmath.workprec(200):
        roundings = (acc, narrow) if fixed else (mpf, mpf)
        results = backward(arrays, upstream, options, *roundings, from_output=from_output)
        for result, value, budget in zip(results, values, budgets, strict=True):
            assert abs(result - mpf(value)) <= budget
