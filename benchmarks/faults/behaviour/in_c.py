"""The kernels of kernels.c, through ctypes."""

import ctypes
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import pybounds as pb
from benchmarks.faults.behaviour.twins import Twins, collect

TWINS: list[Twins] = []
in_c = collect(TWINS, "C")
DENSE = {"layout": "contiguous"}


@cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder, "kernels.so"), Path(__file__).with_name("kernels.c")
        # Unoptimised, so that the compiler does not reason the undefined behaviour away.
        subprocess.run(
            [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", built, source, "-lm"], check=True
        )
        return ctypes.CDLL(str(built))


def run(name, faulty, x, out, *numbers):
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (x, out))
    getattr(library(), name)(ctypes.c_int64(faulty), *pointers, *map(ctypes.c_int64, numbers))
    return out


@in_c("Out of bounds", pb.relu, [(300,)], "wrote outside its own numpy.empty_like.* past its end", **DENSE)
def whole_block_stored(faulty, rng):
    block = 2 ** int(rng.integers(3, 12))
    return lambda x: run("relu", faulty, x, np.empty_like(x), len(x), block)


@in_c(
    "Out of bounds", pb.max, [(101,)], "reads out of bounds.* past the end of x", specials="report", **DENSE
)
def last_vector_loaded_whole(faulty, rng):
    width = 2 ** int(rng.integers(1, 6))
    return lambda x: run("maximum", faulty, x, np.empty((), x.dtype), len(x), width)


@in_c("Uninitialised memory", lambda x: pb.sum(x, 0), [(4, 600)], "reads uninitialised memory", **DENSE)
def totals_from_malloc(faulty, rng):
    return lambda x: run("column_sums", faulty, x, np.empty(x.shape[1], x.dtype), *x.shape)


@in_c("Layout", lambda x: pb.sum(x, -1), [(6, 50)], "offsets into x pass 2")
def row_offsets_in_32_bits(faulty, rng):
    return lambda x: run(
        "row_sums", faulty, x, np.empty(len(x), x.dtype), *x.shape, *(s // 4 for s in x.strides)
    )
