"""cuBLAS and Triton kernels. Run `pybounds check examples/gpu_kernels.py` on a machine with a CUDA GPU."""

from __future__ import annotations

from contextlib import contextmanager

import pybounds as pb

try:
    import triton
    import triton.language as tl

    jit = triton.jit
except ImportError:
    jit = staticmethod  # With no GPU the kernels are still registered, and are reported as not run.

CUDA = {
    "framework": "torch",
    "device": "cuda",
    "guarantee": pb.NoStaticBound("The order of summation depends on the shape and on the GPU."),
}
PRODUCT = {"spec": pb.matmul, "theorems": ["PyBounds.dot_any_order"], "inputs": [("M", "K"), ("K", "N")]}
CUBLAS = {**CUDA, **PRODUCT, "sizes": {"M": 48, "N": 48, "K": [64, 1040, 4096]}}
TRITON = {**CUDA, **PRODUCT, "sizes": {"M": 48, "N": 48, "K": 1040}, "tiles": {"M": 32, "N": 32, "K": 32}}


@contextmanager
def cublas_flag(name, value):
    import torch

    before = getattr(torch.backends.cuda.matmul, name)
    setattr(torch.backends.cuda.matmul, name, value)
    try:
        yield
    finally:
        setattr(torch.backends.cuda.matmul, name, before)


@pb.kernel(**CUBLAS, dtype="float32")
def cublas_float32(a, b):
    with cublas_flag("allow_tf32", False):
        return a @ b


@pb.kernel(**CUBLAS, dtype="float32", operands="tf32")
def cublas_tf32(a, b):
    with cublas_flag("allow_tf32", True):
        return a @ b


@pb.kernel(**CUBLAS, dtype="float16")
def cublas_float16(a, b):
    with cublas_flag("allow_fp16_reduced_precision_reduction", False):
        return a @ b


@pb.kernel(**CUBLAS, dtype="bfloat16", partials="bfloat16")
def cublas_bfloat16_split_k(a, b):
    """PyTorch's default lets the partial sums of a split pass through the output's format."""
    return a @ b


@pb.kernel(
    **CUDA,
    spec=pb.scaled_matmul,
    theorems=["PyBounds.scaled_dot_any_order"],
    inputs=[
        pb.Input((48, 256), "e4m3fn", layout="contiguous"),
        pb.Input((256, 48), "e4m3fn", layout="column_major"),
        pb.Input((), "float32", range=(2.0**-10, 4)),
        pb.Input((), "float32", range=(2.0**-10, 4)),
    ],
    out_dtype="float32",
)
def cublas_fp8(a, b, scale_a, scale_b):
    """Needs sm89 or later."""
    import torch

    return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.float32)


@jit
def _matmul(a, b, out, m, n, k, a_row, a_column, b_row, b_column, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        across, down = start + tl.arange(0, TILE)[None, :], start + tl.arange(0, TILE)[:, None]
        x = tl.load(a + rows * a_row + across * a_column, (rows < m) & (across < k), 0.0)
        y = tl.load(b + down * b_row + columns * b_column, (down < k) & (columns < n), 0.0)
        total = tl.dot(x, y, total)
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


@pb.kernel(**TRITON, dtype=["float16", "bfloat16"])
def triton_matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty((m, n))
    _matmul[triton.cdiv(m, 32), triton.cdiv(n, 32)](a, b, out, m, n, k, *a.stride(), *b.stride(), 32)
    return out


@pb.kernel(**TRITON, dtype="float32", operands="tf32")
def triton_matmul_tf32(a, b):
    """`tl.dot` cuts float32 operands to TF32 unless it is told not to."""
    return triton_matmul(a, b)


@jit
def _atomic_sum(x, out, n, TILE: tl.constexpr):
    row, at = tl.program_id(0), tl.program_id(1) * TILE + tl.arange(0, TILE)
    tl.atomic_add(out + row, tl.sum(tl.load(x + row * n + at, at < n, 0.0), 0))


@pb.kernel(
    **CUDA,
    spec=lambda x: pb.sum(x, -1),
    theorems=["PyBounds.sum_any_order"],
    inputs=[pb.Input((24, 1040), layout="contiguous")],
    ftz=True,
)
def triton_atomic_sum(x):
    """CUDA's atomic add flushes subnormals."""
    out = x.new_zeros(len(x))
    _atomic_sum[len(x), triton.cdiv(x.shape[1], 32)](x, out, x.shape[1], 32)
    return out
