"""Attention's gradients: the formulas against autograd, and the bounds against backward kernels."""

from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import pybounds as pb
from benchmarks.faults.flash import Flash
from tests.autograd import assert_matches_autograd, autograd

CAUSAL = pb.vjp(partial(pb.attention, causal=True))


def inputs(length, width, dtype, heads=(4, 2, 2, 4)):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(1, count, length, width)).astype(dtype) for count in heads]


def test_formulas_with_every_option():
    def spec(q, k, v, mask):
        out, lse = pb.attention(
            q, k, v, mask=mask, window=4, scale=0.7, softcap=2, align="bottom_right", return_lse=True
        )
        return out + lse[..., None]

    def function(q, k, v, mask):
        k, v = (x.repeat_interleave(2, 1) for x in (k, v))
        behind = torch.arange(5)[:, None] + 2 - torch.arange(7)
        scores = 2 * torch.tanh(q @ k.mT * 0.35) + mask
        scores = scores.masked_fill((behind < 0) | (behind >= 4), -torch.inf)
        return scores.softmax(-1) @ v + scores.logsumexp(-1, keepdim=True)

    rng = np.random.default_rng(0)
    shapes = [(2, 4, 5, 3), (1, 2, 7, 3), (1, 2, 7, 6), (4, 1, 7)]
    assert_matches_autograd(spec, function, *(rng.normal(size=shape) for shape in shapes))


def test_rows_with_no_key_have_no_gradient():
    mask = np.random.default_rng(1).random((6, 6)) < 0.7
    mask[2] = False
    spec, function = partial(pb.attention, mask=mask), partial(sdpa, attn_mask=torch.from_numpy(mask))
    assert_matches_autograd(spec, function, *(x[0, 0] for x in inputs(6, 3, float)[:3]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_torch_passes(dtype):
    arrays = [torch.from_numpy(x).to(dtype) for x in inputs(48, 32, float)]
    pb.assert_close(autograd(partial(sdpa, is_causal=True, enable_gqa=True), *arrays), CAUSAL(*arrays))


@pytest.mark.parametrize(
    ("method", "fault", "verdicts"),
    [
        ("nothing", None, ["pass", "pass", "pass"]),
        ("correction", lambda *_: np.float32(0), ["mismatch", "mismatch", "pass"]),
        ("over_group", lambda _, dk: dk[:, :, 0], ["pass", "mismatch", "pass"]),
    ],
    ids=["correct", "no row correction", "no sum over the group"],
)
def test_flash_backward_on_ordinary_inputs(method, fault, verdicts):
    arrays = inputs(64, 64, ml_dtypes.bfloat16)
    kernel = type("Changed", (Flash,), {method: fault})(causal=True)
    report = pb.compare(kernel.backward(*arrays), CAUSAL(*arrays))
    assert [output.verdict for output in report.outputs] == verdicts


def test_the_hint_names_what_torch_needs_over_many_blocks():
    q, k = torch.zeros(1, 1, 4096, 64).bfloat16(), torch.ones(1, 1, 4, 64).bfloat16()
    grad = torch.linspace(1, 2, 64).bfloat16().expand(q.shape).contiguous()
    dv, expected = autograd(sdpa, q, k, k, grad)[2], pb.vjp(pb.attention)(q, k, k, grad)[2]
    steps = {"matmul": {"partials": "bfloat16", "partial_roundings": 16}}
    assert f"steps={steps}" in pb.compare(dv, expected).hints[0]
    pb.assert_close(dv, expected, steps=steps)


def test_a_soft_cap_has_its_own_slope():
    arrays, kernel = inputs(24, 16, np.float16), Flash(softcap=2.0, scale=0.3)
    expected = pb.vjp(partial(pb.attention, softcap=2, scale=0.3))(*arrays)
    pb.assert_close(kernel.backward(*arrays), expected)
    dq = replace(kernel, softcap=2.2).backward(*arrays)[0]
    assert pb.compare(dq, expected[0]).verdict == "mismatch"
