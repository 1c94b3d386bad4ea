"""Judges a folder of probes whose outputs a kernel in any language has written."""

import hashlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic, declare
from pybounds.arrays.convert import Array
from pybounds.errors import Refusal, UsageError
from pybounds.files.limits import parse_json
from pybounds.files.read import read_tensor
from pybounds.files.source import Source
from pybounds.graph.serialise import from_graph
from pybounds.judge.cases import gather_outputs
from pybounds.judge.compare import add_hints, judge
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.judge.work import require_bounded_work
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.summary import Summary
from pybounds.probes.trial import Call, Finding, Trial
from pybounds.running.bands import bits, elements
from pybounds.running.layouts import Placement

VERSIONS = (1, 2)
"""The second has guarded buffers. A folder without them is still written as the first."""
MANIFEST = "manifest.json"
KIND = "pybounds cases"


def digest(array: Array) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def is_probe_folder(folder: Path) -> bool:
    """One whose manifest was lost still counts, so that it is reported and not passed over."""
    manifest = folder / MANIFEST
    if (folder / "manifest.txt").is_file() and any(folder.glob("0001-*")):
        return True
    return manifest.is_file() and KIND.encode() in manifest.read_bytes()[:200]


def judge_folder(folder: Path, overrides: Arithmetic, min_certified: float | None = None) -> Report:
    """The outputs that were handed back, as one probe run. A missing one fails it."""
    try:
        manifest = parse_json((folder / MANIFEST).read_bytes(), str(folder / MANIFEST))
        if manifest["version"] not in VERSIONS:
            raise UsageError(
                f"{folder / MANIFEST} has version {manifest['version']}; this pybounds reads 1 and 2."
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


def _read(folder: Path, entry: Mapping[str, Any], file: str, *, unchanged: bool) -> Array:
    """A dense array, or a whole guarded buffer."""
    path = _inside(folder, file)
    # An offset makes it raw, whatever its first bytes happen to be.
    offset = None if path.suffix == ".npy" else 0
    shape = (entry["length"],) if "offset" in entry else tuple(entry["shape"])
    array = read_tensor(Source(path, None, entry["dtype"], shape, offset)).array
    if unchanged and entry.get("sha256") not in (None, digest(array)):
        raise UsageError(f"The input {path} has changed since it was written.")
    return array


def _elements(buffer: Array, entry: Mapping[str, Any]) -> Array:
    if "offset" not in entry:
        return buffer
    try:
        return Placement(tuple(entry["strides"]), entry["offset"]).view(buffer, entry["shape"])
    except ValueError:
        raise UsageError(f"The offset and strides of {entry['file']} lead outside it.") from None


def _stray_write(folder: Path, key: str, entry: Mapping[str, Any], buffer: Array) -> str | None:
    """Compares an output's buffer with what it held at first, and an input's with the one handed back."""
    if "offset" not in entry:
        return None
    if "initial" in entry:
        differs = bits(buffer) != bits(_read(folder, entry, entry["initial"], unchanged=True))
    else:
        file = Path(entry["file"])
        if not _inside(folder, after := str(file.with_suffix(f".after{file.suffix}"))).is_file():
            return None
        differs = bits(buffer) != bits(_read(folder, entry, after, unchanged=False))
        if _elements(differs, entry).any():
            return f"the kernel changed its input {key} in place"
    _elements(differs, entry)[...] = False
    if not (hit := np.flatnonzero(differs)).size:
        return None
    side = (
        "before its start"
        if hit[0] < entry["offset"]
        else "past its end"
        if "initial" in entry
        else "beside it"
    )
    return f"the kernel wrote outside {key}: {elements(hit.size)} {side}"


def _trial(
    folder: Path, probe: Mapping[str, Any], arithmetic: Arithmetic, min_certified: float, seed: Any
) -> Trial:
    arrays: dict[str, dict[str, Array]] = {"inputs": {}, "outputs": {}}
    stored, stray = [], None
    for part, found in arrays.items():
        for key, entry in probe[part].items():
            stored.append(buffer := _read(folder, entry, entry["file"], unchanged=part == "inputs"))
            found[key], stray = _elements(buffer, entry), stray or _stray_write(folder, key, entry, buffer)
    inputs = arrays["inputs"]
    stimulus = Stimulus(
        probe["name"], probe["suggests"], probe["sizes"], inputs, certifies=probe["certifies"]
    )
    expected = from_graph(probe["spec"], inputs)
    require_bounded_work(expected, stored, str(folder / probe["folder"]))
    out = gather_outputs(arrays["outputs"], expected)
    statuses: dict[str, Array] = {}
    if stray:
        report = Report(verdict=Verdict.MISMATCH, message=stray, worst_ratio=math.inf)
    else:
        report = judge(out, expected, arithmetic, min_certified=min_certified, statuses=statuses)
    add_hints(report)
    report.name = probe["folder"]
    report.details |= {"probe": stimulus.name, "sizes": stimulus.sizes, "seed": seed}
    finding = Finding(Verdict.MISMATCH, stray) if stray else None
    return Trial(stimulus, expected, Call(out, finding), report, arithmetic, statuses)
