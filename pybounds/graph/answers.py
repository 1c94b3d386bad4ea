"""Lets a spec follow the kernel's own choices, such as the indices of a top-k, wherever they are valid.

Every later step then uses them too, so values must match their indices, and a tie costs nothing.
"""

import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array, is_array, to_numpy
from pybounds.arrays.nested import map_leaves, named_leaves
from pybounds.graph.description import Description, describe, walk
from pybounds.graph.evaluator import Evaluation


def with_answers(expected: Any, out: Any) -> Any:
    """The nested descriptions `expected`, where each choice that is an output follows that part of `out`."""
    roots = named_leaves(expected)
    if not all(isinstance(root, Description) for root in roots.values()):
        return expected
    outputs = named_leaves(
        out._asdict() if isinstance(expected, Mapping) and hasattr(out, "_asdict") else out
    )
    if not isinstance(expected, Mapping):
        # A kernel may leave out the outputs that do not exist.
        outputs = dict(zip(roots, outputs.values(), strict=False))
    answers: dict[int, Array] = {}
    for name, root in roots.items():
        given = outputs.get(name)
        if given is not None and is_array(given) and (found := _behind(root, given)):
            answers.setdefault(id(found[0]), found[1])
    if not answers:
        return expected
    copies: dict[int, Description] = {}
    for node in walk(*roots.values()):
        inputs = tuple(copies[id(operand)] for operand in node.inputs)
        copy = node if all(map(operator.is_, inputs, node.inputs)) else replace(node, inputs=inputs)
        if id(node) in answers:
            assert node.primitive.answered
            copy = node.primitive.answered(copy, describe(answers[id(node)]))
        copies[id(node)] = copy
    return map_leaves(lambda root: copies[id(root)], expected)


def _behind(root: Description, out: Array) -> tuple[Description, Array] | None:
    """The choice that `root` only rearranges or converts, and `out` in that choice's own layout."""
    shape = root.shape
    moves: list[Description] = []
    while (
        len(root.inputs) == 1
        and (root.traits.view or root.traits.converts)
        and root.inputs[0].size == root.size
    ):
        moves += [root] * root.traits.view
        root = root.inputs[0]
    if not (root.inputs and root.size and root.primitive.answered):
        return None
    out = to_numpy(out)
    if out.shape != shape:
        return None
    moved = describe(np.arange(root.size, dtype=np.float64).reshape(root.shape))
    for move in reversed(moves):
        moved = replace(move, inputs=(moved,), dtype="float64")
    evaluation = Evaluation(moved, Arithmetic(profile="ieee"), backend=Backend())
    with evaluation.running():
        sources = evaluation.enclose().value.astype(np.intp)
    answer = np.empty(root.size)
    answer[sources] = out.astype(np.float64)
    return root, answer.reshape(root.shape)
