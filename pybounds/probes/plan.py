"""The inputs that a kernel is given, derived from its spec and its declared arithmetic, from a seed."""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.formats import Format, get_format
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float, numpy_dtype
from pybounds.gradients.vjp import Vjp
from pybounds.graph.description import Description
from pybounds.graph.evaluator import Evaluation, Step
from pybounds.graph.serialise import descriptions
from pybounds.probes import generic, ops  # noqa: F401
from pybounds.probes.families import DOMAINS, FAMILIES, Probe, Site
from pybounds.probes.feeds import Feed, trace
from pybounds.probes.setup import Setup
from pybounds.probes.sizes import Binding
from pybounds.probes.stimulus import Stimulus as Stimulus
from pybounds.probes.values import fit, limits
from pybounds.running.layouts import poison

_SUMS = ("matmul", "scaled_matmul", "sum")


class Planner:
    """The probes at one binding of the sizes."""

    def __init__(self, setup: Setup, sizes: Binding) -> None:
        self.setup, self.sizes = setup, sizes
        self.rng = np.random.default_rng([setup.seed, *sizes.values()])
        self.blank = setup.placeholders(sizes)
        result, leaves = setup.expected(self.blank)
        self.roots = descriptions(result)
        self.formats = {name: _format(given.dtype) for name, given in setup.inputs.items()}
        free = {id(leaf): name for name, leaf in leaves.items() if setup.inputs[name].is_free}
        self.free = list(free.values())
        self.sites = list(self._sites(self.roots, free, FAMILIES.keys() | DOMAINS.keys()))
        if isinstance(setup.spec, Vjp) and not all(self.formats.values()):
            # The gradient of indexing has its indices built in, so only the forward graph knows their range.
            forward = setup.spec.spec(*list(leaves.values())[: -setup.spec.outputs])
            self.sites += self._sites(descriptions(forward), free, {"take"})

    def _sites(
        self, roots: Iterable[Description], free: Mapping[int, str], wanted: Container[str]
    ) -> Iterator[tuple[Site, dict[int, Feed]]]:
        """The steps of the `wanted` ops that have an operand which a probe can set."""
        steps = {
            id(step.node): step
            for root in roots
            for step in Evaluation(root, self.setup.arithmetic, backend=Backend()).steps
        }
        for step in steps.values():
            if step.node.op in wanted:
                traced = {place: trace(operand, free) for place, operand in enumerate(step.node.inputs)}
                if feeds := {place: feed for place, feed in traced.items() if feed}:
                    yield self._site(step, feeds), feeds

    @property
    def is_empty_sum(self) -> bool:
        """Whether a size of zero leaves an output to give, as K = 0 does."""
        return all(root.size for root in self.roots) and any(site.node.op in _SUMS for site, _ in self.sites)

    def everything(self) -> Iterator[Stimulus]:
        if not any(root.size for root in self.roots):
            yield self._stimulus("empty", "a wrong shape for an empty output", generic.NORMAL, {})
            return
        yield from self._chosen()
        for kind in generic.KINDS:
            floats = [name for name in self.free if self.formats[name]]
            for name in floats if kind.one_at_a_time else [""]:
                stimulus = self._generic(kind, name)
                if kind is generic.NORMAL:
                    stimulus = replace(stimulus, calls=self.setup.repeats)
                yield stimulus

    def ordinary(self) -> Stimulus:
        return self._generic(generic.NORMAL)

    def core(self) -> Iterator[Stimulus]:
        for stimulus in itertools.chain(self._chosen(core=True), [self.ordinary()]):
            yield replace(stimulus, suggests=f"a fault at the edge of a tile: {stimulus.suggests}")

    def _site(self, step: Step, feeds: Mapping[int, Feed]) -> Site:
        formats, ranges = {}, {}
        for place, feed in feeds.items():
            given = self.setup.inputs[feed.name]
            passed = [format for dtype in (given.dtype, *feed.casts) if (format := _format(dtype))]
            formats[place] = (
                min(passed, key=lambda format: format.precision) if is_float(given.dtype) else None
            )
            low, high = limits(given.dtype, given.range)
            ranges[place] = (0.0, max(-low, high)) if feed.squared else (low, high)
        out = self.setup.out_dtype if isinstance(self.setup.out_dtype, str) else self.setup.dtype
        return Site(step, self.rng, formats, ranges, _format(out))

    def _chosen(self, *, core: bool = False) -> Iterator[Stimulus]:
        """The probes that each step asks for."""
        probed = [(site, feeds) for site, feeds in self.sites if site.node.op in FAMILIES and site.node.size]
        for number, (site, feeds) in enumerate(probed, 1):
            suffix = f" in {site.node.op}, step {number}" if len(probed) > 1 else ""
            for probe in itertools.chain.from_iterable(probes(site) for probes in FAMILIES[site.node.op]):
                if (probe.core or not core) and probe.values.keys() & feeds.keys():
                    yield self._from_probe(probe, feeds, suffix)

    def _from_probe(self, probe: Probe, feeds: Mapping[int, Feed], suffix: str) -> Stimulus:
        rest = generic.INTEGERS if probe.rest == "exact" else generic.NORMAL
        chosen = self._pulled_back(probe.values, feeds, lambda name: self._draw(rest, name))
        stimulus = self._stimulus(probe.name + suffix, probe.suggests, rest, chosen)
        return replace(stimulus, certifies=probe.certifies, core=probe.core)

    def _pulled_back(
        self, values: Mapping[int, Array], feeds: Mapping[int, Feed], rest: Callable[[str], Array]
    ) -> dict[str, Array]:
        used = {place: feed for place, feed in feeds.items() if place in values}
        chosen = {name: np.asarray(value) for feed in used.values() for name, value in feed.neutral}
        for place, feed in used.items():
            others = chosen.get(feed.name) if feed.moves else None
            if feed.moves and (others is None or others.shape != feed.shape):
                others = rest(feed.name)
            chosen[feed.name] = feed.pull_back(np.asarray(values[place]), others)
        return chosen

    def _generic(self, kind: generic.Kind, only: str = "") -> Stimulus:
        if only and only not in self._domains():
            label, chosen = f"{kind.name} in {only}", {only: self._draw(kind, only)}
            stimulus = self._stimulus(label, kind.suggests, generic.NORMAL, chosen)
        else:
            stimulus = self._stimulus(kind.name, kind.suggests, generic.NORMAL if only else kind, {})
        return replace(stimulus, certifies=kind.certifies)

    def _domains(self) -> dict[str, Array]:
        valid: dict[str, Array] = {}
        for site, feeds in self.sites:
            if site.node.op in DOMAINS:
                values = DOMAINS[site.node.op](site)
                valid |= self._pulled_back(values, feeds, lambda name: self._draw(generic.INTEGERS, name))
        return valid

    def _draw(self, kind: generic.Kind, name: str) -> Array:
        format, shape = self.formats[name], self.blank[name].shape
        if format is not None:
            return np.asarray(kind.draw(self.rng, shape, format))
        given = self.setup.inputs[name]
        low, high = limits(given.dtype, given.range)
        if given.range is None:
            low, high = (
                (max(low, -2), min(high, 2)) if kind is generic.INTEGERS else (max(low, -128), min(high, 255))
            )
        return np.asarray(self.rng.integers(int(low), int(high) + 1, shape), np.float64)

    def _stimulus(
        self, name: str, suggests: str, rest: generic.Kind, chosen: Mapping[str, Array]
    ) -> Stimulus:
        values, arrays = self._domains() | dict(chosen), {}
        for argument, given in self.setup.inputs.items():
            shape = self.blank[argument].shape
            if given.role == "out":
                arrays[argument] = poison(shape, numpy_dtype(given.dtype))
            elif argument in self.free:
                drawn = values[argument] if argument in values else self._draw(rest, argument)
                arrays[argument] = fit(np.broadcast_to(drawn, shape), given, self.formats[argument], self.rng)
            else:
                arrays[argument] = self.blank[argument]
        return Stimulus(name, suggests, self.sizes, arrays)


def _format(dtype: str) -> Format | None:
    return get_format(dtype) if is_float(dtype) else None
