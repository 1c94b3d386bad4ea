"""Saves a failing trial as a case file, and turns a case file back into a kernel's arguments."""

import hashlib
import json
import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pybounds.arrays.convert import is_array, to_numpy
from pybounds.arrays.dtypes import dtype_name, numpy_dtype
from pybounds.errors import UsageError
from pybounds.judge.cases import SUFFIX, Case, name_outputs, write_case
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import Trial, placements
from pybounds.running.layouts import Placement, poison

_MOST_SPREAD = 2**12


def default_folder() -> Path:
    return Path(os.environ.get("PYBOUNDS_FAILURES") or Path(".pybounds", "failures"))


def save_failure(folder: Path, kernel_name: str, setup: Setup, trial: Trial) -> Path:
    case = as_case(setup, trial.stimulus, trial.expected, trial.call.out)
    case.notes["kernel"] = kernel_name
    finding = trial.call.finding and asdict(trial.call.finding)
    if trial.report.message:
        finding = finding or {"verdict": trial.report.verdict, "message": trial.report.message}
        case.notes["finding"] = json.dumps(finding)
    # Named by its content, so that no failure overwrites another.
    digest = hashlib.sha256(json.dumps([case.notes, repr(setup.arithmetic)]).encode())
    for array in [*case.inputs.values(), *name_outputs(case.out).values()]:
        digest.update(to_numpy(array).tobytes())
    stem = re.sub(r"[^\w.]+", "-", f"{kernel_name}.{trial.stimulus.name}").strip("-.")[:100]
    path = folder / f"{stem}.{digest.hexdigest()[:8]}{SUFFIX}"
    write_case(path, case)
    if folder == Path(".pybounds", "failures"):
        (folder / ".gitignore").write_text("*\n")
    return path


def as_case(setup: Setup, stimulus: Stimulus, expected: Any, out: Any) -> Case:
    laid = placements(setup, stimulus)
    notes = {
        "arguments": [{"name": name, "shape": stimulus.arrays[name].shape} for name in setup.inputs],
        "strides": {name: at.strides for name, at in laid.items()},
        "offset": {name: at.offset for name, at in laid.items()},
        "sizes": stimulus.sizes,
        "seed": setup.seed,
    }
    inputs = {name: stimulus.arrays[name] for name, given in setup.inputs.items() if given.role != "out"}
    text = {key: json.dumps(value) for key, value in notes.items()}
    usable = out if all(map(is_array, name_outputs(out).values())) else None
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
        if at.extent(arrays[key].shape) > _MOST_SPREAD * (arrays[key].size + 1):
            raise UsageError(f"{name}: the strides of {key} spread it over too much memory.")
    return Stimulus(name, case.notes.get("suggests", "a fault on these inputs"), sizes, arrays, laid)
