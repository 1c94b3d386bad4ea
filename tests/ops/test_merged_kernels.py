"""Arrangements that the docs admit, on inputs that push each to its limit."""

import ml_dtypes
import numpy as np
import pytest

import pybounds as pb

F32 = np.float32


def by_logaddexp(out, lse, part, part_lse):
    merged = np.logaddexp(lse, part_lse)
    return out * np.exp(lse - merged) + part * np.exp(part_lse - merged), merged


def by_sigmoid(out, lse, part, part_lse):
    """As ring-flash-attention has it."""
    return out - (out - part) / (1 + np.exp(lse - part_lse)), lse + np.logaddexp(F32(0), part_lse - lse)


def ring(q, k, v, split, merge):
    state = None
    for start in range(0, len(k), split):
        scores = q @ k[start : start + split].T
        peak = scores.max(-1, keepdims=True)
        weights = np.exp(scores - peak)
        total = weights.sum(-1, keepdims=True)
        part = weights @ v[start : start + split] / total, peak + np.log(total)
        state = merge(*state, *part) if state else part
    return state[0], state[1][:, 0]


@pytest.mark.parametrize("merge", [by_logaddexp, by_sigmoid])
@pytest.mark.parametrize(("top", "split"), [(1000, 16), (1000, 1), (-130, 1), (17, 2)])
def test_attention_that_merges_splits_in_turn_by_log_sum_exp_passes(top, split, merge):
    """One key leads. Each merge then rounds away the next split's share, or rounds it up."""
    q, v = np.ones((1, 1), F32), np.ones((1024, 1), F32)
    for share in (0.45, 0.55):
        k = np.full_like(v, top + np.log(np.spacing(F32(abs(top))) * share / split))
        k[0] = top
        report = pb.compare(
            ring(q, k, v, split, merge), pb.attention(q, k, v, return_lse=True), estimate=False
        )
        report.assert_pass()


@pytest.mark.parametrize(
    ("merge", "top", "split", "blamed"),
    [(by_logaddexp, 1000, 1, False), (by_sigmoid, 1000, 16, False), (by_sigmoid, 65, 1, True)],
)
def test_only_a_merge_by_sigmoid_of_tiny_splits_is_blamed_where_the_values_cancel(merge, top, split, blamed):
    """The running log-sum-exp rounds every light split away, and a sigmoid then overweighs the last key."""
    q, v = np.ones((1, 1), F32), np.ones((1024, 1), F32)
    k = np.full_like(v, top + np.log(np.spacing(F32(top)) * 0.45 / split))
    k[0], k[-1], v[-1] = top, top, -1
    report = pb.compare(ring(q, k, v, split, merge)[0], pb.attention(q, k, v), estimate=False)
    assert (report.verdict == "mismatch") == blamed


def test_merges_cost_little_where_one_key_has_all_the_weight():
    q, v = np.ones((1, 1), F32), np.ones((4096, 1), F32)
    k = np.full_like(v, 60)
    k[7] = 100
    assert pb.compare(v[:1] * F32(1 + 2**-9), pb.attention(q, k, v)).verdict == "mismatch"


def by_blocks(x, block, partials):
    blocks = x.reshape(len(x), -1, block)
    means = blocks.sum(-1).astype(partials).astype(F32) / F32(block)
    squares = ((blocks - means[..., None]) ** 2).sum(-1)
    mean, total = means[:, 0], squares[:, 0]
    for j in range(1, means.shape[1]):
        gap, share = means[:, j] - mean, F32(1 / (j + 1))
        total = total + squares[:, j] + gap * gap * F32(block * j) * share
        mean = mean + gap * share
    return (x - mean[:, None]) / np.sqrt(total / F32(x.shape[1]) + F32(1e-5))[:, None]


@pytest.mark.parametrize("partials", [ml_dtypes.bfloat16, np.float16])
@pytest.mark.parametrize("block", [2, 8])
def test_layer_norm_by_merged_blocks_whose_sums_pass_through_partials_passes(block, partials):
    rng = np.random.default_rng(0)
    x = np.zeros((6, 64), F32)
    # The sum of each of these blocks loses almost half a step.
    lossy = F32(2 + 0.98 * float(ml_dtypes.finfo(partials).eps))
    x[0, :block], x[1, :32] = lossy, lossy
    x[2, :32], x[2, 32:] = lossy, -lossy
    x[3], x[4] = np.sort(rng.standard_normal(64)), 3 + rng.standard_normal(64)
    out, spec = by_blocks(x, block, partials), pb.layer_norm(x, eps=1e-5)
    pb.assert_close(out, spec, partials=partials)
    assert pb.compare(out, spec).verdict == "mismatch"
    assert pb.compare(out * F32(1.02), spec, partials=partials).verdict == "mismatch"
