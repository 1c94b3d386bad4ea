"""The inputs that a kernel is given, derived from its spec and its declared arithmetic, from a seed."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from pybounds.arithmetic.formats import Format, get_format
from pybounds.arrays import nested
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float, numpy_dtype
from pybounds.arrays.target import kernel_device
from pybounds.gradients.vjp import Vjp
from pybounds.graph.description import Description, describe
from pybounds.graph.evaluator import Evaluation
from pybounds.graph.probing import Probe, Site
from pybounds.graph.step import Step
from pybounds.probes import aimed, generic
from pybounds.probes.coverage import Watch
from pybounds.probes.effort import Effort, calls_for
from pybounds.probes.integers import Integers
from pybounds.probes.products import COVERING
from pybounds.probes.setup import Setup, call_spec
from pybounds.probes.sizes import Binding
from pybounds.probes.solver import Solver
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.values import fit, limits
from pybounds.probes.wiring import Wiring
from pybounds.running.layouts import poison


class Planner:
    """The probes at one binding of the sizes."""

    def __init__(self, setup: Setup, sizes: Binding) -> None:
        self.setup, self.sizes = setup, sizes
        self.rng = np.random.default_rng([setup.seed, *sizes.values()])
        self.blank = setup.placeholders(sizes)
        result, leaves = setup.expected(self.blank)
        self.roots = nested.leaves(result)
        self.formats = {name: _format(given.dtype) for name, given in setup.inputs.items()}
        free = {leaf: name for name, leaf in leaves.items() if setup.inputs[name].is_free}
        self.free = list(free.values())
        self.wiring = forward = Wiring(self.roots, free, wide=self._is_wide())
        if isinstance(setup.spec, Vjp):
            forward = Wiring(self._forward(list(leaves.values())), free)
        self.effort = Effort(self.wiring, forward)
        shapes = {name: self.blank[name].shape for name in self.free}
        self.integers = Integers(
            self._on_integers, {name: setup.inputs[name] for name in self.free}, shapes, self.rng
        )
        self._steps = {
            id(step.node): step
            for root in self.roots
            for step in Evaluation(root, setup.arithmetic, backend=Backend()).steps
            if step.primitive.probes or step.primitive.domain
        }

    @property
    def is_empty_sum(self) -> bool:
        """Whether a size of zero leaves an output to give, as K = 0 does."""
        sums = (site.node.traits.adds for site in self._direct_sites)
        return all(root.size for root in self.roots) and any(sums)

    def everything(self) -> Iterator[Stimulus]:
        if not any(root.size for root in self.roots):
            yield self._stimulus("empty", "a wrong shape for an empty output", generic.NORMAL, {})
            return
        yield from self.sharp()
        for kind in generic.KINDS:
            floats = self.effort.singled_out([name for name in self.free if self.formats[name]], self.rng)
            for name in floats if kind.one_at_a_time else [""]:
                stimulus = self._generic(kind, name)
                yield replace(stimulus, calls=self.setup.repeats) if kind is generic.NORMAL else stimulus
        elements = sum(self.blank[name].size for name in self.free if self.formats[name])
        for call, kind in itertools.product(
            range(2, 1 + calls_for(elements)), (generic.NORMAL, generic.WIDE)
        ):
            yield replace(self._generic(kind), name=f"{kind.name} {call}")
        yield from self._of_integers()

    def ordinary(self) -> Stimulus:
        return self._generic(generic.NORMAL)

    def core(self) -> Iterator[Stimulus]:
        for stimulus in itertools.chain(self.sharp(core=True), [self.ordinary()]):
            yield replace(stimulus, suggests=f"a fault at the edge of a tile: {stimulus.suggests}")

    def sharp(self, *, core: bool = False) -> Iterator[Stimulus]:
        """The probes on which the bound is sharp: each step's own, and those of the whole graph."""
        for site in () if self.effort.is_deep else self._direct_sites:
            for probe in self._own(site):
                if (probe.core or not core) and probe.values.keys() & site.formats.keys():
                    yield self._direct(site, probe)
        if not self.effort.aimed or not all(node.size for node in self.wiring.feeds.nodes):
            return
        for turn in range(self.effort.sparse_calls(core=core)):
            with np.errstate(all="ignore"):
                solver = aimed.sparse_everywhere(self.wiring, self.rng, self._fit, self._settled())
            name = f"sparse-weights {turn + 1}" if turn else "sparse-weights"
            probe = Probe(name, "a step that is missing or wrong, or operands cut to fewer bits", core=True)
            yield self._solved(
                name, probe, None if turn else self._watch(solver, self.effort.computed), solver
            )
        for node in self.effort.aimed:
            if id(node) in self._steps:  # A repeated subexpression is one step.
                yield from self._aimed_at(node, core=core)

    def _aimed_at(self, node: Description, *, core: bool) -> Iterator[Stimulus]:
        site = self._site(self._steps[id(node)], direct=False)
        found = aimed.aims(self.wiring, site, self._own(site), self.effort.quota(node))
        for aim in itertools.islice((aim for aim in found if aim.probe.core), 1) if core else found:
            with np.errstate(all="ignore"):
                solver = aimed.solve(self.wiring, aim, self.rng, self._fit, self._settled())
            watch = self._watch(
                solver, [node], aim.probe.name if aim.probe.name.startswith(COVERING) else None
            )
            yield self._solved(f"{aim.name} aimed at {self._name(node)}", aim.probe, watch, solver)

    def _solved(self, name: str, probe: Probe, watch: Watch | None, solver: Solver) -> Stimulus:
        stimulus = self._stimulus(name, probe.suggests, generic.NORMAL, solver.inputs(self._normal))
        return replace(stimulus, core=probe.core, watch=watch)

    def _watch(self, solver: Solver, nodes: Sequence[Description], share: str | None = None) -> Watch:
        named = {f"step {self._number(node)} ({node.op})": node for node in nodes if id(node) in self._steps}
        return Watch(solver, named, share)

    def _name(self, node: Description) -> str:
        return f"{node.op}, step {self._number(node)}"

    def _number(self, node: Description) -> int:
        return [id(each) for each in self.effort.steps].index(id(node)) + 1

    def _is_wide(self) -> bool:
        declared = self.setup.arithmetic
        names = [declared.acc, declared.intermediates, declared.partials, declared.operands]
        formats = [*self.formats.values(), *(_format(name) for name in names if name)]
        return all(format.min_normal < 2.0**-100 and format.precision > 8 for format in formats if format)

    def _forward(self, leaves: Sequence[Description]) -> list[Description]:
        """A gradient has its indices built in, so only the forward spec shows what they index."""
        spec = self.setup.spec
        if isinstance(spec, Vjp):
            leaves, spec = leaves[: -spec.outputs], spec.spec
        with kernel_device(self.setup.device if self.setup.framework == "torch" else None):
            return nested.leaves(call_spec(spec, leaves))

    def _on_integers(self, values: Mapping[str, Array]) -> list[Description]:
        arrays = self.blank | {
            name: np.asarray(x).astype(self.blank[name].dtype) for name, x in values.items()
        }
        return self._forward(
            [describe(arrays[name]) for name, x in self.setup.inputs.items() if x.role != "out"]
        )

    @cached_property
    def _direct_sites(self) -> list[Site]:
        """The steps with an operand that is, but for views and scalings, an input."""
        return [site for step in self._steps.values() if (site := self._site(step, direct=True)).formats]

    def _site(self, step: Step, *, direct: bool) -> Site:
        formats, ranges = {}, {}
        for at, operand in enumerate(step.node.inputs):
            if (feed := self.wiring.feeds.of(operand)) is None or (direct and not feed.direct):
                continue
            given = self.setup.inputs[feed.name]
            passed = [format for dtype in (given.dtype, *feed.casts) if (format := _format(dtype))]
            formats[at] = min(passed, key=lambda format: format.precision) if is_float(given.dtype) else None
            low, high = limits(given.dtype, given.range) if feed.direct else (-aimed.LARGEST, aimed.LARGEST)
            ranges[at] = (0.0, max(-low, high)) if feed.squared else (low, high)
        out = self.setup.out_dtype if isinstance(self.setup.out_dtype, str) else self.setup.dtype
        return Site(step, self.rng, formats, ranges, _format(out))

    def _own(self, site: Site) -> Iterator[Probe]:
        if (probes := site.node.primitive.probes) and site.node.size:
            yield from probes(site)

    def _direct(self, site: Site, probe: Probe) -> Stimulus:
        rest = generic.INTEGERS if probe.rest == "exact" else generic.NORMAL
        several = sum(bool(each.node.primitive.probes) for each in self._direct_sites) > 1
        name = f"{probe.name} in {self._name(site.node)}" if several else probe.name
        stimulus = self._stimulus(name, probe.suggests, rest, self._delivered(site, probe.values, rest))
        return replace(stimulus, certifies=probe.certifies, core=probe.core)

    def _delivered(self, site: Site, values: Mapping[int, Array], rest: generic.Kind) -> dict[str, Array]:
        """The inputs that give a step's direct operands these values."""
        feeds = self.wiring.feeds
        targets = {site.node.inputs[at]: np.asarray(x) for at, x in values.items() if at in site.formats}
        addends = set().union(*map(feeds.names, targets)) - feeds.live(targets)
        solver = Solver(self.wiring, self.rng, lambda _, x: x, dict.fromkeys(addends, np.zeros(())))
        with np.errstate(all="ignore"):
            solver.deliver(targets.items())
        return solver.inputs(lambda name: self._draw(rest, name))

    def _generic(self, kind: generic.Kind, only: str = "") -> Stimulus:
        if only and only not in self._domains():
            label, chosen = f"{kind.name} in {only}", {only: self._draw(kind, only)}
            stimulus = self._stimulus(label, kind.suggests, generic.NORMAL, chosen)
        else:
            stimulus = self._stimulus(kind.name, kind.suggests, generic.NORMAL if only else kind, {})
        return replace(stimulus, certifies=kind.certifies)

    def _of_integers(self) -> Iterator[Stimulus]:
        for name in self.integers.inputs:
            if name in self.integers.indices or name not in self._domains():
                for label, suggests, values in self.integers.probes(name):
                    yield self._stimulus(f"{label} in {name}", suggests, generic.NORMAL, {name: values})

    def _domains(self) -> dict[str, Array]:
        valid: dict[str, Array] = {}
        for site in self._direct_sites:
            if domain := site.node.primitive.domain:
                valid |= self._delivered(site, domain(site), generic.INTEGERS)
        return valid

    def _settled(self) -> dict[str, Array]:
        """Fresh values for the inputs that are not steered: integers, and those that an op restricts."""
        values = {name: self.integers.draw(name) for name in self.integers.inputs} | self._domains()
        return {name: self._fit(name, x) for name, x in (values | self.integers.made_legal(values)).items()}

    def _draw(self, kind: generic.Kind, name: str) -> Array:
        if (format := self.formats[name]) is None:
            return self.integers.draw(name, small=kind is generic.INTEGERS)
        values = np.asarray(kind.draw(self.rng, self.blank[name].shape, format))
        if self.effort.aimed and kind.fan_in and (length := self.wiring.fan_in.get(name)):
            values = values * max(2.0 ** -round(kind.fan_in * math.log2(length)), 16 * format.min_normal)
        return values

    def _normal(self, name: str) -> Array:
        return self._draw(generic.NORMAL, name)

    def _fit(self, name: str, values: Array) -> Array:
        return fit(np.asarray(values), self.setup.inputs[name], self.formats[name], self.rng)

    def _stimulus(
        self, name: str, suggests: str, rest: generic.Kind, chosen: Mapping[str, Array]
    ) -> Stimulus:
        values, arrays = self._domains() | dict(chosen), {}
        values |= {argument: self._draw(rest, argument) for argument in self.free if argument not in values}
        values |= self.integers.made_legal(values)
        for argument, given in self.setup.inputs.items():
            shape = self.blank[argument].shape
            if given.role == "out":
                arrays[argument] = poison(shape, numpy_dtype(given.dtype))
            elif argument in self.free:
                arrays[argument] = self._fit(argument, np.broadcast_to(values[argument], shape))
            else:
                arrays[argument] = self.blank[argument]
        return Stimulus(name, suggests, self.sizes, arrays)


def _format(dtype: str) -> Format | None:
    return get_format(dtype) if is_float(dtype) else None
