"""PyTorch's CPU kernels. Where torch is not installed, they are `not_run`."""

import pybounds as pb

COMMON = {
    "framework": "torch",
    "dtype": ["float32", "bfloat16"],
    "guarantee": pb.NoStaticBound("PyTorch chooses its order of summation by version and by processor."),
}


@pb.kernel(
    spec=pb.matmul,
    theorems=["PyBounds.dot_any_order"],
    inputs=[("M", "K"), ("K", "N")],
    sizes={"M": 24, "N": 24, "K": [64, 1040]},
    **COMMON,
)
def torch_matmul(a, b):
    return a @ b


@pb.kernel(spec=lambda x: pb.sum(x, -1), theorems=["PyBounds.sum_any_order"], inputs=[(24, 1040)], **COMMON)
def torch_sum(x):
    return x.sum(-1)
