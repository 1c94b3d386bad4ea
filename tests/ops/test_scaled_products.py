"""`scaled_matmul` beside kernels that scale before, between and after their sums."""

import ml_dtypes
import numpy as np
import pytest

import pybounds as pb
from pybounds.ops.products import scaled
from tests.enclosures import enclose

M, K, N, BLOCK = 6, 40, 20, 16
RNG = np.random.default_rng(0)
A, B = (RNG.standard_normal(shape).astype(ml_dtypes.float8_e4m3fn) for shape in [(M, K), (K, N)])
BIAS = RNG.standard_normal(N).astype(np.float32)


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.1, 3, shape).astype(np.float32)


def spread(scale, rows, columns, shape):
    return np.repeat(np.repeat(scale, rows, 0), columns, 1)[: shape[0], : shape[1]]


LAYOUTS = {
    "tensor": (scales(), scales(1), None, lambda p, q: (np.full((M, K), p), np.full((K, N), q))),
    "row": (
        scales(M, 1),
        scales(1, N),
        None,
        lambda p, q: (spread(p, 1, K, A.shape), spread(q, K, 1, B.shape)),
    ),
    "vector": (scales(M), scales(N), None, lambda p, q: (np.tile(p[:, None], K), np.tile(q, (K, 1)))),
    "block": (
        scales(M, 3),
        scales(3, 2),
        BLOCK,
        lambda p, q: (spread(p, 1, 16, A.shape), spread(q, 16, 16, B.shape)),
    ),
    "sizes": (
        scales(2, 3),
        scales(3, N),
        (4, 16, 1),
        lambda p, q: (spread(p, 4, 16, A.shape), spread(q, 16, 1, B.shape)),
    ),
}


def by_blocks(scale):
    def kernel(a, b, p, q):
        parts = (
            scale(a[:, k : k + BLOCK] @ b[k : k + BLOCK], p[:, k, None], q[k]) for k in range(0, K, BLOCK)
        )
        return sum(parts) + BIAS

    return kernel


KERNELS = [
    lambda a, b, p, q: (a * p) @ (b * q) + BIAS,
    by_blocks(lambda t, p, q: t * p * q),
    by_blocks(lambda t, p, q: t * (p * q)),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("pieces", [False, True])
def test_each_way_of_scaling_passes_and_a_wrong_scale_does_not(layout, pieces, monkeypatch):
    if pieces:
        monkeypatch.setattr(scaled, "_SIDE", 15)
        monkeypatch.setattr(scaled, "_STRETCH", 24)
    scale_a, scale_b, block, expand = LAYOUTS[layout]
    described = pb.scaled_matmul(A, B, scale_a, scale_b, BIAS, block=block)
    a, b, (p, q) = A.astype(np.float32), B.astype(np.float32), expand(scale_a, scale_b)
    for kernel in KERNELS:
        assert pb.compare(kernel(a, b, p, q), described).verdict == "pass"
    p[-1, 32:] *= 1 + 2**-9
    assert pb.compare(KERNELS[0](a, b, p, q), described).verdict == "mismatch"


def test_the_bias_is_added_after_scaling():
    wrong = (A.astype(np.float32) @ B.astype(np.float32) + BIAS) * np.float32(0.1)
    assert pb.compare(wrong, pb.scaled_matmul(A, B, 0.1, 1, BIAS)).verdict == "mismatch"


def test_blocks_limit_what_an_fp8_unit_loses():
    a, b = (RNG.uniform(1, 200, shape).astype(A.dtype) for shape in [(2, 1024), (1024, 2)])

    def share(*scaling, **block):
        value, budget = enclose(pb.scaled_matmul(a, b, *scaling, **block), profile="nvidia-sm90")
        return (budget / value).max()

    assert share(0.3, 0.7) > 1024 * 2**-13
    assert 128 * 2**-13 < share(scales(2, 8), scales(8, 2), block=128) < 132 * 2**-13


def test_exact_sums_leave_only_the_scales_to_round():
    a, b = np.ones((2, 256), A.dtype), np.ones((256, 2), A.dtype)
    a[1] = 0
    value, budget = enclose(pb.scaled_matmul(a, b, 0.5, 4), profile="nvidia-sm90")
    assert (budget[0] <= 3.01 * 2**-24 * value[0]).all() and not budget[1].any()


def test_stacks_broadcast_and_an_empty_sum_is_its_bias():
    a, p = np.stack([A, -A]), scales(2, M, 1)
    out = a.astype(np.float32) @ B.astype(np.float32) * p * 2
    assert pb.compare(out, pb.scaled_matmul(a, B, p, 2)).verdict == "pass"
    assert pb.compare(np.tile(BIAS, (M, 1)), pb.scaled_matmul(A[:, :0], B[:0], 1, 2, BIAS)).verdict == "pass"


def test_a_sum_may_overflow_before_it_is_scaled():
    large = np.full((1, 1), 1e30, np.float32)
    report = pb.compare(large * np.inf, pb.scaled_matmul(large, large, 1e-30, 1e-30))
    assert report.verdict == "unchecked"


@pytest.mark.parametrize(
    ("arguments", "block", "message"),
    [
        ((A, B, scales(M, 3), 1), None, "scale_a .* no block"),
        ((A, B, 1, scales(4, N)), BLOCK, "scale_b .* blocks of 16"),
        ((A, B, scales(2, M, 1), 1), None, "scale_a"),
        ((A, B, 1, 1), (1, 16), "block must be"),
        ((A, B, 1, 1), 0, "block must be"),
        ((A[0], B, 1, 1), None, "matrices"),
    ],
)
def test_bad_scales_are_named(arguments, block, message):
    with pytest.raises(pb.UsageError, match=message):
        pb.scaled_matmul(*arguments, block=block)
