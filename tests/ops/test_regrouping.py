"""`regroup=True` admits other arrangements of a polynomial, and still sees faults."""

import math

import numpy as np
import pytest
import torch

import pybounds as pb
from benchmarks.faults.recurrences import chunked_gla, gla_spec
from tests.enclosures import judged

RNG = np.random.default_rng()


@pytest.fixture(autouse=True)
def seeded():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def test_a_distributed_product_needs_the_declaration():
    x, mean, scale = 1000 + normal(64), np.float32(1000), normal(64)
    out, spec = x * scale - mean * scale, (pb.tensor(x) - mean) * scale
    assert judged(out, spec).verdict == "mismatch"
    pb.assert_close(out, spec, regroup=True)
    assert judged(out * np.float32(1.01), spec, regroup=True).verdict == "mismatch"


def test_it_reaches_through_moves_and_stops_at_a_function():
    x, y, z = 1000 + normal(4, 8), 1000 + normal(8, 4), normal(4, 8) / 4
    spec = pb.exp((pb.tensor(x) - pb.tensor(y).T).T / z.T / 64)[::2]
    out = np.exp((x / z - y.T / z).T / 64)[::2]
    assert not judged(out, spec)
    report = pb.assert_close(out, spec, regroup=True)
    assert "PyBounds.regroup_error" in report.theorems


def test_a_low_rank_product_may_go_in_either_order():
    x, down, up = normal(8, 64), normal(64, 4), normal(4, 16)
    down[:, 1] = -down[:, 0]
    up[1] = up[0] * np.float32(1 + 2**-12)
    up[2:] = 0
    spec = pb.matmul(x, pb.matmul(down, up))
    pb.assert_close(x @ down @ up, spec, regroup=True, min_certified=0)
    pb.assert_close(x @ down @ up, pb.einsum("mk,kr,rn->mn", x, down, up), min_certified=0)


def test_the_bound_counts_only_nonzero_monomials():
    a, b, c = normal(4, 512), normal(512, 512), normal(512, 4)
    sparse = np.where(np.eye(512, dtype=bool), b, 0)

    def resolution(b):
        return judged(a @ b @ c, pb.matmul(a, b) @ c, regroup=True).resolution

    assert resolution(sparse) < resolution(b) / 100


def test_small_integers_are_exact_in_any_arrangement_so_one_lost_term_shows():
    x, codes = (
        RNG.integers(1, 3, (2, 8192)).astype(np.float32),
        RNG.integers(0, 16, (8192, 3)).astype(np.float32),
    )
    spec, out = x @ ((pb.tensor(codes) - 8) * 0.125), (x @ codes - 8 * x.sum(1, keepdims=True)) / 8
    assert "PyBounds.regroup_exact" in pb.assert_close(out, spec, regroup=True).theorems
    assert judged(out + np.float32(0.125), spec, regroup=True).outside == out.size
    # Past the accumulator's width, or with a condition in doubt, there is a bound again.
    assert judged(out + np.float32(0.125), spec, regroup=True, intermediates="float16").outside == 0
    doubtful = pb.where(pb.tensor(np.float32(1), error=2) > 0, pb.tensor(x) * 2, 0) + 1
    assert not judged(np.ones_like(x), doubtful, regroup=True).outside


def test_the_worst_rounding_of_a_full_expansion_is_inside():
    """Every product and every sum of (a₁ + … + a₁₆)(b₁ + … + b₁₆), term by term, rounds up in float16."""
    a, b = (1 + RNG.random((2, 32, 16))).astype(np.float16)

    def up(x):
        near = x.astype(np.float16)
        return np.where(near < x, np.nextafter(near, np.float16(math.inf)), near).astype(np.float64)

    total = np.zeros(32)
    for i, j in np.ndindex(16, 16):
        total = up(total + up(a[:, i].astype(np.float64) * b[:, j]))
    spec, declared = pb.sum(a, 1) * pb.sum(b, 1), {"acc": "float16", "rounding": "up"}
    assert judged(total, spec, **declared).verdict == "mismatch"
    assert pb.assert_close(total, spec, regroup=True, **declared).worst_ratio > 0.15


def test_chunks_may_take_decays_from_sums_of_logarithms():
    q, k, v, g = normal(96, 8), normal(96, 8), normal(96, 4), -abs(normal(96, 8)) / 2
    spec = gla_spec(*map(pb.tensor, (q, k, v, g)))
    report = pb.assert_close(chunked_gla(q, k, v, g), spec, regroup=True, min_certified=0.9)
    assert any("logarithms" in text for text in report.assumptions)
    assert judged(chunked_gla(q, k, v, g, diagonal=-1), spec, regroup=True).verdict == "mismatch"


def test_a_narrow_intermediate_is_a_fault_until_declared():
    x, down, up = (abs(normal(*shape)) for shape in [(8, 4), (4, 2), (2, 16)])
    out, spec = x @ (down @ up).astype(np.float16), pb.matmul(x, down) @ up
    assert judged(out, spec, regroup=True).verdict == "mismatch"
    pb.assert_close(out, spec, regroup=True, intermediates="float16")


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 4), (1, 4, 5)]),
        ("...ij,jk", [(2, 3, 4), (4, 5)]),
        ("ii->i", [(4, 4)]),
        ("ii", [(4, 4)]),
        ("i,j->ji", [(3,), (4,)]),
        ("ij,k->", [(3, 2), (4,)]),
        ("bn,anm,bm->ba", [(2, 5), (3, 5, 4), (2, 4)]),
        ("...a,...a,->...", [(2, 1, 3), (4, 3), ()]),
    ],
)
def test_einsum_agrees_with_torch(subscripts, shapes):
    operands = [torch.from_numpy(np.asarray(normal(*shape))) for shape in shapes]
    pb.assert_close(
        torch.einsum(subscripts, *operands).clone(), pb.einsum(subscripts, *operands), min_certified=0.9
    )


@pytest.mark.parametrize("subscripts", ["ij->i", "ij,jk->x", "ij,ij->ii", "i1,jk", "ij,kji", "ij,jk"])
def test_einsum_refuses_subscripts_that_do_not_fit(subscripts):
    with pytest.raises(pb.UsageError, match="einsum"):
        pb.einsum(subscripts, normal(2, 3), normal(2, 3))
