"""NumPy's own kernels, and one written in tiles. `pybounds check` runs them."""

import numpy as np

import pybounds as pb

PRODUCT = {"spec": pb.matmul, "theorems": ["PyBounds.dot_any_order"], "inputs": [("M", "K"), ("K", "N")]}
ROWS = {"inputs": [("M", "K")], "sizes": {"M": 24, "K": [64, 1040]}}
LIBRARY = pb.NoStaticBound("NumPy chooses its order of summation by version and by processor.")


@pb.kernel(
    **PRODUCT, sizes={"M": 24, "N": 24, "K": [64, 1040]}, dtype=["float32", "float64"], guarantee=LIBRARY
)
def numpy_matmul(a, b):
    return a @ b


@pb.kernel(**PRODUCT, sizes={"M": 12, "N": 12}, tiles={"K": 32}, dtype="float16", guarantee=LIBRARY)
def tiled_matmul(a, b):
    total = np.zeros((len(a), b.shape[1]), np.float32)
    for k in range(0, len(b), 32):
        total += a[:, k : k + 32].astype(np.float32) @ b[k : k + 32].astype(np.float32)
    return total.astype(a.dtype)


@pb.kernel(spec=lambda x: pb.sum(x, -1), theorems=["PyBounds.sum_any_order"], **ROWS, guarantee=LIBRARY)
def numpy_sum(x):
    return x.sum(-1)


@pb.kernel(spec=lambda x: pb.mean(x, -1), theorems=["PyBounds.mean_any_order"], **ROWS, guarantee=LIBRARY)
def numpy_mean(x):
    return x.mean(-1)


@pb.kernel(
    spec=lambda x: pb.max(x, -1),
    theorems=["PyBounds.max_any_order"],
    **ROWS,
    guarantee=pb.Claim(bit_stable_on_same_hardware=True, max_ulp=0),
)
def numpy_max(x):
    return x.max(-1)
