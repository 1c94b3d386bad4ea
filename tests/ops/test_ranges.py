"""An inner value may overflow where its exact size, plus its proved error, passes a format's range."""

import math

import numpy as np
import pytest

import pybounds as pb
from tests.enclosures import enclose, judged, rationals, rounded
from tests.ops.table import gradient_of

HALF = {"intermediates": "float16"}


def bounded(spec, **declared):
    return bool(np.isfinite(enclose(spec, **declared)[1]).all())


def scaled_block(scale):
    """A Q8_0 block whose codes are all 100."""
    return np.concatenate([np.float16([scale]).view(np.uint8), np.full(32, 100, np.uint8)])


def single(*values):
    return np.float32(values)


def smoothed(logits, **options):
    return pb.cross_entropy(np.float32(logits), np.zeros(len(logits), int), label_smoothing=0.5, **options)


silu_gradient = gradient_of(pb.silu)

# Each spec holds one inner value of about `size`.
SPECS = {
    "a row's total": (lambda size: pb.softmax(np.zeros(size, np.float32)), HALF),
    "a row's subtotal": (
        lambda size: pb.logsumexp(np.append(np.zeros(size, np.float32), np.float32(30))),
        {"partials": "float16", "depth": 20},
    ),
    "rope": (lambda size: pb.rope(single(size, size) / 2, single(1), single(1), pairing="half"), HALF),
    "a recurrence": (lambda size: pb.recurrence(single(1, 4), single(size / 4, 0)), {"acc": "float16"}),
    "a recurrence's decays": (
        lambda size: pb.recurrence(single(size / 100, 99), single(0, 0)),
        {"acc": "float16"},
    ),
    "gelu before it is halved": (lambda size: pb.gelu(single(size / 2)), HALF),
    "its approximation": (lambda size: pb.gelu(single(size / 2), "tanh"), HALF),
    "a smoothed row's logits": (lambda size: smoothed(np.full((1, 64), size / 64), reduction="none"), HALF),
    "all the smoothed rows'": (lambda size: smoothed(np.full((8, 8), size / 64)), HALF),
    "a gradient's other order": (lambda size: silu_gradient(single(-128), single(size / 128)), HALF),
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


def excused(out, spec, **declared):
    """Whether the kernel's result is not finite, and is not blamed for that."""
    return not np.isfinite(out).all() and judged(out, spec, **declared).verdict in ("pass", "unchecked")


@np.errstate(over="ignore", invalid="ignore")
def test_a_chunk_may_apply_its_first_decay_to_a_state_of_zero():
    a, b = single(1e30, 1e10), single(1, 1)
    out = np.cumprod(a) * np.float32(0) + single(1, 1e10)
    assert excused(out, pb.recurrence(a, b))
    assert judged(out, pb.recurrence(single(1e20, 1e10), b)).verdict == "invalid"


def test_roundings_may_carry_a_smoothed_sum_past_the_range():
    logits, total = np.full((420, 2), 72.5), 0
    for row in logits:
        total = rounded(total + rationals(row.sum()), "float16", math.ceil)
    assert 1.07 * logits.sum() < 65504 < total
    declared = {"acc": "float16", "rounding": "any"}
    assert excused(np.float32(-math.inf), smoothed(logits), **declared)
    assert judged(np.float32(-math.inf), smoothed(logits[:200]), **declared).verdict == "invalid"


def test_two_roundings_may_carry_a_gradients_other_order_past_the_range():
    x, grad = single(-128.5), single(509)
    assert rounded(rationals(x * grad), "bfloat16", math.floor) < -65504 < x * grad
    declared = {"acc": "bfloat16", "intermediates": "float16", "rounding": "any"}
    assert excused(single(math.nan), silu_gradient(x, grad), **declared)


@pytest.mark.parametrize(("loss", "rows"), [(20, 3100), (2.0**-10, 62000)], ids=["total", "count"])
def test_a_mean_loss_may_hold_its_total_and_its_count(loss, rows):
    def mean(rows):
        return pb.cross_entropy(
            np.tile(single(0, math.log(math.expm1(loss))), (rows, 1)), np.zeros(rows, int)
        )

    assert bounded(mean(rows), **HALF) and not bounded(mean(rows * 11 // 10), **HALF)
