"""Measures the figures in docs/convolution.md: `python -m benchmarks.convolution`."""

from functools import partial

import numpy as np

import pybounds as pb
from pybounds.graph.evaluator import Evaluation


def budgets(description, **declared):
    evaluation = Evaluation(description, pb.Arithmetic(profile="ieee", **declared))
    with evaluation.running():
        found = evaluation.enclose()
    return found.value, found.budget


def in_order(terms):
    """A float32 kernel that adds along the last axis from the left."""
    return np.cumsum(terms, axis=-1)[..., -1]


def cases(draw):
    for length in (64, 4096, 262144):
        x = draw((16, length))
        yield f"sum of {length:,}", pb.sum(x, 1), in_order(x)
    for length in (64, 4096):
        a, b = draw((16, length)), draw((length, 16))
        yield f"matmul, K = {length:,}", pb.matmul(a, b), in_order(a[:, None] * b.T)
    for channels in (3, 64, 512):
        x, weight = draw((channels, 8, 8)), draw((8, channels, 3, 3))
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2)).transpose(1, 2, 0, 3, 4)
        terms = (windows * weight[:, None, None]).reshape(8, 6, 6, -1)
        yield f"conv2d 3×3, {channels} channels", pb.conv2d(x, weight), in_order(terms)


def tightness():
    random = np.random.default_rng(0)
    print("| Op | Inputs | Any order | Sequential | Tighter by | Greatest share used |\n" + "|---" * 6 + "|")
    for inputs, draw in (("normal", random.standard_normal), ("uniform", random.random)):
        for name, description, out in cases(partial(draw, dtype=np.float32)):
            loose, (exact, tight) = budgets(description)[1], budgets(description, order="sequential")
            print(
                f"| {name} | {inputs} | {np.median(loose):.1e} | {np.median(tight):.1e} "
                f"| {np.median(loose / tight):.1f} | {np.max(abs(out - exact) / tight):.3f} |"
            )


if __name__ == "__main__":
    tightness()
