"""A kernel that is checked against a theorem of its own project. See docs/own-theorems.md.

pybounds export --root examples/own_theorem
pybounds check examples/own_theorem/fast_exp.py
"""

from pathlib import Path

import numpy as np

import pybounds as pb

SQUARINGS = 10

fast_exp = pb.proved_op(
    "fast_exp",
    theorem="FastExp.error",
    project=Path(__file__).parent,
    exact=pb.exp,
    variables=lambda x: {"x_size": abs(x), "size": pb.exp(x), "k": SQUARINGS},
)


@pb.kernel(
    spec=fast_exp,
    theorems=["FastExp.error"],
    inputs=[pb.Input((16, 64), range=(-8, 8))],
    guarantee=pb.Claim(bit_stable_on_same_hardware=True),
)
def by_squaring(x):
    y = 1 + x / np.float32(2**SQUARINGS)
    for _ in range(SQUARINGS):
        y = y * y
    return y
