"""Causal flash attention in Triton. `python examples/triton_attention.py` checks it and its faulty twin."""

import os
from functools import partial

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

import pybounds as pb  # noqa: E402

TILE = 16


@triton.jit
def attention_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, length, scale, D: tl.constexpr, TILE: tl.constexpr, FAULTY: tl.constexpr
):
    head = tl.program_id(1).to(tl.int64) * length * D
    queries = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    features = tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + head + queries * D + features, mask=queries < length, other=0.0)
    peak = tl.full((TILE, 1), -float("inf"), tl.float32)
    total = tl.zeros((TILE, 1), tl.float32)
    out = tl.zeros((TILE, D), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        keys = start + tl.arange(0, TILE)[:, None]
        k = tl.load(k_ptr + head + keys * D + features, mask=keys < length, other=0.0)
        v = tl.load(v_ptr + head + keys * D + features, mask=keys < length, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        scores = tl.where(tl.trans(keys) <= queries, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, decay = tl.exp(scores - higher), tl.exp(peak - higher)
        if FAULTY:  # The weights pass through float16, whatever the inputs' type.
            weights = weights.to(tl.float16).to(tl.float32)
        total = total * decay + tl.sum(weights, 1, keep_dims=True)
        out = out * decay + tl.dot(weights.to(v.dtype), v, input_precision="ieee")
        peak = higher
    tl.store(out_ptr + head + queries * D + features, out / total, mask=queries < length)


def attention(q, k, v, faulty=False):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    (batch, heads, length, width), out = q.shape, torch.empty_like(q)
    grid = (triton.cdiv(length, TILE), batch * heads)
    attention_kernel[grid](q, k, v, out, length, width**-0.5, width, TILE, faulty)
    return out


def reference(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def check(kernel, dtype=torch.float32, **options):
    args = [torch.randn(1, 1, 23, 16, dtype=dtype, device=DEVICE) for _ in "qkv"]
    return pb.opcheck(kernel, reference, args, math="fast", raise_exception=False, **options)


RIGHT, FAULTY = attention, partial(attention, faulty=True)

if __name__ == "__main__":
    print(check(RIGHT), check(FAULTY), sep="\n\n")
