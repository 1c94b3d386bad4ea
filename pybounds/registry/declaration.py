"""A registration as JSON data, and the ways in which one declaration is looser than another."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.profiles import PROFILES, cpu_profile
from pybounds.arrays.dtypes import is_float
from pybounds.graph.serialise import to_graph
from pybounds.judge.report import strict_json
from pybounds.registry.entries import Registration, admitted
from pybounds.registry.guarantees import LIMITS, Claim, NoStaticBound

Data = Mapping[str, Any]


def digest(data: Any) -> str:
    content = data if isinstance(data, bytes) else json.dumps(data, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()


def declaration(entry: Registration) -> dict[str, Any]:
    """It does not depend on the machine, so a receipt can be checked where the kernel cannot run."""
    setup = admitted(entry)
    graph, _ = to_graph(setup.expected(setup.placeholders(setup.bindings[0]))[0])
    state = {Claim: "claimed", NoStaticBound: "no_static_bound"}.get(type(entry.guarantee), "unaudited")
    inputs = {
        name: vars(given) | {"value": None if given.value is None else digest(given.value.tobytes())}
        for name, given in setup.inputs.items()
    }
    shared = (
        "dtype",
        "out_dtype",
        "tiles",
        "vectors",
        "framework",
        "device",
        "seed",
        "repeats",
        "min_certified",
    )
    data: dict[str, Any] = strict_json(
        {
            "spec": digest(graph),
            "theorems": entry.theorems,
            "inputs": inputs,
            "sizes": setup.bindings,
            **{name: getattr(setup, name) for name in shared},
            "arithmetic": setup.arithmetic.to_dict(),
            "guarantee": {"state": state, **asdict(entry.guarantee)},
            "replaces": entry.replaces and entry.related(entry.replaces).name,
            "fallback": entry.fallback and entry.related(entry.fallback).name,
            "risk": entry.risk,
            "default": entry.default,
            "guards": list(map(str, entry.guards)),
            "approval": entry.approval,
        }
    )
    return data


def changes(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """Each value that differs, by its dotted name."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in dict.fromkeys([*old, *new]):
            yield from changes(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif old != new:
        opaque = any(isinstance(value, str) and len(value) == 64 for value in (old, new))
        yield f"{path} changed" if opaque else f"{path}: {_shown(old)} -> {_shown(new)}"


def _shown(value: Any) -> str:
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)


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
            name: _narrower(before.get(name), after.get(name))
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
    return [
        f"{name}: {_shown(before.get(name))} -> {_shown(after.get(name))}" for name in looser if looser[name]
    ]


def _filled(declared: Data) -> dict[str, Any]:
    given = dict(declared["arithmetic"])
    if (declared["device"] or "cpu") == "cpu":
        given.setdefault("profile", cpu_profile(declared["framework"]))
    named = given.get("profile")
    profile = named if isinstance(named, Mapping) else vars(PROFILES.get(named or "", PROFILES["ieee"]))
    wide = any(entry["dtype"] == "float64" for entry in declared["inputs"].values())
    rounding = "any" if profile["directed"] else "nearest"
    return {"acc": "float64" if wide else "float32", "ftz": profile["ftz"], "rounding": rounding} | given


def _narrower(before: str | None, after: str | None) -> bool:
    if after is None or after == before:
        return False
    return before is None or not (
        is_float(before) and is_float(after) and get_format(after).holds(get_format(before))
    )


def loosened(old: Data, new: Data) -> list[str]:
    """Every way in which `new` promises less, or is tested less, than `old`."""
    found = looser_arithmetic(old, new)

    def note(name: str, before: Any, after: Any, looser: Any) -> None:
        if looser:
            found.append(f"{name}: {_shown(before)} -> {_shown(after)}")

    for name in ("min_certified", "repeats"):
        note(name, old[name], new[name], new[name] < old[name])
    note("sizes", old["sizes"], new["sizes"], any(sizes not in new["sizes"] for sizes in old["sizes"]))
    for name in ("tiles", "vectors"):
        note(name, old[name], new[name], old[name].keys() - new[name].keys())
    note("risk", old["risk"], new["risk"], _RISKS.index(new["risk"]) > _RISKS.index(old["risk"]) > 0)
    before, after = old["guarantee"], new["guarantee"]
    note(
        "guarantee",
        before["state"],
        after["state"],
        _STATES.index(after["state"]) < _STATES.index(before["state"]),
    )
    if before["state"] == after["state"] == "claimed":
        for name in ("bit_stable_on_same_hardware", "accumulates_in"):
            note(name, before[name], after[name], before[name] and not after[name])
        for name in LIMITS:
            was, now = before[name], after[name]
            comparable = all(isinstance(limit, int | float) for limit in (was, now))
            note(name, was, now, now > was if comparable else was is not None and now != was)
    for name in old["inputs"].keys() & new["inputs"].keys():
        before, after = old["inputs"][name], new["inputs"][name]
        note(
            f"{name}'s layout",
            before["layout"],
            after["layout"],
            before["layout"] == "any" != after["layout"],
        )
        was, now = (list(map(float, given["range"] or (-math.inf, math.inf))) for given in (before, after))
        note(f"{name}'s range", before["range"], after["range"], now[0] > was[0] or now[1] < was[1])
    return found


_STATES = ("unaudited", "no_static_bound", "claimed")
_RISKS = (
    None,
    "bitwise_equivalent",
    "floating_point_reorder",
    "approximate_with_tolerance",
    "semantics_changed",
)
