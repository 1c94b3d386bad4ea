"""Convolution in three dimensions, built on PyTorch's. The size is the number of input channels."""

from collections.abc import Callable
from typing import Any

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant

OPTIONS: dict[str, Any] = {"stride": (2, 1, 1), "padding": 1}


def convolve(name: str, damage: Callable[[Any], Any] = np.asarray) -> Callable[[Config], Callable[..., Any]]:
    """`damage` changes the weight."""

    def kernel(x: Any, weight: Any) -> Any:
        import torch

        operands = (torch.from_numpy(np.array(each, np.float32)) for each in (x, damage(weight)))
        return getattr(torch.nn.functional, name)(*operands, **OPTIONS).numpy()

    return lambda config: lambda *inputs: config.store(kernel(*inputs))


def without_last_tap(weight: Any) -> Any:
    weight = weight.copy()
    weight[-1, -1, -1, 1, 1] = 0
    return weight


def subject(name: str, weight_shape: Callable[[int], tuple[int, int]]) -> Subject:
    return Subject(
        name,
        lambda x, weight: getattr(pb, name)(x, weight, **OPTIONS),
        lambda config: [(1, config.size, 4, 3, 3), (*weight_shape(config.size), 3, 3, 3)],
        correct=[Variant("torch", convolve(name))],
        faults=[
            Variant("kernel flipped in depth", convolve(name, lambda weight: weight[:, :, ::-1])),
            Variant("one tap of one channel lost", convolve(name, without_last_tap)),
        ],
        sizes=(6, 40),
        quick_size=6,
    )


SUBJECTS = [subject("conv3d", lambda size: (2, size)), subject("conv_transpose3d", lambda size: (size, 2))]
