"""Hypotheses that a sum loses some of its terms, or counts one twice.

The gradient of the spec, weighted by the error, says at once how well each index would account for it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array
from pybounds.diagnose.evidence import Evidence, Hint
from pybounds.diagnose.hypotheses import Hypothesis, of_values
from pybounds.errors import Refusal, UsageError
from pybounds.gradients.reverse import differentiable, pull_back
from pybounds.graph.description import describe
from pybounds.graph.evaluator import Evaluation

Change = Callable[[Array], Array]

_MOST_CANDIDATES = 10
_TILES = 128, 64, 32, 16, 8
_LOST: list[Change] = [np.zeros_like, lambda x: np.full_like(x, -math.inf)]
_TWICE: list[Change] = [lambda x: 2 * x, lambda x: x * math.sqrt(2), lambda x: x + math.log(2)]
"""For terms that are an input's values, their squares or their exponentials."""


def wrong_terms(evidence: Evidence) -> Iterator[Hypothesis]:
    """For sums whose terms are in proportion to an input."""
    candidates = sorted(_by_gradient(evidence), key=lambda candidate: candidate[0])[:_MOST_CANDIDATES]
    for _, at, axis, part, twice in candidates:
        if part is None:
            yield _one_value(evidence, at, axis)
            continue
        yield _changed(evidence, at, axis, part, _TWICE[0] if twice else _LOST[0], twice)
        yield from _resized(evidence, at, axis, part, twice)


def wrong_row_terms(evidence: Evidence) -> Iterator[Hypothesis]:
    """For a sum inside a step, such as the one that a row is divided by."""
    seen = evidence.seen
    for at in evidence.inputs if evidence.is_whole else ():
        leaf = evidence.nodes[at]
        if leaf.ndim < 1 or leaf.shape[-1] < 3 or not differentiable(leaf):
            continue
        if seen.wrong.shape not in (leaf.shape, leaf.shape[:-1], ()) or not evidence.root.inputs:
            continue
        length, changes = (
            leaf.shape[-1],
            [(False, _LOST[0]), (False, _LOST[1]), *((True, x) for x in _TWICE[1:])],
        )
        for index in _suspect_columns(evidence, at):
            yield from (
                _changed(evidence, at, leaf.ndim - 1, slice(index, index + 1), change, twice)
                for twice, change in changes
            )
        for count in sorted({1, *(length % tile or tile for tile in _TILES[1:4] if tile < length)}):
            yield from (
                _changed(evidence, at, leaf.ndim - 1, slice(length - count, length), x, False) for x in _LOST
            )


def _suspect_columns(evidence: Evidence, at: int) -> list[int]:
    """Those that dominate the worst row, and those whose share of each row follows the row's error."""
    seen, x = evidence.seen, np.nan_to_num(evidence.values(at))
    rows = x.reshape(-1, x.shape[-1])
    shares = [rows**2, np.exp(rows - rows.max(1, keepdims=True))]
    shares = [np.nan_to_num(each / each.sum(1, keepdims=True)) for each in shares]
    if not seen.wrong.ndim:
        return list(dict.fromkeys(int(index) for index in shares[1].argmax(1)[:4]))
    error, exact, wrong = (each.reshape(len(rows), -1) for each in (seen.error, seen.exact, seen.wrong))
    worst = int(np.argmax(wrong.sum(1)))
    found = [int(each[worst].argmax()) for each in shares]
    # A row's mean error, in which the store's roundings cancel, is the share that it has lost or doubled.
    for off in (abs(error.mean(1)), abs(np.nan_to_num((error * exact).sum(1) / (exact**2).sum(1)))):
        found += np.argsort(abs(off[:, None] - shares[1]).sum(0))[:2].tolist()
    for off in (np.median(abs(error), 1), np.nan_to_num(np.median(abs(error / exact), 1))):
        found += [int(np.nan_to_num(off @ each / np.linalg.norm(each, axis=0)).argmax()) for each in shares]
    return list(dict.fromkeys(found))


def _by_gradient(evidence: Evidence) -> Iterator[tuple[float, int, int, slice | None, bool]]:
    """Each has its misfit, an input, an axis and a part of it, and whether that part is counted twice.

    With no part, the axis is the flat index of one value.
    """
    error = np.zeros(evidence.root.shape)
    error[evidence.tile] = evidence.seen.error * evidence.seen.wrong
    if not 0 < (total := float(np.square(error).sum())) < math.inf:
        return
    for at, effect in _effects(evidence, error):
        effect = np.nan_to_num(effect / total)
        rows = effect.ndim - 1 if effect.shape == evidence.root.shape else 0
        for axis in (axis for axis, size in enumerate(effect.shape) if size > 1 and axis >= rows):
            along = effect.sum(tuple(other for other in range(effect.ndim) if other != axis))
            length, tails = len(along), np.cumsum(along[::-1])[:-1]
            # An axis that the output has too is seldom one that is summed over.
            doubt = 0.01 * (length in evidence.root.shape)
            for degree in (1, 2):
                count = int(abs(tails + degree).argmin()) + 1
                yield (
                    doubt + abs(tails[count - 1] / degree + 1),
                    at,
                    axis,
                    slice(length - count, length),
                    False,
                )
            for sign in (-1, 1):
                index = int(abs(along - sign).argmin())
                yield doubt + 1e-6 + abs(along[index] - sign), at, axis, slice(index, index + 1), sign > 0
        if effect.ndim > 1:
            yield 0.02 + abs(effect.min() + 1), at, int(effect.argmin()), None, False


def _effects(evidence: Evidence, error: Array) -> Iterator[tuple[int, Array]]:
    """For each value of each input, the inner product of the error with what that value contributes."""
    inputs = [at for at in evidence.inputs if differentiable(evidence.nodes[at])]
    try:
        gradients = pull_back([evidence.root], [describe(error)], [evidence.nodes[at] for at in inputs])
        for at, gradient in zip(inputs, gradients, strict=True):
            evaluation = Evaluation(gradient, Arithmetic(profile="cpu"), backend=Backend())
            with evaluation.running():
                value = evaluation.enclose().value
            yield at, value * evidence.values(at)
    except (Refusal, UsageError):
        return


def _hint(evidence: Evidence, at: int, axis: int, part: slice, twice: bool) -> Hint:
    length, count = evidence.nodes[at].shape[axis], part.stop - part.start
    along = f"along axis {axis} of {evidence.inputs[at]}"
    if twice:
        return Hint(
            "term", f"The output matches the spec with the term at index {part.start} {along} counted twice."
        )
    if part.stop < length:
        return Hint("term", f"The output matches the spec with the term at index {part.start} {along} lost.")
    tile = next((tile for tile in _TILES if part.start % tile == 0), None)
    tail = f": the tail after tiles of {tile}" if tile else ""
    lost = f"the last {count} of its {length} terms" if count > 1 else f"the last of its {length} terms"
    return Hint("term", f"The output matches the spec with {lost} lost, {along}{tail}.")


def _changed(evidence: Evidence, at: int, axis: int, part: slice, change: Change, twice: bool) -> Hypothesis:
    where = (*[slice(None)] * axis, part)

    def edit(x: Array) -> Array:
        x[where] = change(x[where])
        return x

    spared = (
        where if evidence.nodes[at].shape == evidence.root.shape and axis == evidence.root.ndim - 1 else None
    )
    return Hypothesis(_hint(evidence, at, axis, part, twice), {at: of_values(edit)}, spared)


def _resized(evidence: Evidence, at: int, axis: int, part: slice, twice: bool) -> Iterator[Hypothesis]:
    """A term that several inputs make up, such as a key with its value, cannot be set to zero."""
    shape = evidence.nodes[at].shape
    together = [
        other for other in evidence.inputs if evidence.nodes[other].shape[: axis + 1] == shape[: axis + 1]
    ]
    if len(together) > 1 and not any(x.inputs for x in evidence.root.inputs):
        every = np.arange(shape[axis])
        kept = np.append(every, every[part]) if twice else np.delete(every, part)
        edits = dict.fromkeys(together, of_values(lambda x: x.take(kept, axis)))
        yield Hypothesis(_hint(evidence, at, axis, part, twice), edits)


def _one_value(evidence: Evidence, at: int, flat: int) -> Hypothesis:
    index = tuple(map(int, np.unravel_index(flat, evidence.nodes[at].shape)))

    def edit(x: Array) -> Array:
        x[index] = 0
        return x

    text = f"The output matches the spec with the terms from {evidence.inputs[at]}{list(index)} lost."
    return Hypothesis(Hint("term", text), {at: of_values(edit)})


def in_part(hypotheses: Sequence[Hypothesis], count: int) -> Iterator[Hypothesis]:
    """The same, for a fault that only the `count` wrong elements have."""
    for each in (each for each in hypotheses if each.unaffected is None):
        text = each.hint.text.replace("The output matches", "The wrong elements match")
        if count < 4:  # So few would fit other terms as well.
            text = "The error is that of one lost or doubled term, in just that part of the output."
        yield replace(each, hint=Hint("term", text), local=True)


def unmasked_padding(evidence: Evidence) -> Iterator[Hypothesis]:
    """Zeros that fill the last tile, and that count as terms."""
    if any(x.inputs for x in evidence.root.inputs):
        return
    shapes = {at: evidence.nodes[at].shape for at in evidence.inputs}
    for axis, length in sorted({found for shape in shapes.values() for found in enumerate(shape)}):
        together = [at for at, shape in shapes.items() if shape[axis : axis + 1] == (length,)]
        if length in evidence.root.shape or length < _TILES[-1]:
            continue
        for count in sorted({-length % tile or _TILES[-1] for tile in _TILES}):
            pad = of_values(lambda x, n=count, a=axis: np.concatenate([x, 0 * x.take([0] * n, a)], a))  # type: ignore[misc]
            names = " and ".join(evidence.inputs[at] for at in together)
            text = (
                f"The output matches the spec with {count} zeros added along axis {axis} of "
                f"{names}: padding that is not masked."
            )
            yield Hypothesis(Hint("term", text), dict.fromkeys(together, pad))
