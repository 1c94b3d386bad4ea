"""Which probes are run, at which sizes, in which layouts and after which other calls."""

import itertools
from collections.abc import Generator, Iterator
from dataclasses import replace

from pybounds.errors import UsageError
from pybounds.probes import views
from pybounds.probes.indices import variants
from pybounds.probes.plan import Planner
from pybounds.probes.setup import Setup
from pybounds.probes.sizes import Binding, at_least, edges, ladder, work
from pybounds.probes.specials import separated
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.unused import with_unused

# The product of the sizes up to which two dimensions climb the ladder together, unless more was asked for.
_PAIR_WORK = 2**22


def stimuli(setup: Setup) -> Iterator[Stimulus]:
    """Every probe at the sizes asked for, then a few at other sizes. `setup` names a profile."""
    return separated(_planned(setup), setup)


def smallest(setup: Setup) -> Binding:
    """The sizes that the other dimensions keep while one is varied."""
    if setup.listed:
        return setup.bindings[0]
    asked = {name: min(sizes[name] or 1 for sizes in setup.bindings) for name in setup.bindings[0]}
    return asked | {name: at_least(between.sizes, 5) for name, between in setup.ranges.items()}


def _planned(setup: Setup) -> Iterator[Stimulus]:
    first: list[Stimulus] = []
    for sizes in setup.bindings:
        bases = yield from _everything(setup, sizes)
        first = first or bases
    visited = [sizes for sizes in setup.bindings if all(sizes.values())]
    seen = {tuple(sizes.values()) for sizes in setup.bindings}
    for sizes, thorough in _other_sizes(setup):
        if tuple(sizes.values()) in seen or any(
            sizes[name] not in each.sizes for name, each in setup.ranges.items()
        ):
            continue
        seen.add(tuple(sizes.values()))
        try:
            planner = Planner(setup, sizes)
        except UsageError:
            continue  # The spec has no result at these sizes, so no kernel needs one.
        if all(sizes.values()) or planner.is_empty_sum:
            visited += [sizes] * all(sizes.values())
            yield from planner.core() if thorough else _few(planner, "a fault that only some sizes show")
    if first:
        yield from _over_time(setup, first[0], first[1], visited)


def _other_sizes(setup: Setup) -> Iterator[tuple[Binding, bool]]:
    """Each with whether it gets all the core probes."""
    base = smallest(setup)
    legal = {name: setup.legal(name) for name in base if name in setup.tiles or name in setup.ranges}
    most_work = max(_PAIR_WORK, *map(work, setup.bindings))
    ends = [base | {name: legal[name][end]} for name in setup.ranges for end in (0, -1)]
    yield from ((sizes, True) for sizes in [*setup.listed, *edges(base, setup.tiles, setup.vectors), *ends])
    yield from ((sizes, False) for sizes in ladder(base, legal, setup.seed, most_work))


def _few(planner: Planner, suggests: str) -> list[Stimulus]:
    """The first core probe, and ordinary data."""
    sharp = [each for each in itertools.islice(planner.core(), 1) if each.name != "normal"]
    return [replace(each, suggests=suggests) for each in [*sharp, planner.ordinary()]]


def _everything(setup: Setup, sizes: Binding) -> Generator[Stimulus, None, list[Stimulus]]:
    """Returns a sharp probe and an ordinary one with other values, unless the output is empty."""
    planner, is_first = Planner(setup, sizes), sizes == setup.bindings[0]
    if setup.examples and is_first and _fits(setup, sizes):
        yield _example(setup, planner.ordinary())
    sharp = ordinary = None
    for stimulus in planner.everything():
        sharp = sharp or (stimulus if stimulus.core else None)
        ordinary = replace(stimulus, calls=1) if stimulus.name == "normal" else ordinary
        yield stimulus
    if ordinary is None:
        return []
    other = ordinary if sharp else planner.ordinary()
    yield from with_unused(setup, ordinary, "unused elements")
    for variant in variants(setup.inputs, sizes, setup.blocks(sizes)):
        *_, other = found = _few(
            Planner(replace(setup, variant=variant), sizes), "a fault at some lengths or pages"
        )
        yield from (replace(each, name=f"{each.name} with indices {variant}") for each in found)
        yield from with_unused(setup, other, f"unused elements with indices {variant}")
    yield from views.dirty(setup, ordinary)
    yield from views.strided(setup, sharp or ordinary, ordinary)
    if is_first:
        yield from views.spread(setup, ordinary)
    yield from views.broadcasts(setup, ordinary)
    yield from views.aliased(setup, ordinary)
    return [sharp or ordinary, other]


def _over_time(setup: Setup, sharp: Stimulus, other: Stimulus, visited: list[Binding]) -> Iterator[Stimulus]:
    """The probes of what a kernel remembers, and of races."""
    if setup.framework != "jax":
        yield replace(
            sharp,
            name="refilled buffers",
            suggests="something cached from an earlier call",
            cause="stale state: the output is wrong when buffers are refilled in place and passed again",
            earlier=(other,),
        )
        by_work = sorted((sizes for sizes in visited if sizes != sharp.sizes), key=work)
        if between := [Planner(setup, sizes).ordinary() for sizes in by_work[-1:] + by_work[:-1][:1]]:
            yield replace(
                sharp,
                name="returning shape",
                suggests="a workspace or a plan kept from another shape",
                cause="stale state: the output is wrong when a shape comes back after calls at other shapes",
                earlier=(other, *between),
            )
    if setup.repeats > 1 and setup.repeat_seconds != 0:
        yield replace(sharp, name="repeats", suggests="a race", earlier=(other,), timed=True)


def _fits(setup: Setup, sizes: Binding) -> bool:
    return all(
        each.array.shape == setup.inputs[name].bound_shape(sizes) for name, each in setup.examples.items()
    )


def _example(setup: Setup, ordinary: Stimulus) -> Stimulus:
    given = {name: each for name, each in setup.examples.items() if setup.inputs[name].role != "out"}
    return replace(
        ordinary,
        name="example",
        suggests="a fault that the example shows",
        arrays=ordinary.arrays | {name: example.array for name, example in given.items()},
        views={name: each.at for name, each in given.items() if each.at.overlaps(each.array.shape)},
    )
