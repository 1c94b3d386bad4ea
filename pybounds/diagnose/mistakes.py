"""Hypotheses that an input is read at the wrong indices, or that one step is not the spec's."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, get_args, get_type_hints

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.diagnose.evidence import Evidence, Hint
from pybounds.diagnose.hypotheses import Edit, Hypothesis, judged_under, of_values
from pybounds.gradients.reverse import differentiable
from pybounds.graph.description import Description
from pybounds.graph.registry import PRIMITIVES

Move = Callable[[Array], Array]

_FITTING_STEPS = 5


def moves(shape: tuple[int, ...]) -> Iterator[tuple[str, Move]]:
    """Wrong indices, each with the words for it."""
    if len(shape) > 1 and shape[-1] == shape[-2] > 1:
        yield "transposed", lambda x: x.swapaxes(-1, -2)
    for axis, size in enumerate(shape):
        every = np.arange(size)
        orders = {
            "stuck at index 0": 0 * every,
            "shifted by one (i reads i - 1)": np.roll(every, 1),
            "shifted by one (i reads i + 1)": np.roll(every, -1),
            "reversed": every[::-1],
        }
        if size % 2 == 0:
            orders["with its halves swapped"] = np.roll(every, size // 2)
            orders["with its first half read for the second too"] = every % max(1, size // 2)
            orders["with each pair swapped"] = every ^ 1
        distinct = {
            tuple(order): words for words, order in reversed(orders.items()) if (order != every).any()
        }
        for order, words in reversed(distinct.items()):
            yield f"{words} along axis {axis}", _taking(order, axis)
    if len(shape) > 2 and min(shape[-2:]) > 1:
        yield "reversed along its last two axes", lambda x: x[..., ::-1, ::-1]


def _taking(order: tuple[int, ...], axis: int) -> Move:
    return lambda x: x.take(order, axis)


def misread_inputs(evidence: Evidence) -> Iterator[Hypothesis]:
    """Each input alone, and then those of one shape together, such as a key and its value."""
    shapes = {at: evidence.nodes[at].shape for at in evidence.inputs}
    for at, name in evidence.inputs.items():
        if differentiable(evidence.nodes[at]):
            for words, change in _WRONG_VALUES.items():
                hint = Hint("input", f"The output matches the spec with {name} {words}.")
                yield Hypothesis(hint, {at: of_values(change)})
    alike = {tuple(other for other in shapes if shapes[other] == shape) for shape in shapes.values()}
    for group in [*((at,) for at in reversed(shapes)), *sorted(each for each in alike if len(each) > 1)]:
        names = " and ".join(evidence.inputs[at] for at in group)
        for words, move in moves(shapes[group[0]]):
            hint = Hint("index", f"The output matches the spec with {names} {words}.")
            yield Hypothesis(hint, dict.fromkeys(group, of_values(move)))


_WRONG_VALUES: dict[str, Move] = {
    "negated": np.negative,
    "left out, as if it were 0": np.zeros_like,
    "left out, as if it were 1": np.ones_like,
    "counted twice": lambda x: 2 * x,
    "replaced by its absolute value": np.abs,
}


def wrong_steps(evidence: Evidence) -> Iterator[Hypothesis]:
    steps = [(at, node) for at, node in enumerate(evidence.nodes) if node.inputs and node.primitive.theorem]
    for at, node in steps:
        for name, value in node.params.items():
            for other in _near(node, name, value):
                text = f"The output matches {node.op} with {name}={other!r}, where the spec has {value!r}."
                yield Hypothesis(
                    Hint("parameter", text), {at: _with(name, other)}, may_widen=not isinstance(other, str)
                )
        for other in PRIMITIVES.values():
            if other is not node.primitive and other.step_names[0] == node.primitive.step_names[0]:
                hint = Hint("formula", f"The output matches {other.name}, where the spec has {node.op}.")
                yield Hypothesis(hint, {at: partial(replace, op=other.name)})
    for at, node in steps:
        if len(steps) > 1 and node.inputs[0].shape == node.shape:
            hint = Hint("formula", f"The output matches the spec with its {node.op} left out.")
            yield Hypothesis(hint, {at: lambda step: step.inputs[0]})


def wrong_numbers(evidence: Evidence) -> Iterator[Hypothesis]:
    """Each real parameter and constant, at the value that fits the output best."""
    for at, node in enumerate(evidence.nodes):
        for name, value in node.params.items():
            real = isinstance(value, float) and 0 < abs(value) < math.inf
            if real and (fitted := _fitted(evidence, at, name, value)) is not None:
                what = "a constant of" if node.constant is not None else f"{node.op}'s {name} at"
                text = f"The output matches the spec with {what} {fitted:.5g}, in place of {value:.5g}."
                yield Hypothesis(Hint("parameter", text), {at: _with(name, fitted)})


def _with(name: str, value: Any) -> Edit:
    return lambda node: replace(node, params={**node.params, name: value})


def _near(node: Description, name: str, value: Any) -> list[Any]:
    """What a kernel may have in place of a parameter's value."""
    found: list[Any] = []
    if isinstance(value, bool):
        found = [not value]
    elif isinstance(value, int):
        found = [value + 1, value - 1, None]
    elif isinstance(value, float):
        found = [0.0, None]
    elif isinstance(value, str):
        found = [*get_args(get_type_hints(node.primitive.params).get(name))]
        found = [choice for choice in found if isinstance(choice, str)]
    elif isinstance(value, tuple) and value:
        found = [
            *([] if isinstance(value[0], float) else [value[::-1]]),
            *([(1,) * len(value)] if isinstance(value[0], int) else []),
        ]
        for at, part in enumerate(value):
            found += [
                (*value[:at], other, *value[at + 1 :])
                for other in _near(node, name, part)
                if other is not None
            ]
    return [other for other in dict.fromkeys(found) if other != value]


def _fitted(evidence: Evidence, at: int, name: str, value: float) -> float | None:
    """By the secant method, on the least squares of the error over its allowance."""
    last, before, guess = value, evidence.seen, value * 1.0625
    weight = np.nan_to_num(1 / before.allowance, posinf=0) * before.wrong
    for _ in range(_FITTING_STEPS):
        if (after := judged_under(evidence, {at: _with(name, guess)})) is None:
            return None
        slope = (before.error - after.error) * weight / (guess - last)
        step = float((slope * after.error * weight).sum() / np.square(slope).sum())
        left = np.linalg.norm(after.error * weight - step * slope)
        if not math.isfinite(step) or left > np.linalg.norm(evidence.seen.error * weight) * 0.9:
            return None
        last, before, guess = guess, after, guess + step
        if abs(step) < abs(guess) * 2**-22:
            break
    return guess
