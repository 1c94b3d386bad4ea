"""Tells the probes of special values from the others, for `specials=`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import ml_dtypes
import numpy as np

from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus

_NAMES = ("subnormal", "near-overflow", "nan", "infinity")


def separated(stimuli: Iterable[Stimulus], setup: Setup) -> Iterator[Stimulus]:
    """Marks the special probes. One that mixes special values with others comes first without them, so that
    excusing an infinity excuses nothing beside it."""
    for stimulus in stimuli:
        if stimulus.special or stimulus.name.partition(" in ")[0] in _NAMES:
            yield replace(stimulus, special=True)
        elif setup.specials == "require" or stimulus.name == "example":
            yield stimulus
        else:
            ordinary = _without_specials(stimulus.arrays, setup)
            yield replace(stimulus, arrays=stimulus.arrays | ordinary)
            if ordinary and stimulus.is_plain:
                yield replace(stimulus, name=f"{stimulus.name} with specials", special=True)


def _without_specials(arrays: dict[str, Array], setup: Setup) -> dict[str, Array]:
    """Those of the arrays that hold a special value, with an ordinary one in its stead."""
    found = {}
    for name, given in setup.inputs.items():
        if given.is_free and is_float(given.dtype) and (special := _special(arrays[name])).any():
            found[name] = arrays[name].copy()
            found[name][special] = np.clip(1.0, *(given.range or (1, 1)))
    return found


def _special(array: Array) -> Array:
    limits = ml_dtypes.finfo(array.dtype)
    with np.errstate(all="ignore"):
        sizes = abs(array if array.itemsize > 2 else array.astype(np.float32))
        if limits.maxexp < 64:  # In float16 and FP8, ordinary data comes near both ends of the range.
            return ~np.isfinite(sizes)
        return ~(sizes < float(limits.max) / 4) | ((sizes > 0) & (sizes < float(limits.smallest_normal)))
