"""Triton kernels, in its interpreter, which reads and writes through real pointers."""

import torch
import triton
import triton.language as tl

import pybounds as pb
from benchmarks.faults.behaviour.twins import Twins, collect

TWINS: list[Twins] = []
in_triton = collect(TWINS, "Triton")
DENSE = {"layout": "contiguous"}
ROWS = (lambda x: pb.sum(x, -1)), [(4, 50)]


@triton.jit
def double(x, out, n, stored, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < n, other=0), mask=at < stored)


@triton.jit
def sum_row(x, out, n, loaded, row_stride, stride, WIDE: tl.constexpr, ADD: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, 64)
    start = (row.to(tl.int64) if WIDE else row) * row_stride
    total = tl.sum(tl.load(x + start + at * stride, mask=at < loaded, other=0) * (at < n))
    if ADD:
        tl.atomic_add(out + row, total)
    else:
        tl.store(out + row, total)


def row_sums(x, out, *, loaded=None, wide=True, add=False):
    sum_row[(len(x),)](x, out, x.shape[1], loaded or x.shape[1], *x.stride(), WIDE=wide, ADD=add)
    return out


@in_triton("Out of bounds", lambda x: 2 * x, [(100,)], "wrote outside its own torch.empty_like", **DENSE)
def store_with_no_mask(faulty, rng):
    block = 2 ** int(rng.integers(7, 12))

    def kernel(x):
        out = torch.empty_like(x)
        double[(1,)](x, out, len(x), block if faulty else len(x), BLOCK=block)
        return out

    return kernel


@in_triton("Out of bounds", *ROWS, "reads out of bounds.* past the end of x", **DENSE)
def load_with_no_mask(faulty, rng):
    return lambda x: row_sums(x, x.new_empty(len(x)), loaded=64 if faulty else None)


@in_triton("Uninitialised memory", *ROWS, "reads uninitialised memory.* its own new_empty", **DENSE)
def atomic_add_to_a_fresh_output(faulty, rng):
    return lambda x: row_sums(x, (x.new_empty if faulty else x.new_zeros)(len(x)), add=True)


@in_triton(
    "Unused slots", lambda x: pb.sum(x[:, :50], -1), [(4, 64)], "unused elements of x,", specials="report"
)
def row_padding_times_a_zero_mask(faulty, rng):
    return lambda x: row_sums(x[:, :50], x.new_empty(len(x)), loaded=64 if faulty else None)


@in_triton("Layout", *ROWS, "offsets into x pass 2")
def row_offsets_in_32_bits(faulty, rng):
    return lambda x: row_sums(x, x.new_empty(len(x)), wide=not faulty)
