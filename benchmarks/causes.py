"""The true cause of each fault in the benchmark, as a pattern that a hint, with its kind, must fit.

The labels are model-labelled, from each fault's code. A fault with no row here cannot be answered rightly.
"""

import re

from benchmarks.faults.harness import Cell

_NARROW = r"^(declaration|rounding): .*\b{}"
_RANGE = r"^(overflow|large_inputs)"
_FORMULA = r"^(formula|precision)"

_ARITHMETIC = {
    r"attention: float16 accumulator": r"^(declaration|overflow): .*\bfloat16",
    r"three bfloat16 passes|Newton step": r"^precision|operands=|intermediates=",
    r"TF32": r"operands='tf32'",
    r"truncating store": r"rounding='any'|^precision.*toward zero",
    r"bfloat16 (accumulator|partial|denominator|carry)|(in|through|to) bfloat16": _NARROW.format("bfloat16"),
    r"float16 (accumulator|partial)|(in|through) float16": _NARROW.format("float16"),
    r"16-bit|undeclared rounding|probability rounded|one extra rounding": _NARROW.format("b?float16"),
    r"compared in 8 bits": _NARROW.format("bfloat16"),
    r"rounds to float16 first": r"^rounding|float16",
    r"exp2 of a product$|^tanh: by sigmoid|softplus: log\(1 \+ exp\)": r"math='fast'",
    r"subnormal scale flushed": r"ftz=True|subnormal|^unwritten",
}
"""Those that a weaker declaration may describe. The key is a pattern for `subject: fault`."""

_OTHERS = {
    r"bias added twice": r"bias counted twice",
    r"(term|key) twice": r"^term.*(twice|doubled)",
    r"over-read|padding not masked": r"^term.*padding|out of bounds",
    (
        r"dropped| lost|drops a term|short of one term|one bad tile|"
        r"misses the last row|carry misses"
    ): r"^term.*lost",
    r"off by 2\^-9|averaged over|divides by n - 1|mean counts ignored": r"^factor",
    r"unwritten|part zeroed": r"^unwritten|never writes",
    r"NaN hidden": r"^nan_hidden|max_drops_nan",
    r"infinity hidden": r"^infinity_hidden",
    r"^matmul: stride ignored": r"stride",
    r"input changed": r"changed its input",
    r"masked block gives NaN": r"^infinity_to_nan",
    r"masked row|masked first block": r"^masked|masked_row=",
    (
        r"no shift|shift floored|one maximum for all|maximum misses|overflows|"
        r"no threshold|log of the probability"
    ): _RANGE,
    r"clamped at|saturated at|threshold of 3|angle reduced": _RANGE,
    r"epsilon": r"^small_inputs|^parameter.*eps",
    r"exp\(x\) - 1|log\(1 \+ x\)": r"^small_inputs",
    r"E\[x²\]": r"^cancellation",
    r"total not rescaled|first row's scale": r"^row_statistic",
    r"upstream (gradient|row)|mask of the first batch": r"^index.*stuck at index 0",
    r"scale off by 2%": r"^parameter.*scale",
    r"soft cap": r"^parameter.*softcap",
    r"window one|sees the next key|misses its own key": r"^parameter.*window",
    r"aligned at the top left": r"^parameter.*(align|offset)",
    r"padding (off|of the other)": r"^parameter.*padding|^index.*shifted",
    r"edge repeated|row ends not checked": r"^(location|padding)",
    r"dilation ignored": r"^parameter.*dilation",
    r"^conv.*stride ignored": r"^parameter.*stride",
    r"kernel flipped": r"^index.*reversed",
    r"reads the first": r"^index.*first half",
    r"groups swapped": r"^index.*halves swapped",
    r"heads interleaved": r"^(index|location).*axis 1",
    r"neighbour's|position off by one": r"^index.*shifted",
    r"not transposed": r"^index.*transposed",
    r"wrong pairing": r"^parameter.*pairing",
    r"rotates (backward|forward)": r"sin negated|transposed=",
    r"of \|x\|": r"absolute value|^nan_hidden",
    r"the (tanh|erf) form": r"^formula",
    r"digits|1\.702|0\.0447": _FORMULA,
    r"truncates": r"^(rounding|parameter).*toward.zero",
    r"wraps around": r"^overflow",
    r"scale from another block|scale not decoded": r"^block_factor",
    r"correction|before the scale|leaky|slope left out|mean subtracted|renormalised|decay added": r"^formula",
    r"of the (group|step) before": r"^index.*shifted",
    r"exponent off by one": r"^(factor|offset|rounding)",
    r"tail never looked at": r"^term.*last",
    r"row's maximum|does not saturate": _RANGE,
    r"nibbles swapped": r"^location",
    r"reads what it has overwritten": r"^location",
}


def _lookup(cell: Cell, table: dict[str, str]) -> str | None:
    name = f"{cell.subject.name}: {cell.variant.name}"
    return next((cause for pattern, cause in table.items() if re.search(pattern, name)), None)


def is_arithmetic(cell: Cell) -> bool:
    return _lookup(cell, _ARITHMETIC) is not None


def true_cause(cell: Cell) -> str | None:
    return _lookup(cell, _ARITHMETIC) or _lookup(cell, _OTHERS)


def is_indexing(cell: Cell) -> bool:
    """Whether it reads, writes or counts the wrong elements."""
    kinds = "term|index|location|unwritten|stride|padding|dilation|window|align|pairing|masked|block|input"
    return not is_arithmetic(cell) and bool(re.search(rf"\b({kinds})", true_cause(cell) or "index"))
