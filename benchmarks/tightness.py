"""How much of the proved bound a constructed input uses: `python -m benchmarks.tightness`.

Each input is one large product, and then small ones just under what the adder keeps. In the `sparse`
input each block holds one of them. In the `dense` input no term is zero.
"""

from functools import reduce

import numpy as np

import pybounds as pb
from benchmarks.matrix_unit import Block
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.profiles import PROFILES
from pybounds.arithmetic.rounding import round_to, store

TERMS = 64
"""Nonzero terms in each sum."""


def rows():
    """Each profile with the formats of its matrix units and with float32, and a float16 accumulator."""
    for name, profile in PROFILES.items():
        if profile.unmodelled_products:
            continue
        formats = [format for unit in profile.units for format in unit.operands]
        for operands in ["float32", *(formats or ["float16", "bfloat16"])]:
            yield name, operands, "float32"
        yield name, "float16", "float16"


def _plain_loop(profile, acc):
    direction = "toward_zero" if PROFILES[profile].directed else "nearest"
    format = get_format(acc)

    def matmul(a, b):
        products = a.T.astype(np.float64)[:, :, None] * b.astype(np.float64)[:, None, :]
        return reduce(lambda total, term: round_to(total + term, format, direction), products)

    return matmul


def _inputs(operands, acc, spacing):
    """One sum for each size of the small terms."""
    format = get_format(operands)
    lead = 2.0 ** min(format.max_exponent - 1, 7)
    # TF32 drops almost a whole last place of each operand.
    dropped = 1 + 2.0**-10 - 2.0**-23 if operands == "tf32" else 1
    shifts = np.arange(8, 28)
    a, b = np.zeros((len(shifts), TERMS * spacing)), np.zeros((TERMS * spacing, len(shifts)))
    a[:, ::spacing] = (lead * (1 - 2.0**-format.precision) * 2.0 ** -(shifts // 2))[:, None]
    b[::spacing] = lead * 2.0 ** -(shifts - shifts // 2)
    a[:, 0] = b[0] = lead * dropped
    return (store(x, get_format("float32") if operands == "tf32" else format) for x in (a, b))


def worst_ratio(profile, operands, acc, *, dense):
    in_unit = any(operands in unit.operands for unit in PROFILES[profile].units)
    block = Block.of(profile, operands, acc) if in_unit else None
    a, b = _inputs(operands, acc, block.unit.block_size if block and not dense else 1)
    out = (block.matmul if block else _plain_loop(profile, acc))(a, b)
    cut = {"operands": "tf32"} if operands == "tf32" else {}
    report = pb.compare(store(out, get_format(acc)), pb.matmul(a, b), profile=profile, acc=acc, **cut)
    report.assert_no_mismatch()
    return report.worst_ratio


def main():
    print("| Profile | Operands | Accumulator | Sparse | Dense |\n|---|---|---|---|---|")
    for row in rows():
        ratios = (f"{worst_ratio(*row, dense=dense):.2f}" for dense in (False, True))
        print(f"| {' | '.join([*row, *ratios])} |")


if __name__ == "__main__":
    main()
