"""Finds the elements of the inputs that no output depends on, so that a probe can put NaN in them."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.errors import Refusal, UsageError
from pybounds.gradients.reverse import differentiable, pull_back
from pybounds.graph.description import Description, describe, walk
from pybounds.graph.evaluator import Evaluation
from pybounds.graph.registry import find_primitive
from pybounds.graph.serialise import descriptions
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus

Masks = dict[str, Array]

_ROUNDS, _MOST_HALVINGS = 8, 96
_LARGE = 2.0**8


def with_unused(setup: Setup, ordinary: Stimulus, name: str) -> Iterator[Stimulus]:
    """The same probe with NaN in its unused elements, if it has any."""
    names = [key for key, given in setup.inputs.items() if is_float(given.dtype) and given.role != "out"]
    try:
        masks = _never_read(setup, ordinary, names)
        if setup.poison_unused:
            left_out = _Influence(setup, ordinary).absent([key for key in names if setup.inputs[key].is_free])
            masks |= {key: mask | masks.get(key, False) for key, mask in left_out.items()}
    except Refusal:
        return  # The ordinary probe is refused too, and the report says why.
    if masks := {key: mask for key, mask in masks.items() if mask.any()}:
        yield replace(
            ordinary,
            name=name,
            suggests="an unused element that is read, such as one multiplied by a zero weight",
            cause="NaN in unused elements of {names}, on which no output depends, reaches the output",
            unused=masks,
        )


def _exact(root: Description) -> Array:
    evaluation = Evaluation(root, Arithmetic(profile="ieee"), backend=Backend())
    with evaluation.running():
        return np.array(evaluation.enclose().value)


def _never_read(setup: Setup, stimulus: Stimulus, names: list[str]) -> Masks:
    """What the spec's own slices leave out."""
    result, leaves = setup.expected(stimulus.arrays)
    roots = descriptions(result)
    nodes = walk(*roots)
    present = {id(node) for node in nodes}
    # An integer input that is not in the graph was read while tracing, so the slices may be its lengths.
    lengths = (key for key, leaf in leaves.items() if key not in names and id(leaf) not in present)
    if any(lengths) and not setup.poison_unused:
        return {}
    chains: dict[int, tuple[str, tuple[Description, ...]]] = {id(leaves[key]): (key, ()) for key in names}
    read = [id(root) for root in roots]
    for node in nodes:
        if len(node.inputs) == 1 and id(node.inputs[0]) in chains and find_primitive(node.op).view:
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
            masks[key].flat[_exact(moved).astype(np.intp).ravel()] = False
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
                if self._is_unused(masks):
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

    def _outputs(self, arrays: Mapping[str, Array]) -> list[Array]:
        return [_exact(root) for root in descriptions(self.setup.expected(arrays)[0])]

    def _disturbed(self, masks: Masks, turn: int) -> dict[str, Array]:
        """Each odd turn has the values of the turn before it, negated."""
        arrays = dict(self.arrays)
        rng = np.random.default_rng([self.setup.seed, turn // 2])
        for name, mask in masks.items():
            large = (-1) ** turn * _LARGE * rng.uniform(0.5, 1, mask.shape) * rng.choice([-1, 1], mask.shape)
            arrays[name] = np.where(mask, large.astype(arrays[name].dtype), arrays[name])
        return arrays

    def _is_unused(self, masks: Masks) -> bool:
        return not any(mask.any() for mask in masks.values()) or all(
            np.array_equal(before, after, equal_nan=True)
            for turn in range(2)
            for before, after in zip(self.outputs, self._outputs(self._disturbed(masks, turn)), strict=True)
        )

    def _without_gradient(self, arrays: Mapping[str, Array], masks: Masks) -> Masks:
        result, leaves = self.setup.expected(arrays)
        roots = list(filter(differentiable, descriptions(result)))
        weights = [describe(self.rng.standard_normal(root.shape)) for root in roots]
        gradients = pull_back(roots, weights, [leaves[name] for name in masks])
        return {name: masks[name] & (_exact(each) == 0) for name, each in zip(masks, gradients, strict=True)}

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
