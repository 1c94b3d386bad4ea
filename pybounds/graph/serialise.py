"""Descriptions as JSON data and named arrays."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import declare
from pybounds.arrays.convert import Array, to_numpy
from pybounds.arrays.nested import leaves, map_leaves
from pybounds.errors import UsageError
from pybounds.graph.description import INPUT, Description, describe, walk
from pybounds.graph.validate import validate

descriptions = leaves


def to_graph(result: Any) -> tuple[dict[str, Any], dict[str, Array]]:
    """The graph of a spec's result, and the arrays that it names."""
    nodes = walk(*leaves(result))
    places = {id(node): place for place, node in enumerate(nodes)}
    entries, arrays = [], {}
    for place, node in enumerate(nodes):
        entry: dict[str, Any] = {"op": node.op}
        if node.op == INPUT:
            entry["tensor"] = name = node.name or f"input{place}"
            entry["shape"] = node.shape
            arrays[name] = to_numpy(node.array)
            if np.any(node.error):
                entry["error"] = f"{name}.error"
                arrays[entry["error"]] = np.broadcast_to(node.error, node.shape)
        else:
            entry |= {
                "inputs": [places[id(operand)] for operand in node.inputs],
                "shape": node.shape,
                "params": {name: _encode(value) for name, value in node.params.items()},
                "dtype": node.dtype,
                "wide": node.wide,
                "arithmetic": node.arithmetic and node.arithmetic.to_dict(),
            }
            if node.assumes:
                entry["assumes"] = list(node.assumes)
        entries.append(entry)

    return {"nodes": entries, "result": map_leaves(lambda part: places[id(part)], result)}, arrays


def from_graph(graph: Mapping[str, Any], arrays: Mapping[str, Array]) -> Any:
    nodes: list[Description] = []

    try:
        for entry in graph["nodes"]:
            if entry["op"] == INPUT:
                error = arrays[entry["error"]] if "error" in entry else 0.0
                nodes.append(replace(describe(arrays[entry["tensor"]]), name=entry["tensor"], error=error))
                if nodes[-1].shape != (shape := tuple(entry.get("shape", nodes[-1].shape))):
                    raise UsageError(
                        f"The spec graph is for a tensor {entry['tensor']} of shape {shape}, "
                        f"not {nodes[-1].shape}."
                    )
                continue
            nodes.append(
                Description(
                    op=entry["op"],
                    inputs=tuple(nodes[place] for place in entry["inputs"]),
                    shape=tuple(entry["shape"]),
                    params={name: _decode(value) for name, value in entry["params"].items()},
                    dtype=entry["dtype"],
                    wide=entry["wide"],
                    arithmetic=None if entry["arithmetic"] is None else declare(None, entry["arithmetic"]),
                    assumes=tuple(map(str, entry.get("assumes", ()))),
                )
            )
            if nodes[-1].constant is None:
                validate(nodes[-1])
            elif nodes[-1].inputs or nodes[-1].shape or not isinstance(nodes[-1].constant, float):
                raise UsageError("A constant of the spec graph must be one floating-point number.")
        return map_leaves(nodes.__getitem__, graph["result"])
    except UsageError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        raise UsageError(f"The spec graph is malformed, or names a missing tensor: {error!r}.") from None


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple | list):
        return list(map(_encode, value))
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    return float(value["float"]) if isinstance(value, dict) else value
