"""The degree of a spec as a polynomial in one of its inputs. See `Quadratic` in Bounds/Differences.lean."""

import math
from collections.abc import Sequence

from pybounds.graph.description import Description, walk

_LINEAR = {
    *("reshape", "transpose", "broadcast_to", "concatenate", "slice", "take"),
    *("add", "subtract", "negative", "cast", "sum", "mean", "cumsum"),
}
_BILINEAR = {"multiply", "matmul", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"}


def degree(roots: Sequence[Description], leaf: Description) -> float:
    """An upper bound, which is infinite if the spec is not known to be a polynomial."""
    found: dict[int, float] = {}
    for node in walk(*roots):
        found[id(node)] = 1 if node is leaf else _step(node.op, [found[id(x)] for x in node.inputs])
    return max(found[id(root)] for root in roots)


def _step(op: str, degrees: list[float]) -> float:
    if op in _LINEAR or not any(degrees):
        return max(degrees, default=0)
    if op in _BILINEAR:
        return max([degrees[0] + degrees[1], *degrees[2:]])
    if (op == "divide" and not degrees[1]) or (op == "where" and not degrees[0]):
        return max(degrees)
    return math.inf
