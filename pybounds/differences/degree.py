"""The degree of a spec as a polynomial in one of its inputs. See `Quadratic` in Bounds/Differences.lean."""

from collections.abc import Sequence

from pybounds.graph.description import Description, walk


def degree(roots: Sequence[Description], leaf: Description) -> float:
    """An upper bound, which is infinite if the spec is not known to be a polynomial."""
    found: dict[int, float] = {}
    for node in walk(*roots):
        is_leaf = node is leaf or node.origin is leaf
        found[id(node)] = 1 if is_leaf else node.traits.degree([found[id(x)] for x in node.inputs])
    return max(found[id(root)] for root in roots)
