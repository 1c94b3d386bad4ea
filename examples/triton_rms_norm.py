"""RMSNorm in Triton, forward and backward. Running this file checks it and its faulty twin."""

import os

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

import pybounds as pb  # noqa: E402

BLOCK, PROGRAMS = 32, 2


@triton.jit
def forward_kernel(x_ptr, w_ptr, y_ptr, scale_ptr, row_stride, n, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x_ptr += row * row_stride
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + columns, mask=columns < n, other=0.0).to(tl.float32)
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares) / n + eps)
    tl.store(scale_ptr + row, scale)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + columns, mask=columns < n).to(tl.float32)
        w = tl.load(w_ptr + columns, mask=columns < n).to(tl.float32)
        tl.store(y_ptr + row * n + columns, x * scale * w, mask=columns < n)


@triton.jit
def backward_kernel(
    dy_ptr, x_ptr, w_ptr, scale_ptr, dx_ptr, dw_ptr, dy_stride, x_stride, rows, n, WIDTH: tl.constexpr
):
    columns = tl.arange(0, WIDTH)
    inside = columns < n
    w = tl.load(w_ptr + columns, mask=inside, other=0.0).to(tl.float32)
    dw = tl.zeros((WIDTH,), tl.float32)
    for index in range(tl.program_id(0), rows, tl.num_programs(0)):
        row = tl.cast(index, tl.int64)
        dy = tl.load(dy_ptr + row * dy_stride + columns, mask=inside, other=0.0).to(tl.float32)
        x = tl.load(x_ptr + row * x_stride + columns, mask=inside, other=0.0).to(tl.float32)
        scale = tl.load(scale_ptr + row)
        normed = x * scale
        along = tl.sum(dy * w * normed) / n
        tl.store(dx_ptr + row * n + columns, (dy * w - normed * along) * scale, mask=inside)
        dw += dy * normed
    tl.store(dw_ptr + tl.program_id(0) * n + columns, dw, mask=inside)


def with_dense_rows(x):
    return x if x.stride(-1) == 1 else x.contiguous()


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        x, weight = with_dense_rows(x), weight.contiguous()
        y, scale = x.new_empty(x.shape), x.new_empty(len(x), dtype=torch.float32)
        forward_kernel[(len(x),)](x, weight, y, scale, x.stride(0), x.shape[1], eps, BLOCK)
        ctx.save_for_backward(x, weight, scale)
        return y

    @staticmethod
    def backward(ctx, dy):
        return gradients(ctx, with_dense_rows(dy))


class FaultyRMSNorm(RMSNorm):
    @staticmethod
    def backward(ctx, dy):
        # The fault: autograd may hand over any strides. `y.sum().backward()` gives a stride of 0.
        return gradients(ctx, dy)


def gradients(ctx, dy):
    x, weight, scale = ctx.saved_tensors
    (rows, n), dx = x.shape, x.new_empty(x.shape)
    dw = x.new_empty((PROGRAMS, n), dtype=torch.float32)
    width = triton.next_power_of_2(n)
    backward_kernel[(PROGRAMS,)](dy, x, weight, scale, dx, dw, dy.stride(0), x.stride(0), rows, n, width)
    return dx, dw.sum(0).to(weight.dtype), None


def reference(x, weight, eps):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


def check(kernel, dtype=torch.float32, **options):
    x = torch.randn(3, 40, dtype=dtype, device=DEVICE, requires_grad=True)
    weight = torch.randn(40, dtype=dtype, device=DEVICE, requires_grad=True)
    # On a GPU, Triton's division and rsqrt are the approximate ones.
    return pb.opcheck(kernel, reference, (x, weight, 1e-6), math="fast", raise_exception=False, **options)


RIGHT, FAULTY = RMSNorm.apply, FaultyRMSNorm.apply

if __name__ == "__main__":
    print(check(RIGHT), check(FAULTY), sep="\n\n")
