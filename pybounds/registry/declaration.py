"""A registration as JSON data, which receipts and reports keep."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

from pybounds.arrays.convert import is_array, to_numpy
from pybounds.graph.serialise import to_graph
from pybounds.judge.report import strict_json
from pybounds.registry.entries import Registration, admitted
from pybounds.registry.guarantees import Claim, NoStaticBound

_SPELT_OUT = ("spec", "bindings", "arithmetic", "examples")


def digest(data: Any) -> str:
    content = data if isinstance(data, bytes) else json.dumps(data, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()


def declaration(entry: Registration) -> dict[str, Any]:
    """It does not depend on the machine, so a receipt can be checked where the kernel cannot run."""
    setup = admitted(entry)
    graph, arrays = to_graph(setup.expected(setup.placeholders(setup.bindings[0]))[0])
    budgets = [float(arrays[node["error"]].max(initial=0)) for node in graph["nodes"] if "error" in node]
    state = {Claim: "claimed", NoStaticBound: "no_static_bound"}.get(type(entry.guarantee), "unaudited")
    # Every option is taken, so that one added later cannot be left out of a receipt.
    options = {name: _plain(value) for name, value in vars(setup).items() if name not in _SPELT_OUT}
    data: dict[str, Any] = strict_json(
        {
            "spec": digest(graph),
            "steps": digest([_without_sizes(node) for node in graph["nodes"]]),
            "budgets": budgets,
            "theorems": entry.theorems,
            "sizes": setup.bindings,
            **options,
            # Not their values, which are often drawn anew at each import.
            "examples": {name: example.at.strides for name, example in setup.examples.items()},
            "arithmetic": setup.arithmetic.to_dict(),
            "guarantee": {"state": state, **asdict(entry.guarantee), "invariant": setup.invariant},
            "replaces": entry.replaces and entry.related(entry.replaces).name,
            "fallback": entry.fallback and entry.related(entry.fallback).name,
            "risk": entry.risk,
            "default": entry.default,
            "guards": list(map(str, entry.guards)),
            "approval": entry.approval,
        }
    )
    return data


def _plain(value: Any) -> Any:
    if is_array(value):
        return digest(to_numpy(value).tobytes())
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_plain, sorted(value) if isinstance(value, set | frozenset) else value))
    return value if isinstance(value, str | int | float | None) else getattr(value, "__name__", repr(value))


def _without_sizes(node: Mapping[str, Any]) -> Any:
    """What a step computes, at whatever size. Integers and lists among its parameters may be sizes."""
    params = {k: v for k, v in node.get("params", {}).items() if type(v) not in (int, list)}
    return [node["op"], node.get("inputs"), params, node.get("arithmetic"), "error" in node]


def changes(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """Each value that differs, by its dotted name."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in dict.fromkeys([*old, *new]):
            yield from changes(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif old != new:
        opaque = any(isinstance(value, str) and len(value) == 64 for value in (old, new))
        yield f"{path} changed" if opaque else f"{path}: {shown(old)} -> {shown(new)}"


def shown(value: Any) -> str:
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)
