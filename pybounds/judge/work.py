"""Refuses a stored spec that asks for far more work than its tensors could need."""

import math
from collections.abc import Iterable
from typing import Any

from pybounds.arrays.convert import Array
from pybounds.files.limits import work_limit
from pybounds.graph.description import Description, walk
from pybounds.graph.serialise import descriptions

_WORK_PER_STEP = 2**11
_MULTIPLY_ADDS_PER_ELEMENT = 64


def require_bounded_work(expected: Any, tensors: Iterable[Array], name: str) -> None:
    """Work is counted in elements computed, from the shapes alone."""
    try:
        work = sum(map(_work, walk(*descriptions(expected))))
    except (TypeError, ValueError, LookupError):
        return  # Its steps do not fit together, which judging it will say.
    _require(work, tensors, name)


def require_few_steps(spec: str, tensors: Iterable[Array], name: str) -> None:
    """From a graph's JSON text, since just building a vast one is slow."""
    _require(_WORK_PER_STEP * spec.count('"op"'), tensors, name)


def _require(work: int, tensors: Iterable[Array], name: str) -> None:
    stored = sum(tensor.size for tensor in tensors)
    work_limit(stored).require(
        work, f"{name} asks for {{}} elements to be computed from the {stored:,} that it holds"
    )


def _work(node: Description) -> int:
    elements = math.prod(max(1, size) for size in node.shape) + node.traits.scores(node)
    return _WORK_PER_STEP + elements + node.traits.multiply_adds(node) // _MULTIPLY_ADDS_PER_ELEMENT
