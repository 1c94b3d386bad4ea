"""Which probes are run, at which sizes and in which layouts."""

from collections.abc import Iterator
from dataclasses import replace

from pybounds.errors import UsageError
from pybounds.probes.plan import Planner
from pybounds.probes.setup import Setup
from pybounds.probes.sizes import Binding, edges
from pybounds.probes.specials import separated
from pybounds.probes.stimulus import Stimulus
from pybounds.running.layouts import VIEWS, placement


def stimuli(setup: Setup) -> Iterator[Stimulus]:
    """Every probe at the sizes asked for, then the core ones at other sizes. `setup` names a profile."""
    return separated(_planned(setup), setup)


def _planned(setup: Setup) -> Iterator[Stimulus]:
    for sizes in setup.bindings:
        yield from _everything(setup, sizes)
    seen = list(setup.bindings)
    smallest = {name: min(sizes[name] or 1 for sizes in seen) for name in seen[0]}
    for sizes in [*setup.listed, *edges(smallest, setup.tiles, setup.vectors)]:
        if sizes in seen:
            continue
        seen.append(sizes)
        try:
            planner = Planner(setup, sizes)
        except UsageError:
            continue  # The spec has no result at these sizes, so no kernel needs one.
        if all(sizes.values()) or planner.is_empty_sum:
            yield from planner.core()


def _everything(setup: Setup, sizes: Binding) -> Iterator[Stimulus]:
    planner = Planner(setup, sizes)
    if setup.examples and sizes == setup.bindings[0]:
        yield _example(setup, planner.ordinary())
    sharp = ordinary = None
    for stimulus in planner.everything():
        sharp = sharp or (stimulus if stimulus.core else None)
        ordinary = stimulus if stimulus.name == "normal" else ordinary
        yield stimulus
    if ordinary:
        yield from _views(setup, sharp or ordinary, replace(ordinary, calls=1))


def _example(setup: Setup, ordinary: Stimulus) -> Stimulus:
    given = {name: each for name, each in setup.examples.items() if setup.inputs[name].role != "out"}
    return replace(
        ordinary,
        name="example",
        suggests="a fault that the example shows",
        arrays=ordinary.arrays | {name: example.array for name, example in given.items()},
        views={name: each.at for name, each in given.items() if each.at.overlaps(each.array.shape)},
    )


def _views(setup: Setup, sharp: Stimulus, ordinary: Stimulus) -> Iterator[Stimulus]:
    """All the arguments in each kind of view; then each alone, lest one be given another's strides."""
    movable = [name for name, given in setup.inputs.items() if given.layout == "any" and given.shape]
    if setup.framework == "jax" or not movable:
        return
    choices = [(sharp, view, movable, "inputs") for view in VIEWS]
    choices += [(ordinary, "sliced", [name], name) for name in movable]
    shapes = {name: ordinary.arrays[name].shape for name in movable}
    if any(setup.placement(name, shape) != placement(shape, "any") for name, shape in shapes.items()):
        choices.insert(0, (sharp, "contiguous", movable, "inputs"))
    for base, view, names, which in choices:
        yield replace(
            base,
            name=f"{view} {which}",
            suggests='an ignored stride or offset (declare layout="contiguous" if it needs that)',
            views={name: placement(shapes[name], view) for name in names},
            declinable=bool(setup.examples),
        )
