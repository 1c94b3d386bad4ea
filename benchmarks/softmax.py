"""Measures the figures in docs/softmax.md: `python -m benchmarks.softmax`."""

import tracemalloc
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import pybounds as pb
from benchmarks.convolution import budgets, seconds


def widths():
    random = np.random.default_rng(0)
    print("| Live keys | Any order | `depth=32` |\n|---|---|---|")
    for length in (3, 32, 4096, 32_000, 393_216):
        description = pb.softmax(random.standard_normal(length, np.float32))
        found = (budgets(description, **declared) for declared in ({}, {"depth": 32}))
        print(f"| {length:,} | {' | '.join(f'{np.median(budget / value):.1e}' for value, budget in found)} |")


def speed():
    torch.manual_seed(0)
    x, target = torch.randn(4096, 4096), torch.randint(4096, (4096,))
    ops = {
        "softmax": (partial(torch.softmax, dim=-1), pb.softmax(x)),
        "log_softmax": (partial(torch.log_softmax, dim=-1), pb.log_softmax(x)),
        "cross_entropy": (partial(F.cross_entropy, target=target), pb.cross_entropy(x, target)),
    }
    print("\n| Op | Baseline | `compare` | Ratio |\n|---|---|---|---|")
    for name, (kernel, description) in ops.items():
        out = kernel(x)

        def baseline(kernel=kernel, out=out):
            torch.testing.assert_close(out, kernel(x.double()).float())

        theirs, ours = seconds(baseline, 3), seconds(partial(pb.compare, out, description), 3)
        print(f"| `{name}` | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.2f} |")


def memory():
    x = torch.randn(64, 32_000).bfloat16().repeat(128, 1)
    out = x.softmax(-1)
    tracemalloc.start()
    taken = seconds(partial(pb.assert_close, out, pb.softmax(x)), 1)
    print(f"\nsoftmax of 8192×32000: {taken:.1f} s, {tracemalloc.get_traced_memory()[1] / 2**20:.0f} MiB")


if __name__ == "__main__":
    widths()
    speed()
    memory()
