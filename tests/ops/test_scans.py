import math
import operator

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pybounds as pb
from pybounds.arrays import convert
from pybounds.graph import tiles
from tests.autograd import assert_matches_autograd, autograd
from tests.enclosures import enclose, rationals, rounded, share_used


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


@pytest.fixture
def short_tiles(monkeypatch):
    monkeypatch.setitem(tiles.tile_shape.__kwdefaults__, "elements", 5)


def doubling_scan(x, op, store):
    """Hillis and Steele's parallel scan, along the last axis."""
    x, distance = x.copy(), 1
    while distance < x.shape[-1]:
        x[..., distance:] = store(op(x[..., distance:], x[..., :-distance]))
        distance *= 2
    return x


@pytest.mark.parametrize(("scan", "op"), [(pb.cumsum, operator.add), (pb.cumprod, operator.mul)])
@pytest.mark.parametrize("relative", [0, 2.0**-6])
@pytest.mark.usefixtures("short_tiles")
def test_a_parallel_scan_that_truncates_and_underflows_is_inside(scan, op, relative):
    x = (normal(6, 12) * np.logspace(-2, 0, 6)[:, None]).astype(np.float16)
    error = abs(x).astype(np.float64) * relative
    held = rationals(x) + rationals(error * np.sign(x))
    computed = doubling_scan(held, op, lambda exact: rounded(exact, "float16", math.trunc))
    declared = {"acc": "float16", "rounding": "toward_zero"}
    assert share_used(computed, scan(pb.tensor(x, error=error)), **declared) > 0.2
    if scan is pb.cumprod:
        assert share_used(computed[:, -1], pb.prod(pb.tensor(x, error=error), 1), **declared) > 0


def test_a_product_that_underflows_and_is_then_scaled_up_is_inside():
    x = np.float32([1e-30, 1e-14, 1e30])
    assert pb.compare(np.prod(x), pb.prod(x)).verdict == "unchecked"


@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
@pytest.mark.parametrize("framework", [np, torch])
def test_stock_scans_pass_and_a_shifted_one_does_not(name, framework, monkeypatch):
    monkeypatch.setattr(convert, "JUDGED_IN_PLACE", {"cpu"})
    x = framework.asarray(1 + normal(40, 3) / 8)
    out, scan = getattr(framework, name)(x, 0), getattr(pb, name)
    shifted = framework.concatenate([x[:1] * 0 + (name == "cumprod"), out[:-1]])
    pb.assert_close(out, scan(x, 0), min_certified=1)
    pb.assert_close(shifted, scan(x, 0, exclusive=True), min_certified=1)
    assert pb.compare(shifted, scan(x, 0)).verdict == "mismatch"


def test_prod_takes_any_axes():
    x = normal(3, 4, 5)
    for axis, keepdims in [(None, False), (1, True), ((0, -1), False)]:
        pb.assert_close(x.prod(axis, keepdims=keepdims), pb.prod(x, axis, keepdims=keepdims), min_certified=1)
    pb.assert_close(np.ones(3, np.float32), pb.prod(x[:, :0, 0], 1))


@pytest.mark.usefixtures("short_tiles")
def test_sums_of_integers_and_products_with_a_zero_are_exact():
    x = np.float32([3, -7, 2, 5, 0, 9, 1.5, 4, 8, 1, 2])
    assert not enclose(pb.cumsum(x))[1].any()
    assert not enclose(pb.cumprod(x))[1][4:].any()


@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
@pytest.mark.usefixtures("short_tiles")
def test_a_nan_or_an_infinity_is_due_from_where_it_stands(name):
    x = np.full((3, 12), 1.25, np.float32)
    x[0, 3], x[1, 2], x[1, 7], x[2, 9] = np.nan, np.inf, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        out = getattr(np, name)(x, 1)
    pb.assert_close(out, getattr(pb, name)(x))
    assert pb.compare(np.nan_to_num(out), getattr(pb, name)(x)).invalid == (~np.isfinite(out)).sum()


POOLS = [
    ("max_pool2d", 2, {}),
    ("max_pool2d", (3, 2), {"stride": (2, 1), "padding": 1, "dilation": (1, 2), "ceil_mode": True}),
    ("avg_pool2d", 2, {}),
    ("avg_pool2d", 3, {"stride": 2, "padding": 1, "ceil_mode": True}),
    ("avg_pool2d", (2, 3), {"stride": 1, "padding": 1, "count_include_pad": False}),
]


@pytest.mark.parametrize(("name", "kernel", "options"), POOLS)
def test_pooling_passes_forward_and_backward(name, kernel, options):
    def call(library):
        return lambda x: getattr(library, name)(x, kernel, **options)

    x = torch.from_numpy(normal(2, 3, 8, 7))
    for each in (x, x.bfloat16()):
        pb.assert_close(call(F)(each), call(pb)(each))
    assert pb.compare(call(F)(x.roll(1, -1)), call(pb)(x)).verdict == "mismatch"
    assert_matches_autograd(call(pb), call(F), x.double().round().numpy())


@pytest.mark.parametrize(
    "options", [{"kernel_size": 9}, {"padding": 2}, {"stride": 0}, {"stride": (1, 1, 1)}]
)
def test_a_window_that_does_not_fit_is_an_error(options):
    with pytest.raises(pb.UsageError, match=r"does not fit|takes one integer"):
        pb.max_pool2d(normal(4, 4), **{"kernel_size": 2, **options})


@pytest.mark.parametrize(
    "function",
    [
        lambda lib, x: lib.cumsum(x, 0),
        lambda lib, x: lib.cumprod(x, 1),
        lambda lib, x: lib.prod(x, 1),
        lambda _, x: x[[0, 3, 3, -1, 0, 3, 3, 2]],
        lambda _, x: x[np.array([[1], [1]]), np.array([4, 0, 4])],
    ],
)
def test_gradients_match_autograd_with_zeros_and_repeats(function):
    x = normal(5, 6, dtype=np.float64)
    x[1, 2] = x[2, 1] = x[2, 4] = 0
    assert_matches_autograd(lambda x: function(pb, x), lambda x: function(torch, x), x)


@pytest.mark.parametrize(
    "function",
    [lambda lib, x: (F if lib is torch else pb).max_pool2d(x, 2), lambda lib, x: lib.clamp(x, -1, 1)],
)
def test_a_gradient_may_or_may_not_pass_a_nan(function):
    x = torch.from_numpy(normal(1, 6, 6))
    x[0, 1, 0] = math.nan
    grad = torch.ones_like(function(torch, x))
    (found,) = autograd(lambda x: function(torch, x), x, grad)
    (expected,) = pb.vjp(lambda x: function(pb, x))(x, grad)
    pb.assert_close(found, expected)
    assert pb.compare(found.flip(1), expected).verdict == "mismatch"
