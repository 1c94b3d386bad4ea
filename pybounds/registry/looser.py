"""The order of declared arithmetics and of types, as declarations store them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.profiles import PROFILES, cpu_profile
from pybounds.arrays.dtypes import is_float
from pybounds.registry.declaration import shown

Data = Mapping[str, Any]


def looser_arithmetic(old: Data, new: Data) -> list[str]:
    """The declared fields by which `new` admits outputs that `old` does not. Both are declarations."""
    before, after = _filled(old), _filled(new)
    same_device = old["device"] == new["device"]
    found = _looser(before, after, same_device)
    steps_before, steps_after = before.get("steps", {}), after.get("steps", {})
    for op in sorted({*steps_before, *steps_after}):
        own = _looser(before | steps_before.get(op, {}), after | steps_after.get(op, {}), same_device)
        found += [f"{change} in {op}" for change in own if change not in found]
    return found


def _looser(before: Data, after: Data, same_device: bool) -> list[str]:
    looser = {
        **{
            name: narrower(before.get(name), after.get(name))
            for name in ("acc", "operands", "partials", "intermediates")
        },
        **{
            name: after.get(name, math.inf) > before.get(name, math.inf)
            for name in ("depth", "promote_every")
        },
        "partial_roundings": after.get("partial_roundings", 1) > before.get("partial_roundings", 1),
        "order": before.get("order") == "sequential" != after.get("order"),
        "rounding": before["rounding"] == "nearest" != after["rounding"],
        "ftz": after["ftz"] and not before["ftz"],
        "math": after.get("math") == "fast" != before.get("math"),
        # Another device has another profile by nature. On the same one, it is a choice.
        "profile": same_device and after.get("profile") not in (before.get("profile"), "ieee"),
    }
    # A keyword that has no rule here is taken to loosen whenever it is set anew.
    others = after.keys() - looser.keys() - {"steps"}
    looser |= {name: after[name] and after[name] != before.get(name) for name in sorted(others)}
    return [
        f"{name}: {shown(before.get(name))} -> {shown(after.get(name))}" for name in looser if looser[name]
    ]


def _filled(declared: Data) -> dict[str, Any]:
    given = dict(declared["arithmetic"])
    if (declared["device"] or "cpu") == "cpu":
        given.setdefault("profile", cpu_profile(declared["framework"]))
    named = given.get("profile")
    profile = named if isinstance(named, Mapping) else vars(PROFILES.get(named or "", PROFILES["ieee"]))
    wide = any(entry["dtype"] == "float64" for entry in declared["inputs"].values())
    rounding = "any" if profile["directed"] else "nearest"
    flags = {name: profile.get(name, False) for name in ("ftz", "max_drops_nan")}
    return {"acc": "float64" if wide else "float32", "rounding": rounding, **flags} | given


def narrower(before: str | None, after: str | None) -> bool:
    if after is None or after == before:
        return False
    if before is None or is_float(before) != is_float(after):
        return True
    if is_float(before):
        return not get_format(after).holds(get_format(before))
    return not np.can_cast(before, after)
