"""Probes whose values have already passed, laid out in memory in other ways."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pybounds.arrays.dtypes import is_float
from pybounds.probes.inputs import Input
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus
from pybounds.running.bands import filler
from pybounds.running.launch import Memory
from pybounds.running.layouts import VIEWS, broadcast, far, far_axes, placement

_MOST_ALIASED = 3


def _movable(setup: Setup) -> list[str]:
    if setup.framework == "jax":
        return []
    return [name for name, given in setup.inputs.items() if given.layout == "any" and given.shape]


def _is_shareable(given: Input) -> bool:
    return given.is_free and given.role == "in" and (is_float(given.dtype) or given.dtype == "bool")


def strided(setup: Setup, sharp: Stimulus, ordinary: Stimulus) -> Iterator[Stimulus]:
    """All the arguments in each kind of view; then each alone, lest one be given another's strides."""
    shapes = {name: ordinary.arrays[name].shape for name in _movable(setup)}
    choices = [(sharp, view, list(shapes), "inputs") for view in VIEWS if shapes]
    choices += [(ordinary, "sliced", [name], name) for name in shapes]
    if any(setup.placement(name, shape) != placement(shape, "any") for name, shape in shapes.items()):
        choices.insert(0, (sharp, "contiguous", list(shapes), "inputs"))
    for base, view, names, which in choices:
        yield replace(
            base,
            name=f"{view} {which}",
            suggests='an ignored stride or offset (declare layout="contiguous" if it needs that)',
            views={name: placement(shapes[name], view) for name in names},
            declinable=bool(setup.examples),
        )


def broadcasts(setup: Setup, ordinary: Stimulus) -> Iterator[Stimulus]:
    """Stride 0 along each axis. Every other input has it, since a shortcut may be right when all do."""
    arrays = ordinary.arrays
    # Indices are left alone: a kernel may count on their being distinct, or in order.
    names = [name for name in _movable(setup) if _is_shareable(setup.inputs[name])]
    for axis in range(max((arrays[name].ndim for name in names), default=0)):
        long = [name for name in names if arrays[name].ndim > axis and arrays[name].shape[axis] > 1]
        for group in filter(None, (long[::2], long[1::2])):
            yield replace(
                ordinary,
                name=f"broadcast {', '.join(group)} along axis {axis}",
                suggests="a wrong shortcut for a stride of 0",
                cause=f"the output is wrong when {{names}} has stride 0 along axis {axis}, as after expand",
                arrays=arrays
                | {name: np.broadcast_to(arrays[name].take([0], axis), arrays[name].shape) for name in group},
                views={name: broadcast(arrays[name].shape, axis) for name in group},
                certifies=False,
                declinable=True,
            )


def aliased(setup: Setup, ordinary: Stimulus) -> Iterator[Stimulus]:
    """One array passed as two arguments."""
    kinds = {
        name: (ordinary.arrays[name].shape, given.dtype, given.range)
        for name in _movable(setup)
        if _is_shareable(given := setup.inputs[name])
    }
    pairs = (
        (first, second) for first, second in itertools.combinations(kinds, 2) if kinds[first] == kinds[second]
    )
    for first, second in itertools.islice(pairs, _MOST_ALIASED):
        yield replace(
            ordinary,
            name=f"aliased {first} and {second}",
            suggests="a wrong shortcut for arguments that share memory",
            cause=f"the output is wrong when one array is passed as both {first} and {second}",
            arrays=ordinary.arrays | {second: ordinary.arrays[first]},
            aliases={second: first},
            certifies=False,
            declinable=True,
        )


def spread(setup: Setup, ordinary: Stimulus) -> Iterator[Stimulus]:
    """Offsets past 2³¹, along the outermost axis and then along the rows."""
    axes = {name: found for name in _movable(setup) if (found := far_axes(ordinary.arrays[name].shape))}
    for which, end in (("offsets", 0), ("rows", -1)):
        chosen = [name for name in axes if end == 0 or len(axes[name]) > 1]
        # The host only reserves the memory, but a GPU must back it, and so takes one input at a time.
        on_host = (setup.device or "cpu") == "cpu"
        for group in filter(None, [chosen] if on_host else [[name] for name in chosen]):
            yield replace(
                ordinary,
                name=f"far {which}" + ("" if on_host else f" in {group[0]}"),
                suggests="an offset computed in 32 bits",
                cause="the output is wrong when offsets into {names} pass 2**31: they overflow 32 bits",
                views={name: far(ordinary.arrays[name].shape, axes[name][end]) for name in group},
                declinable=True,
            )


def too_long_to_spread(setup: Setup) -> list[str]:
    """The inputs that `spread` must leave out, though they have several rows."""
    shapes = {name: setup.inputs[name].bound_shape(setup.bindings[0]) for name in _movable(setup)}
    return [name for name, shape in shapes.items() if max(shape[:-1] or shape) > 1 and not far_axes(shape)]


def dirty(setup: Setup, ordinary: Stimulus) -> Iterator[Stimulus]:
    """Large values where the other probes put NaN, which a maximum or a comparison may pass over."""
    if setup.framework != "jax":
        yield replace(
            with_outputs_filled(setup, ordinary, "large"),
            name="dirty memory",
            suggests="a read of memory that is out of bounds or uninitialised",
            memory=Memory(bands="large", allocated="large", native="nan"),
            declinable=True,
        )


def with_outputs_filled(setup: Setup, stimulus: Stimulus, fill: str) -> Stimulus:
    filled = {
        name: np.broadcast_to(filler(fill, array.dtype), array.shape)
        for name, array in stimulus.arrays.items()
        if setup.inputs[name].role == "out"
    }
    return replace(stimulus, arrays=stimulus.arrays | filled)
