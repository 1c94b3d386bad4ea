"""Einstein summation, as matrix products."""

import math
import string
from collections import Counter
from typing import Any

import numpy as np

from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe
from pybounds.graph.registry import function
from pybounds.ops.products.plain import matmul
from pybounds.ops.structure.spec import broadcast_to

Labelled = tuple[Description, list[str]]


@function
def einsum(subscripts: str, *operands: Any) -> Description:
    """NumPy's `einsum`. A kernel may contract the operands in any order."""
    described = [describe(x) for x in operands]
    terms, output = _labels(subscripts, described)
    pending = [_diagonal(x, labels) for x, labels in zip(described, terms, strict=True)]
    sizes: dict[str, int] = {}
    for label, size in (pair for x, labels in pending for pair in zip(labels, x.shape, strict=True)):
        if size != 1 and sizes.get(label, 1) not in (1, size):
            raise UsageError(f"einsum: {label!r} has both the sizes {sizes[label]} and {size}.")
        sizes[label] = sizes.get(label, 1) if size == 1 else size
    pending = [(broadcast_to(x, [sizes[label] for label in labels]), labels) for x, labels in pending]
    # One product, or one sum, has only its order of summation to choose.
    alone = [
        label
        for label, count in Counter(sum((labels for _, labels in pending), output)).items()
        if count == 1
    ]
    declared = {"regroup": True} if len(pending) > 2 or (len(pending) == 2 and alone) else {}
    while len(pending) > 1:
        first, second, *rest = pending
        needed = {*output, *(label for _, labels in rest for label in labels)}
        first, second = (
            _summed(x, needed | {*other[1]}, declared) for x, other in ((first, second), (second, first))
        )
        pending = [_product(first, second, needed, sizes, declared), *rest]
    x, labels = _summed(pending[0], {*output}, declared)
    return x.transpose([labels.index(label) for label in output]) if output else x


def _labels(subscripts: Any, operands: list[Description]) -> tuple[list[list[str]], list[str]]:
    """Each axis of an ellipsis gets a label of its own, counted from the last."""
    if not isinstance(subscripts, str):
        raise UsageError(f"einsum: the subscripts come first, as text, not {type(subscripts).__name__}.")
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    if len(texts := given.split(",")) != len(operands):
        raise UsageError(
            f"einsum: {subscripts!r} names {len(texts)} operands, but there are {len(operands)}."
        )

    def expanded(text: str, spare: int) -> list[str]:
        before, dots, after = text.partition("...")
        if not set(before + after) <= set(string.ascii_letters):
            raise UsageError(f"einsum: {text!r} is not letters with at most one ellipsis.")
        return [*before, *(f"...{at}" for at in range(-spare, 0) if dots), *after]

    spares = [x.ndim - len(text.replace("...", "")) for text, x in zip(texts, operands, strict=True)]
    terms = list(map(expanded, texts, spares))
    for text, labels, x in zip(texts, terms, operands, strict=True):
        if len(labels) != x.ndim:
            raise UsageError(f"einsum: {text!r} does not fit the shape {x.shape}.")
    once = sorted(letter for letter in string.ascii_letters if given.count(letter) == 1)
    output = expanded(result if arrow else "..." + "".join(once), max(spares))
    if len(set(output)) < len(output) or not set(output) <= {label for labels in terms for label in labels}:
        raise UsageError(f"einsum: each label of the result {result!r} must be an operand's, and stand once.")
    return terms, output


def _diagonal(x: Description, labels: list[str]) -> Labelled:
    sizes = dict(zip(labels, x.shape, strict=True))
    if len(sizes) == len(labels):
        return x, labels
    if tuple(sizes[label] for label in labels) != x.shape:
        raise UsageError(f"einsum: the axes of {x.shape} that share a label differ in size.")
    grids = dict(zip(sizes, np.indices(tuple(sizes.values()), sparse=True), strict=True))
    return x[tuple(grids[label] for label in labels)], list(sizes)


def _summed(operand: Labelled, needed: set[str], declared: dict[str, Any]) -> Labelled:
    x, labels = operand
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return (x.sum(axes).using(**declared) if axes else x), [label for label in labels if label in needed]


def _product(
    a: Labelled, b: Labelled, needed: set[str], sizes: dict[str, int], declared: dict[str, Any]
) -> Labelled:
    shared = [label for label in a[1] if label in b[1]]
    batch, inner = ([label for label in shared if (label in needed) == kept] for kept in (True, False))
    rows, columns = ([label for label in labels if label not in shared] for _, labels in (a, b))

    def matrices(operand: Labelled, first: list[str], second: list[str]) -> Description:
        x, labels = operand
        arranged = x.transpose([labels.index(label) for label in batch + first + second]) if labels else x
        merged = (math.prod(sizes[label] for label in group) for group in (first, second))
        return arranged.reshape(*(sizes[label] for label in batch), *merged)

    left, right, labels = matrices(a, rows, inner), matrices(b, inner, columns), batch + rows + columns
    product = matmul(left, right) if inner else left * right
    return product.using(**declared).reshape([sizes[label] for label in labels]), labels
