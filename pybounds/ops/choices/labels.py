"""A choice that is reported by the label of its element, as pooling reports positions in the image."""

from dataclasses import replace

import numpy as np

from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.primitive import Primitive
from pybounds.graph.registry import register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.choices.spec import argmax
from pybounds.ops.indexing.enclosure import known_values
from pybounds.ops.indexing.spec import take_along_axis
from pybounds.ops.structure.spec import broadcast_to


def label_of_greatest(x: Description, labels: Description) -> Description:
    """For each row of `x`, the one of the integer `labels` that stands beside its greatest element."""
    # The choice itself is an operand, so that it can follow the kernel's.
    choice, labels = argmax(x, -1, keepdims=True), broadcast_to(labels, x.shape)
    return _labelled(choice, labels)[..., 0]


def _labelled(choice: Description, labels: Description) -> Description:
    return node("label", [take_along_axis(labels, choice), choice, labels], dtype="int64")


def _shape(step: Description) -> Shape:
    found, choice, labels = step.inputs
    if not choice.inputs or not found.shape == choice.shape == (*labels.shape[:-1], 1):
        raise UsageError("label takes one choice for each row of its labels.")
    return found.shape


def _enclose(step: Step, tile: Tile) -> Enclosure:
    return step.input(0, tile)


def _with_answer(step: Description, answer: Description) -> Description:
    _, choice, labels = step.inputs
    matches = known_values(labels) == answer.array
    positions = np.where(matches.any(-1, keepdims=True), matches.argmax(-1, keepdims=True), -1)
    return _labelled(replace(choice, inputs=(choice.inputs[0], describe(positions))), labels)


register(Primitive("label", operands=3, shape=_shape, enclose=_enclose, answered=_with_answer))
