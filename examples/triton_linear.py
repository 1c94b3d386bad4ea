"""A linear layer with a ReLU, in Triton. `python examples/triton_linear.py` checks it and its faulty twin."""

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
def linear_kernel(
    x_ptr, w_ptr, bias_ptr, y_ptr, M, N, K, x_row, x_column, w_row, w_column, bias_stride,
    TILE: tl.constexpr, FAULTY: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1).to(tl.int64) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, TILE):
        k = start + tl.arange(0, TILE).to(tl.int64)
        x = tl.load(
            x_ptr + rows * x_row + k[None, :] * x_column, mask=(rows < M) & (k[None, :] < K), other=0.0
        )
        w = tl.load(
            w_ptr + columns * w_row + k[:, None] * w_column, mask=(columns < N) & (k[:, None] < K), other=0.0
        )
        total += tl.dot(x, w, input_precision="ieee")
        if FAULTY:  # The running sum passes through float16.
            total = total.to(tl.float16).to(tl.float32)
    total += tl.load(bias_ptr + columns * bias_stride, mask=columns < N).to(tl.float32)
    tl.store(y_ptr + rows * N + columns, tl.where(total < 0.0, 0.0, total), mask=(rows < M) & (columns < N))


def linear_relu(x, weight, bias, faulty=False):
    (M, K), N = x.shape, len(weight)
    y = x.new_empty((M, N))
    grid = (triton.cdiv(M, TILE), triton.cdiv(N, TILE))
    linear_kernel[grid](
        x, weight, bias, y, M, N, K, *x.stride(), *weight.stride(), *bias.stride(), TILE, faulty
    )
    return y


def reference(x, weight, bias):
    return torch.nn.functional.linear(x, weight, bias).relu()


def check(kernel, dtype=torch.float16, **options):
    args = [torch.randn(shape, dtype=dtype, device=DEVICE) for shape in [(17, 40), (9, 40), (9,)]]
    return pb.opcheck(kernel, reference, args, raise_exception=False, **options)


RIGHT, FAULTY = linear_relu, partial(linear_relu, faulty=True)

if __name__ == "__main__":
    print(check(RIGHT), check(FAULTY), sep="\n\n")
