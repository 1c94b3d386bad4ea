"""Measures the figures in docs/attention.md: `python -m benchmarks.attention`."""

from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention

import pybounds as pb


def certified(length: int, dtype: torch.dtype) -> str:
    """The shares of the output, dQ, dK and dV that normal inputs certify, for PyTorch's CPU kernel."""
    q, k, v, grad = (torch.randn(1, heads, length, 64).to(dtype) for heads in (2, 1, 1, 2))
    leaves = q.clone().requires_grad_(), k.clone().requires_grad_(), v.clone().requires_grad_()
    out = scaled_dot_product_attention(*leaves, is_causal=True, enable_gqa=True)
    spec = partial(pb.attention, causal=True)
    reports = [pb.compare(out.detach(), spec(q, k, v))]
    if length <= 1024:
        reports += pb.compare(torch.autograd.grad(out, leaves, grad), pb.vjp(spec)(q, k, v, grad)).outputs
    for report in reports:
        report.assert_no_mismatch()
    return ", ".join(f"{report.certified_share:.0%}" for report in reports)


if __name__ == "__main__":
    torch.manual_seed(0)
    print("| Length | float32 | float16 | bfloat16 |\n" + "|---" * 4 + "|")
    for length in (128, 1024, 4096):
        shares = (certified(length, dtype) for dtype in (torch.float32, torch.float16, torch.bfloat16))
        print(f"| {length} | {' | '.join(shares)} |")
