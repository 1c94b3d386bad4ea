"""Writes a probe run as a folder of files, for a kernel in any language."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import dtype_name, numpy_dtype
from pybounds.arrays.nested import named_leaves
from pybounds.errors import UsageError
from pybounds.files.atomic import write_atomically
from pybounds.graph.serialise import to_graph
from pybounds.probes.folder import KIND, MANIFEST, digest
from pybounds.probes.schedule import stimuli
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import contents, placements
from pybounds.running.bands import Bands, bits, filler
from pybounds.running.buffers import Guarded
from pybounds.running.layouts import Placement, placement

_BAND_BYTES = 2**16


def write_folder(
    folder: Path, setup: Setup, name: str, *, suffix: str = ".bin", guarded: bool = False
) -> int:
    """Writes each probe's inputs, then the manifest, and counts the probes. `setup` names a profile.

    If `guarded`, each file is a whole buffer, in which the elements lie at an offset and with strides.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not empty. Old outputs there would be taken for new ones.")
    chosen = (each for each in stimuli(setup) if each.is_plain or (guarded and _fits_in_files(each)))
    probes = [
        _Writer(folder, f"{number:04}-{_plain(each.name)}", suffix, guarded).probe(setup, each)
        for number, each in enumerate(chosen, 1)
    ]
    manifest = {
        "kind": KIND,
        "version": 2 if guarded else 1,
        "op": name,
        "arithmetic": setup.arithmetic.to_dict(),
        "seed": setup.seed,
        "min_certified": setup.min_certified,
        "sizes": setup.bindings,
        "probes": probes,
    }
    write_atomically(folder / "manifest.txt", "".join(_line(probe, setup) for probe in probes).encode())
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1, allow_nan=False).encode())
    return len(probes)


def _fits_in_files(stimulus: Stimulus) -> bool:
    is_far = any(at.is_far(stimulus.arrays[name].shape) for name, at in stimulus.views.items())
    return not (is_far or stimulus.aliases or stimulus.earlier)


def _line(probe: Mapping[str, Any], setup: Setup) -> str:
    words = [probe["folder"]]
    guarded_outputs = [entry for entry in probe["outputs"].values() if "offset" in entry]
    for entry in [*(probe["inputs"][key] for key in setup.inputs), *guarded_outputs]:
        words.append("x".join(map(str, entry["shape"])) or "scalar")
        if "offset" in entry:
            words += [str(entry["offset"]), ",".join(map(str, entry["strides"])) or "-"]
    return " ".join(words) + "\n"


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", name).strip("-.") or "x"


class _Writer:
    """Of one probe's files."""

    def __init__(self, root: Path, folder: str, suffix: str, guarded: bool) -> None:
        self.root, self.folder, self.suffix, self.guarded = root, folder, suffix, guarded

    def probe(self, setup: Setup, stimulus: Stimulus) -> dict[str, Any]:
        expected, _ = setup.expected(stimulus.arrays)
        graph, constants = to_graph(expected)
        (self.root / self.folder).mkdir(parents=True)
        laid, arrays = placements(setup, stimulus), contents(setup, stimulus)
        inputs = {key: self._dense(key, array) for key, array in constants.items() if key not in arrays}
        for salt, (key, array) in enumerate(arrays.items()):
            bands = stimulus.memory.around(key, salt)
            inputs[key] = (
                self._buffer(key, array, laid[key], bands) if self.guarded else self._dense(key, array)
            )
        out_dtypes = {} if isinstance(setup.out_dtype, str) else named_leaves(setup.out_dtype)
        default = setup.out_dtype if isinstance(setup.out_dtype, str) else setup.dtype
        outputs = {}
        for salt, (key, part) in enumerate(named_leaves(expected).items(), len(arrays)):
            dtype = out_dtypes.get(key, default)
            outputs[key] = {"file": self._file(key), "dtype": dtype, "shape": part.shape}
            if self.guarded:
                blank = np.broadcast_to(filler(stimulus.memory.allocated, numpy_dtype(dtype)), part.shape)
                dense, bands = placement(part.shape, "contiguous"), stimulus.memory.around(key, salt)
                initial = self._buffer(f"{key}.initial", blank, dense, bands)
                outputs[key] = initial | {"file": self._file(key), "initial": initial["file"]}
        about = {key: getattr(stimulus, key) for key in ("name", "suggests", "sizes", "certifies")}
        return about | {"folder": self.folder, "inputs": inputs, "outputs": outputs, "spec": graph}

    def _file(self, key: str) -> str:
        return f"{self.folder}/{_plain(key)}{self.suffix}"

    def _buffer(self, key: str, array: Array, at: Placement, bands: Bands) -> dict[str, Any]:
        image, at = Guarded(array, at, replace(bands, most=_BAND_BYTES)).image()
        where = {"shape": array.shape, "length": image.size, "offset": at.offset, "strides": at.strides}
        return self._dense(key, image) | where

    def _dense(self, key: str, array: Array) -> dict[str, Any]:
        dense, file = np.array(array, order="C"), self._file(key)
        if self.suffix == ".npy":
            # NumPy has no name for bfloat16 or FP8, so those are saved as their bits.
            np.save(self.root / file, dense if dense.dtype.type.__module__ == "numpy" else bits(dense))
        else:
            bits(dense).astype(f"<u{dense.itemsize}", copy=False).tofile(self.root / file)
        return {"file": file, "dtype": dtype_name(dense.dtype), "shape": dense.shape, "sha256": digest(dense)}
