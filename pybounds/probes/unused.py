"""Finds the elements of the inputs that no output depends on, so that a probe can put NaN in them."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays import nested
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.errors import Refusal, UsageError
from pybounds.gradients.reverse import differentiable, pull_back
from pybounds.graph.description import Description, describe, walk
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus

Masks = dict[str, Array]

_ROUNDS, _MOST_HALVINGS = 8, 96
_LARGE = 2.0**8
_NO_ERROR = 2.0**-200
"""Below this, a budget is only the floor of the checker's own float64."""


def with_unused(setup: Setup, ordinary: Stimulus, name: str) -> Iterator[Stimulus]:
    """The same probe with NaN in its unused elements, if it has any."""
    names = [key for key, given in setup.inputs.items() if is_float(given.dtype) and given.role != "out"]
    masks = _never_read(setup, ordinary, names)
    if setup.poison_unused:
        with suppress(Refusal):  # The report then says that none was found.
            left_out = _Influence(setup, ordinary).absent([key for key in names if setup.inputs[key].is_free])
            masks |= {key: mask | masks.get(key, False) for key, mask in left_out.items()}
    if masks := {key: mask for key, mask in masks.items() if mask.any()}:
        yield replace(
            ordinary,
            name=name,
            suggests="an unused element that is read, such as one multiplied by a zero weight",
            cause="NaN in unused elements of {names}, on which no output depends, reaches the output",
            unused=masks,
        )


def _enclosed(root: Description) -> Enclosure:
    evaluation = Evaluation(root, Arithmetic(profile="ieee"), backend=Backend(), underflow=False)
    with evaluation.running():
        return evaluation.enclose()


def _is_structural_zero(gradient: Enclosure) -> Array:
    """A zero with a rounding error comes of cancelling, as for a query with one key, which a kernel reads."""
    return (gradient.value == 0) & (gradient.budget < _NO_ERROR)


def _alike(before: Enclosure, after: Enclosure, bound_too: bool) -> bool:
    with np.errstate(all="ignore"):
        blunter = bound_too and np.any(after.budget > 2 * before.budget + _NO_ERROR)
    return np.array_equal(before.value, after.value, equal_nan=True) and not blunter


def _never_read(setup: Setup, stimulus: Stimulus, names: list[str]) -> Masks:
    """What the spec's own slices leave out."""
    result, leaves = setup.expected(stimulus.arrays)
    roots = nested.leaves(result)
    nodes = walk(*roots)
    present = {id(node) for node in nodes}
    # An integer input that is not in the graph was read while tracing, so the slices may be its lengths.
    lengths = (key for key, leaf in leaves.items() if key not in names and id(leaf) not in present)
    if any(lengths) and not setup.poison_unused:
        return {}
    chains: dict[int, tuple[str, tuple[Description, ...]]] = {id(leaves[key]): (key, ()) for key in names}
    read = [id(root) for root in roots]
    for node in nodes:
        if len(node.inputs) == 1 and id(node.inputs[0]) in chains and node.primitive.view:
            key, chain = chains[id(node.inputs[0])]
            chains[id(node)] = key, (*chain, node)
        else:
            read += map(id, node.inputs)
    ends = [chains[key] for key in dict.fromkeys(read) if key in chains]
    whole = {key for key, chain in ends if all(view.size >= view.inputs[0].size for view in chain)}
    masks = {key: np.ones(leaves[key].shape, bool) for key in names if key not in whole}
    for key, chain in ends:
        if key in masks:
            moved = describe(np.arange(masks[key].size, dtype=np.float64).reshape(masks[key].shape))
            for view in chain:
                moved = replace(view, inputs=(moved,))
            masks[key].flat[_enclosed(moved).value.astype(np.intp).ravel()] = False
    return masks


class _Influence:
    """An element is unused if the exact outputs stay the same when it is made large, with either sign."""

    def __init__(self, setup: Setup, stimulus: Stimulus) -> None:
        self.setup, self.arrays = setup, stimulus.arrays
        self.rng = np.random.default_rng(setup.seed)
        self.outputs = self._outputs(self.arrays)

    def absent(self, names: list[str]) -> Masks:
        masks = {name: np.ones(self.arrays[name].shape, bool) for name in names}
        try:
            # A zero gradient proposes them. That of a ReLU does not last when they change, as a mask's does.
            for turn in range(_ROUNDS):
                masks = self._without_gradient(self._disturbed(masks, turn) if turn else self.arrays, masks)
                if self._is_unused(masks, bound_too=False):
                    return masks
        except (Refusal, UsageError):
            pass  # Some step has no gradient.
        masks = {
            name: mask if self._is_unused({name: mask}) else self._by_halves(name)
            for name, mask in masks.items()
        }
        kept: Masks = {}
        for name, mask in masks.items():
            kept |= {name: mask} if self._is_unused(kept | {name: mask}) else {}
        return kept

    def _outputs(self, arrays: Mapping[str, Array]) -> list[Enclosure]:
        return [_enclosed(root) for root in nested.leaves(self.setup.expected(arrays)[0])]

    def _disturbed(self, masks: Masks, turn: int) -> dict[str, Array]:
        """Each odd turn has the values of the turn before it, negated."""
        arrays = dict(self.arrays)
        rng = np.random.default_rng([self.setup.seed, turn // 2])
        for name, mask in masks.items():
            large = (-1) ** turn * _LARGE * rng.uniform(0.5, 1, mask.shape) * rng.choice([-1, 1], mask.shape)
            arrays[name] = np.where(mask, large.astype(arrays[name].dtype), arrays[name])
        return arrays

    def _is_unused(self, masks: Masks, *, bound_too: bool = True) -> bool:
        """Without gradients, a bound that grows is the only sign of an element that is read, and cancels."""
        return not any(mask.any() for mask in masks.values()) or all(
            _alike(before, after, bound_too)
            for turn in range(2)
            for before, after in zip(self.outputs, self._outputs(self._disturbed(masks, turn)), strict=True)
        )

    def _without_gradient(self, arrays: Mapping[str, Array], masks: Masks) -> Masks:
        result, leaves = self.setup.expected(arrays)
        roots = list(filter(differentiable, nested.leaves(result)))
        weights = [describe(self.rng.standard_normal(root.shape)) for root in roots]
        gradients = pull_back(roots, weights, [leaves[name] for name in masks])
        return {
            name: masks[name] & _is_structural_zero(_enclosed(each))
            for name, each in zip(masks, gradients, strict=True)
        }

    def _by_halves(self, name: str) -> Array:
        """The longest unused stretches of one input, as far as a budget goes."""
        unused = np.zeros(self.arrays[name].shape, bool)
        pending = deque([(0, unused.size)])
        for _ in range(_MOST_HALVINGS):
            if not pending:
                break
            (start, stop), tried = pending.popleft(), unused.copy()
            tried.flat[start:stop] = True
            if self._is_unused({name: tried}):
                unused = tried
            elif stop - start > 1:
                pending += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
        return unused
