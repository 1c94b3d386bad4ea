"""Saves a failing trial as a case file, and turns a case file back into a kernel's arguments."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array, is_array, to_numpy
from pybounds.arrays.dtypes import dtype_name, numpy_dtype
from pybounds.arrays.nested import leaves
from pybounds.errors import UsageError
from pybounds.judge.cases import SUFFIX, Case, write_case
from pybounds.probes.plan import Planner
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import Trial, placements
from pybounds.probes.views import with_outputs_filled
from pybounds.running.launch import Memory
from pybounds.running.layouts import Placement, far, far_axes, poison

_MOST_SPREAD = 2**12
_FILLS = {"bands": ("nan", "large"), "allocated": ("nan", "large"), "native": ("", "nan")}


def default_folder() -> Path:
    return Path(os.environ.get("PYBOUNDS_FAILURES") or Path(".pybounds", "failures"))


def save_failure(folder: Path, kernel_name: str, setup: Setup, trial: Trial) -> Path:
    timed = trial.stimulus.timed or "intermittent" in trial.report.details
    case = as_case(setup, replace(trial.stimulus, timed=timed), trial.expected, trial.call.out)
    case.notes["kernel"] = kernel_name
    finding = trial.call.finding and asdict(trial.call.finding)
    if trial.report.message:
        finding = finding or {"verdict": trial.report.verdict, "message": trial.report.message}
        case.notes["finding"] = json.dumps(finding)
    # Named by its content, so that no failure overwrites another.
    digest = hashlib.sha256(json.dumps([case.notes, repr(setup.arithmetic)]).encode())
    for array in [*case.inputs.values(), *leaves(case.out)]:
        digest.update(to_numpy(array).tobytes())
    stem = re.sub(r"[^\w.]+", "-", f"{kernel_name}.{trial.stimulus.name}").strip("-.")[:100]
    path = folder / f"{stem}.{digest.hexdigest()[:8]}{SUFFIX}"
    write_case(path, case)
    if folder == Path(".pybounds", "failures"):
        (folder / ".gitignore").write_text("*\n")
    return path


def as_case(setup: Setup, stimulus: Stimulus, expected: Any, out: Any) -> Case:
    laid = placements(setup, stimulus)
    notes: dict[str, Any] = {
        "arguments": [{"name": name, "shape": stimulus.arrays[name].shape} for name in setup.inputs],
        "strides": {name: at.strides for name, at in laid.items()},
        "offset": {name: at.offset for name, at in laid.items()},
        "sizes": stimulus.sizes,
        "seed": setup.seed,
    }
    conditions = {
        "aliases": stimulus.aliases,
        "unused": {name: _runs(mask) for name, mask in stimulus.unused.items()},
        "memory": stimulus.memory != Memory() and {key: getattr(stimulus.memory, key) for key in _FILLS},
        "earlier": [each.sizes for each in stimulus.earlier],
        "timed": stimulus.timed,
        "invariant": stimulus.invariant,
        "declinable": stimulus.declinable,
        "cause": stimulus.cause,
    }
    notes["conditions"] = {key: value for key, value in conditions.items() if value}
    inputs = {name: stimulus.arrays[name] for name, given in setup.inputs.items() if given.role != "out"}
    text = {key: json.dumps(value) for key, value in notes.items()}
    usable = out if all(map(is_array, leaves(out))) else None
    return Case(
        inputs,
        expected,
        usable,
        setup.arithmetic,
        text | {"probe": stimulus.name, "suggests": stimulus.suggests},
    )


def as_stimulus(case: Case, setup: Setup, name: str) -> Stimulus:
    """The case's inputs, laid out as they were, for the kernel that `setup` declares."""
    try:
        strides, offsets, listed = (
            json.loads(case.notes.get(key, "{}")) for key in ("strides", "offset", "arguments")
        )
        recorded = {entry["name"]: tuple(entry["shape"]) for entry in listed}
        views = {key: Placement(tuple(map(int, strides[key])), int(offsets.get(key, 0))) for key in strides}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{name}: its arguments, strides or offset are malformed: {error!r}.") from None

    read = [key for key, given in setup.inputs.items() if given.role != "out"]
    offered = (
        read
        if set(read) == set(case.inputs)
        else [key for key in recorded or case.inputs if key in case.inputs]
    )
    if len(offered) != len(read):
        raise UsageError(
            f"{name} has the inputs {', '.join(offered)}, but the kernel takes {', '.join(read)}."
        )
    source = dict(zip(read, offered, strict=True))
    arrays = {key: case.inputs[source[key]] for key in read}
    sizes: dict[str, int] = {}
    for key, array in arrays.items():
        if (found := dtype_name(array.dtype)) != setup.inputs[key].dtype:
            raise UsageError(f"{name} has {key} as {found}, but the kernel takes {setup.inputs[key].dtype}.")
        sizes |= {
            size: n
            for size, n in zip(setup.inputs[key].shape, array.shape, strict=False)
            if isinstance(size, str)
        }
    for key, given in setup.inputs.items():
        if given.role == "out":
            shape = recorded[key] if key in recorded else given.bound_shape(setup.bindings[0] | sizes)
            arrays[key] = poison(shape, numpy_dtype(given.dtype))
    laid = {key: views[old] for key in setup.inputs if (old := source.get(key, key)) in views}
    for key, at in laid.items():
        shape = arrays[key].shape
        reserved = any(at == far(shape, axis) for axis in far_axes(shape))
        if not reserved and at.extent(shape) > _MOST_SPREAD * (arrays[key].size + 1):
            raise UsageError(f"{name}: the strides of {key} spread it over too much memory.")
    stimulus = Stimulus(name, case.notes.get("suggests", "a fault on these inputs"), sizes, arrays, laid)
    try:
        conditions = json.loads(case.notes.get("conditions", "{}"))
        renamed = {old: key for key, old in source.items()}
        return _under(conditions, stimulus, replace(setup, arithmetic=case.arithmetic), renamed)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{name}: its conditions are malformed, or do not fit the kernel: {error!r}."
        ) from None


def _under(
    conditions: Mapping[str, Any], stimulus: Stimulus, setup: Setup, renamed: Mapping[str, str]
) -> Stimulus:
    """With the rest of what made the probe fail. The values of earlier calls are drawn afresh."""
    fills = conditions.get("memory", {})
    earlier = [setup.bindings[0] | sizes for sizes in conditions.get("earlier", ())[:3]]
    invariant = conditions.get("invariant", "")
    if any(fill not in _FILLS[key] for key, fill in fills.items()) or invariant not in ("", *stimulus.sizes):
        raise ValueError("an unknown fill or dimension")
    memory, other_values = Memory(**fills), replace(setup, seed=setup.seed + 1)
    return replace(
        with_outputs_filled(setup, stimulus, memory.allocated),
        aliases={renamed[one]: renamed[other] for one, other in conditions.get("aliases", {}).items()},
        unused={
            renamed[key]: _mask(runs, stimulus.arrays[renamed[key]].shape)
            for key, runs in conditions.get("unused", {}).items()
        },
        memory=memory,
        earlier=tuple(Planner(other_values, sizes).ordinary() for sizes in earlier if setup.allows(sizes)),
        timed=bool(conditions.get("timed")),
        invariant=invariant,
        declinable=bool(conditions.get("declinable")),
        cause=str(conditions.get("cause", "")),
    )


def _runs(mask: Array) -> list[int]:
    """The flat indices at which a mask turns on or off."""
    return list(map(int, np.flatnonzero(np.diff(mask.ravel(), prepend=False))))


def _mask(runs: list[int], shape: tuple[int, ...]) -> Array:
    turns = np.zeros(shape, bool)
    turns.flat[runs] = True
    return np.logical_xor.accumulate(turns.ravel()).reshape(shape)
