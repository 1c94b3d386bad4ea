"""A fused AdamW step, against PyTorch's order of operations. The size is the number of parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant

RATE, BETAS, EPSILON, DECAY, STEP = 1e-2, (0.9, 0.999), 1e-8, 0.1, 10
CORRECTIONS = tuple(1 - beta**STEP for beta in BETAS)


def adamw_spec(weights: Any, grad: Any, mean: Any, square: Any) -> Any:
    mean = mean + (1 - BETAS[0]) * (grad - mean)
    square = square * BETAS[1] + (1 - BETAS[1]) * grad * grad
    root = pb.sqrt(square) / CORRECTIONS[1] ** 0.5 + EPSILON
    return weights * (1 - RATE * DECAY) - RATE / CORRECTIONS[0] * (mean / root), mean, square


def fused(*, inside: bool = False, coupled: bool = False) -> Callable[[Config], Callable[..., Any]]:
    """It corrects both moments first, and takes the decay with the update."""

    def kernel(*inputs: Any) -> Any:
        weights, grad, mean, square = (x.astype(np.float32) for x in inputs)
        grad = grad + DECAY * weights if coupled else grad
        mean = BETAS[0] * mean + (1 - BETAS[0]) * grad
        square = BETAS[1] * square + (1 - BETAS[1]) * (grad * grad)
        corrected = square / CORRECTIONS[1]
        root = np.sqrt(corrected + EPSILON) if inside else np.sqrt(corrected) + EPSILON
        return weights - RATE * (mean / CORRECTIONS[0] / root + DECAY * weights * (not coupled)), mean, square

    return lambda config: kernel


SUBJECTS = [
    Subject(
        "adamw",
        adamw_spec,
        lambda config: [
            *[pb.Input((config.size,), range=(-8, 8))] * 3,
            pb.Input((config.size,), range=(0, 8)),
        ],
        correct=[Variant("in another order", fused())],
        faults=[
            Variant("epsilon inside the root", fused(inside=True)),
            Variant("decay added to the gradient", fused(coupled=True)),
        ],
        sizes=(1040,),
        options={"regroup": True, "out_dtype": "float32"},
    )
]
