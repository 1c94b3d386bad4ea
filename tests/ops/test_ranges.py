"""An inner value may overflow where its exact size, plus its proved error, passes a format's range."""

import math

import numpy as np
import pytest

import pybounds as pb
from tests.enclosures import enclose, judged

HALF = {"intermediates": "float16"}


def bounded(spec, **declared):
    return bool(np.isfinite(enclose(spec, **declared)[1]).all())


def scaled_block(scale):
    """A Q8_0 block whose codes are all 100."""
    return np.concatenate([np.float16([scale]).view(np.uint8), np.full(32, 100, np.uint8)])


def single(*values):
    return np.float32(values)


# Each spec holds one inner value of about `size`.
SPECS = {
    "a row's total": (lambda size: pb.softmax(np.zeros(size, np.float32)), HALF),
    "a row's subtotal": (
        lambda size: pb.logsumexp(np.append(np.zeros(size, np.float32), np.float32(30))),
        {"partials": "float16", "depth": 20},
    ),
    "rope": (lambda size: pb.rope(single(size, size) / 2, single(1), single(1), pairing="half"), HALF),
    "a recurrence": (lambda size: pb.recurrence(single(1, 4), single(size / 4, 0)), {"acc": "float16"}),
    "a product": (lambda size: pb.prod(single(size / 4, 4, 1 / 4)), {"acc": "float16"}),
    "a block's values": (lambda size: pb.dequantize(scaled_block(size / 100), "Q8_0"), HALF),
    "a reciprocal": (lambda size: pb.tensor(single(2**-10)) / single(1 / size), {"acc": "float16"}),
    "a square root": (lambda size: pb.rsqrt(single(size * size)), HALF),
}


@pytest.mark.parametrize("name", SPECS)
def test_only_the_very_top_of_the_range_is_excused(name):
    spec, declared = SPECS[name]
    assert bounded(spec(62000), **declared)
    assert not bounded(spec(65500), **declared)


def test_roundings_may_carry_a_product_past_twice_its_exact_size():
    factors = np.append(np.float16(1024), np.full(3400, 1 + 2**-10, np.float16))
    product = np.float16(1)
    with np.errstate(over="ignore"):
        for factor in factors:
            exact, product = float(product) * float(factor), product * factor
            product = np.nextafter(product, np.float16(math.inf)) if float(product) < exact else product
    assert product == math.inf and 2 * np.prod(factors, dtype=float) < 65504
    assert judged(np.float32(product), pb.prod(factors), acc="float16", rounding="any").verdict in (
        "pass",
        "unchecked",
    )


def test_a_log_sum_exp_may_overflow_where_the_log_probabilities_do_not():
    x = single(70000, 69999)
    with np.errstate(over="ignore"):
        out = x - np.float16(np.logaddexp(*x))
    assert np.isinf(out).all() and judged(out, pb.log_softmax(x), **HALF).verdict in ("pass", "unchecked")
    assert judged(out, pb.log_softmax(x - 10000), **HALF).verdict == "invalid"
