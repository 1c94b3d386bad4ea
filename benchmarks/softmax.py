"""Measures the figures in docs/softmax.md: `python -m benchmarks.softmax`."""

import numpy as np

import pybounds as pb
from benchmarks.convolution import budgets


def widths():
    random = np.random.default_rng(0)
    print("| Live keys | Any order | `depth=32` |\n|---|---|---|")
    for length in (3, 32, 4096, 32_000, 393_216):
        description = pb.softmax(random.standard_normal(length, np.float32))
        found = (budgets(description, **declared) for declared in ({}, {"depth": 32}))
        print(f"| {length:,} | {' | '.join(f'{np.median(budget / value):.1e}' for value, budget in found)} |")


if __name__ == "__main__":
    widths()
