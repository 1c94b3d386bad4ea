"""A probe run as a folder of files, for a kernel in any language: inputs go out, and outputs come back."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic, declare
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import dtype_name
from pybounds.errors import Refusal, UsageError
from pybounds.files.atomic import write_atomically
from pybounds.files.read import read_tensor
from pybounds.files.source import Source
from pybounds.graph.serialise import from_graph, to_graph
from pybounds.judge.cases import gather_outputs, name_outputs
from pybounds.judge.compare import judge
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.probes.schedule import stimuli
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.summary import Summary
from pybounds.probes.trial import Call, Trial

VERSION = 1
MANIFEST = "manifest.json"
_KIND = "pybounds cases"


def write_folder(folder: Path, setup: Setup, name: str, *, suffix: str = ".bin") -> int:
    """Writes each probe's inputs, then the manifest, and counts the probes. `setup` names a profile."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not empty. Old outputs there would be taken for new ones.")
    probes, lines = [], []
    for number, stimulus in enumerate(filter(lambda each: each.is_plain, stimuli(setup)), 1):
        place = f"{number:04}-{_plain(stimulus.name)}"
        expected, _ = setup.expected(stimulus.arrays)
        graph, arrays = to_graph(expected)
        (folder / place).mkdir(parents=True)
        inputs = {
            key: _write(folder, f"{place}/{_plain(key)}{suffix}", array)
            for key, array in (arrays | stimulus.arrays).items()
        }
        out_dtypes = {} if isinstance(setup.out_dtype, str) else name_outputs(setup.out_dtype)
        default = setup.out_dtype if isinstance(setup.out_dtype, str) else setup.dtype
        outputs = {
            key: {
                "file": f"{place}/{_plain(key)}{suffix}",
                "dtype": out_dtypes.get(key, default),
                "shape": part.shape,
            }
            for key, part in name_outputs(expected).items()
        }
        about = {key: getattr(stimulus, key) for key in ("name", "suggests", "sizes", "certifies")}
        probes.append(about | {"folder": place, "inputs": inputs, "outputs": outputs, "spec": graph})
        shapes = ("x".join(map(str, stimulus.arrays[key].shape)) or "scalar" for key in setup.inputs)
        lines.append(" ".join([place, *shapes]) + "\n")
    manifest = {
        "kind": _KIND,
        "version": VERSION,
        "op": name,
        "arithmetic": setup.arithmetic.to_dict(),
        "seed": setup.seed,
        "min_certified": setup.min_certified,
        "sizes": setup.bindings,
        "probes": probes,
    }
    write_atomically(folder / "manifest.txt", "".join(lines).encode())
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1, allow_nan=False).encode())
    return len(probes)


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", name).strip("-.") or "x"


def _digest(array: Array) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def _write(folder: Path, file: str, array: Array) -> dict[str, Any]:
    dense = np.array(array, order="C")
    if file.endswith(".npy"):
        # NumPy has no name for bfloat16 or FP8, so those are saved as their bits.
        np.save(
            folder / file,
            dense if dense.dtype.type.__module__ == "numpy" else dense.view(f"u{dense.itemsize}"),
        )
    else:
        dense.view(f"u{dense.itemsize}").astype(f"<u{dense.itemsize}", copy=False).tofile(folder / file)
    return {"file": file, "dtype": dtype_name(dense.dtype), "shape": dense.shape, "sha256": _digest(dense)}


def is_probe_folder(folder: Path) -> bool:
    """One whose manifest was lost still counts, so that it is reported and not passed over."""
    manifest = folder / MANIFEST
    if (folder / "manifest.txt").is_file() and any(folder.glob("0001-*")):
        return True
    return manifest.is_file() and _KIND.encode() in manifest.read_bytes()[:200]


def judge_folder(folder: Path, overrides: Arithmetic, min_certified: float | None = None) -> Report:
    """The outputs that were handed back, as one probe run. A missing one fails it."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] != VERSION:
            raise UsageError(
                f"{folder / MANIFEST} has version {manifest['version']}; this pybounds reads {VERSION}."
            )
        arithmetic = declare(None, manifest["arithmetic"]).overridden(overrides)
        summary = Summary(
            manifest["sizes"], manifest["min_certified"] if min_certified is None else min_certified
        )
        probes, wanted = (
            manifest["probes"],
            [o["file"] for p in manifest["probes"] for o in p["outputs"].values()],
        )
        missing = [file for file in wanted if not _inside(folder, file).is_file()]
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{folder / MANIFEST} is missing or damaged: {error!r}.") from None
    if missing:
        message = f"{len(missing)} of {len(wanted)} outputs are missing, such as {folder / missing[0]}"
        return Report(verdict=Verdict.STRUCTURAL_MISMATCH, message=message, worst_ratio=math.inf)
    for probe in probes:
        try:
            summary.add(_trial(folder, probe, arithmetic, summary.min_certified, manifest.get("seed")))
        except Refusal as refusal:
            summary.refused[probe["folder"]] = refusal
        except (KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{folder / MANIFEST} is damaged: {error!r}.") from None
        if summary.failure:
            break
    return summary.report(str(folder))


def _inside(folder: Path, file: str) -> Path:
    if Path(file).is_absolute() or ".." in Path(file).parts:
        raise UsageError(f"{folder / MANIFEST} names {file}, which is outside its folder.")
    return folder / file


def _read(folder: Path, entry: Mapping[str, Any]) -> Array:
    path = _inside(folder, entry["file"])
    # An offset makes it raw, whatever its first bytes happen to be.
    offset = None if path.suffix == ".npy" else 0
    array = read_tensor(Source(path, None, entry["dtype"], tuple(entry["shape"]), offset)).array
    if entry.get("sha256") not in (None, _digest(array)):
        raise UsageError(f"The input {path} has changed since it was written.")
    return array


def _trial(
    folder: Path, probe: Mapping[str, Any], arithmetic: Arithmetic, min_certified: float, seed: Any
) -> Trial:
    inputs, outputs = (
        {key: _read(folder, entry) for key, entry in probe[part].items()} for part in ("inputs", "outputs")
    )
    stimulus = Stimulus(
        probe["name"], probe["suggests"], probe["sizes"], inputs, certifies=probe["certifies"]
    )
    expected = from_graph(probe["spec"], inputs)
    out = gather_outputs(outputs, expected)
    statuses: dict[str, Array] = {}
    report = judge(out, expected, arithmetic, min_certified=min_certified, statuses=statuses)
    report.name = probe["folder"]
    report.details |= {"probe": stimulus.name, "sizes": stimulus.sizes, "seed": seed}
    return Trial(stimulus, expected, Call(out), report, arithmetic, statuses)
