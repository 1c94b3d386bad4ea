"""What may explain a mismatch in attention's gradient."""

import math
from collections.abc import Iterator
from typing import Any

from pybounds.judge.comparison import Comparison
from pybounds.ops.casts import stored_dtype

_KEY_BLOCK = 512


def stored_gradients(comparison: Comparison) -> Iterator[tuple[dict[str, Any], str]]:
    """The declaration, and its cause, for a backward kernel that adds into its 16-bit outputs."""
    for node in comparison.evaluation.nodes:
        if node.op != "attention_probabilities":
            continue
        q, k = node.inputs[:2]
        queries, group = q.shape[-2], math.prod(q.shape[:-2]) // max(1, math.prod(k.shape[:-2]))
        # The blocks of PyTorch 2.13's CPU kernel.
        block = 32 if queries < 192 else 64 if queries < 768 else 256
        count = max(group * math.ceil(queries / block), math.ceil(k.shape[-2] / _KEY_BLOCK))
        if count > 1 and (dtype := stored_dtype(q)) in ("float16", "bfloat16"):
            cause = f"gradients stored in {dtype} after each block, as in PyTorch's CPU attention"
            yield {"steps": {"matmul": {"partials": dtype, "partial_roundings": count}}}, cause
            return
