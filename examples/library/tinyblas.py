"""A small kernel library: a reference, a reordered fast path and an approximate one.

Copy this folder anywhere, and run `pybounds lint`, `pybounds check -v` or `pytest --pybounds` in it.
"""

import ml_dtypes
import numpy as np

import pybounds as pb
from pybounds import guards

TILE = 16
PRODUCT = {
    "spec": pb.matmul,
    "theorems": ["PyBounds.dot_any_order"],
    "sizes": {"M": 16, "N": 16, "K": [48, 160]},
}
ANY = [("M", "K"), ("K", "N")]


@pb.kernel(**PRODUCT, inputs=ANY, guarantee=pb.Claim.reference())
def matmul_reference(a, b):
    total = np.zeros((len(a), b.shape[1]), np.float32)
    for k in range(len(b)):
        total += a[:, k, None] * b[k]
    return total


@pb.kernel(
    **PRODUCT,
    inputs=ANY,
    guarantee=pb.Claim.deterministic_cpu(),
    replaces=matmul_reference,
    risk="floating_point_reorder",
    guards=[guards.Tiled("K", TILE), guards.Layout("contiguous")],
    fallback=matmul_reference,
)
def matmul_tiled(a, b):
    tiles = a.reshape(len(a), -1, TILE, 1) * b.reshape(1, -1, TILE, b.shape[1])
    return tiles.sum(axis=2).sum(axis=1)


@pb.kernel(
    **PRODUCT,
    inputs=[pb.Input(shape, range=(-4, 4)) for shape in ANY],
    operands="bfloat16",
    guarantee=pb.Claim(bit_stable_on_same_hardware=False, max_absolute="derived"),
    replaces=matmul_reference,
    risk="approximate_with_tolerance",
    guards=[guards.NoGradients()],
    fallback=matmul_reference,
)
def matmul_bfloat16(a, b):
    a, b = (x.astype(ml_dtypes.bfloat16).astype(np.float32) for x in (a, b))
    return a @ b


matmul = pb.dispatch(matmul_reference)
fast_matmul = pb.dispatch(matmul_reference, opt_in=[matmul_bfloat16])
