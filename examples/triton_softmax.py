"""An online softmax in Triton. `python examples/triton_softmax.py` checks it and its faulty twin."""

import os
from functools import partial

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

import pybounds as pb  # noqa: E402

BLOCK = 32


@triton.jit
def softmax_kernel(x_ptr, y_ptr, row_stride, column_stride, n, BLOCK: tl.constexpr, FAULTY: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x_ptr += row * row_stride
    # The least finite float32, so that a block of -inf gives no NaN.
    peak, total = -3.4028234663852886e38, 0.0
    if FAULTY:  # A row whose logits are all very negative then sums to zero.
        peak = 0.0
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK).to(tl.int64)
        x = tl.load(x_ptr + columns * column_stride, mask=columns < n, other=-float("inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(x))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(x - higher))
        peak = higher
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK).to(tl.int64)
        x = tl.load(x_ptr + columns * column_stride, mask=columns < n).to(tl.float32)
        tl.store(y_ptr + row * n + columns, tl.exp(x - peak) / total, mask=columns < n)


def softmax(x, faulty=False):
    y = x.new_empty(x.shape)
    softmax_kernel[(len(x),)](x, y, *x.stride(), x.shape[1], BLOCK, faulty)
    return y


def reference(x):
    return x.softmax(-1)


def check(kernel, dtype=torch.float32, **options):
    x = torch.randn(3, 40, dtype=dtype, device=DEVICE)
    # On a GPU, Triton's exp and division are the approximate ones.
    return pb.opcheck(kernel, reference, (x,), math="fast", raise_exception=False, **options)


RIGHT, FAULTY = softmax, partial(softmax, faulty=True)

if __name__ == "__main__":
    print(check(RIGHT), check(FAULTY), sep="\n\n")
