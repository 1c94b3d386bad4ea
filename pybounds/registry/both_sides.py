"""Probes each guard at its edge: the kernel must be right just inside, and be passed over just outside."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pybounds.arrays.convert import is_torch
from pybounds.errors import UsageError
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.probes.plan import Planner
from pybounds.probes.probe import Save, on_machine, run
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import placements
from pybounds.registry import guards
from pybounds.registry.dispatch import Dispatcher, all_guards
from pybounds.registry.entries import Registration
from pybounds.registry.modes import modes
from pybounds.registry.scenes import Arguments, Guard, Scene
from pybounds.running.frameworks import Absent, Framework
from pybounds.running.layouts import placement


def wanted_modes(entry: Registration) -> dict[str, Any]:
    return {name: value for guard in entry.guards for name, value in guard.wanted_modes().items()}


def arrays_of(setup: Setup, framework: Framework, stimulus: Stimulus) -> list[Any]:
    laid = placements(setup, stimulus)
    return [framework.argument(stimulus.arrays[name], laid[name]).given for name in setup.inputs]


def probe_guards(entry: Registration, setup: Setup, framework: Framework, save: Save) -> Iterator[Report]:
    """A report for each side of each guard. `setup` is the kernel's own, narrowed by its guards."""
    dispatcher = Dispatcher([entry], [], fast_paths=False)
    for guard in all_guards(entry):
        for inside, scene in guard.sides(Scene(setup, setup.bindings[0], modes=wanted_modes(entry))):
            label = f"{'inside' if inside else 'outside'} {guard}"
            with modes(**scene.modes):
                report = _probe_side(entry, dispatcher, guard, inside, scene, framework, label, save)
            if report is not None:
                report.name = label
                yield report


def _probe_side(
    entry: Registration,
    dispatcher: Dispatcher,
    guard: Guard,
    inside: bool,
    scene: Scene,
    framework: Framework,
    label: str,
    save: Save,
) -> Report | None:
    try:
        stimulus = _stimulus(scene, label)
    except UsageError:
        return None  # The spec has no result there, so no call can reach that side.
    arrays = _rearranged(arrays_of(scene.setup, framework, stimulus), scene)
    if arrays is None:
        return Report(verdict=Verdict.UNCHECKED, message="no such call can be made on this machine")
    if guard.holds(Arguments.of(entry.setup, arrays)) != inside:
        return Report(verdict=Verdict.MISMATCH, message=f"the guard {'fails' if inside else 'holds'} there")
    if scene.elsewhere or scene.aliased:
        return Report(verdict=Verdict.PASS, message="the guard fails there, so the kernel is passed over")

    chosen = dispatcher.select(*arrays)
    renamed = dict(zip(scene.setup.inputs, chosen.setup.inputs, strict=True))
    if chosen is not entry and not _declared_for(chosen, dict(zip(renamed.values(), arrays, strict=True))):
        return Report(verdict=Verdict.PASS, message=f"it goes to {chosen.name}, which declares no such input")
    try:
        theirs = scene.setup if chosen is entry else _judged_as(chosen, scene.setup)
    except Absent as absent:
        return Report(verdict=Verdict.UNCHECKED, message=str(absent))
    theirs = replace(theirs, bindings=[scene.sizes])
    planned = [stimulus]
    if chosen is entry and scene.sizes not in scene.setup.bindings:
        planned += Planner(theirs, scene.sizes).core()
    return run(chosen.function, theirs, name=chosen.name, save=save, plan=lambda _: planned)


def _judged_as(fallback: Registration, setup: Setup) -> Setup:
    theirs, _ = on_machine(replace(fallback.setup, framework=setup.framework, device=setup.device))
    return replace(
        setup, spec=theirs.spec, arithmetic=theirs.arithmetic, out_dtype=theirs.out_dtype or theirs.dtype
    )


def _declared_for(entry: Registration, arrays: Mapping[str, Any]) -> bool:
    arguments = Arguments(entry.setup, arrays)
    return all(guard.holds(arguments) for guard in guards.declared_by(entry.setup))


def _stimulus(scene: Scene, label: str) -> Stimulus:
    ordinary = Planner(scene.setup, scene.sizes).ordinary()
    arrays = dict(ordinary.arrays)
    for name, value in scene.planted.items():
        arrays[name] = arrays[name].copy()
        arrays[name].flat[arrays[name].size // 2] = value
    views = {name: placement(arrays[name].shape, view) for name, view in scene.views.items()}
    return replace(
        ordinary, name=label, suggests="a fault at the edge of a guard", arrays=arrays, views=views
    )


def _rearranged(arrays: list[Any], scene: Scene) -> list[Any] | None:
    """The arrays on another device, or with two that overlap. Only a guard looks at these."""
    if scene.aliased:
        first, second = arrays[:2]
        corner = first[(slice(0, 1),) * first.ndim + (None,)].reshape(())
        spread = corner.expand(second.shape) if is_torch(first) else np.broadcast_to(corner, second.shape)
        return [first, spread, *arrays[2:]]
    if scene.elsewhere:
        torch = sys.modules.get("torch")
        return [torch.empty(x.shape, device="meta") for x in arrays] if torch else None
    return arrays
