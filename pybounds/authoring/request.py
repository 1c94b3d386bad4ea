"""Hands a case to the checker in Lean: its tensors, its declaration, and which elements to judge."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.resolved import Resolved, resolve
from pybounds.arrays.convert import Array, Values, to_numpy
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.errors import Refusal
from pybounds.graph.description import Description
from pybounds.judge.interval import Store
from pybounds.proofs.store import load

_CONVOLUTIONS = {
    "conv{}d": "convolution",
    "conv_transpose{}d": "grad_input",
    "conv{}d_grad_input": "grad_input",
    "conv{}d_grad_weight": "grad_weight",
}
_KINDS = {"matmul": ("matmul", 0), "sum": ("sum", 0)} | {
    name.format(rank): (kind, rank) for name, kind in _CONVOLUTIONS.items() for rank in (1, 2)
}
"""Lean's name for each op that it judges, and the op's spatial axes."""


@dataclass(frozen=True)
class Request:
    """One output of one op, whose inputs are all plain arrays."""

    root: Description
    out: Array
    arithmetic: Arithmetic

    def __post_init__(self) -> None:
        plain = isinstance(self.root, Description) and all(
            x.array is not None and not np.any(x.error) for x in self.root.inputs
        )
        if not plain or self.root.op not in _KINDS:
            raise Refusal(
                f"Lean judges one op of plain inputs, and it must be one of {', '.join(_KINDS)}. "
                "`pybounds check` judges any other case."
            )

    @property
    def terms(self) -> int:
        """About how many terms one element has."""
        kind, rank = _KINDS[self.root.op]
        first, last = self.root.inputs[0], self.root.inputs[:2][-1]
        if not rank:
            return first.shape[-1] if kind == "matmul" else first.size // max(1, self.root.size)
        return first.size // first.shape[-rank - 1] if kind == "grad_weight" else last.size // last.shape[0]

    def write(self, folder: Path, elements: Sequence[int]) -> dict[str, Any]:
        """Writes the tensors into `folder`, and gives the case as `Recheck/Main.lean` reads it."""
        root, (kind, rank) = self.root, _KINDS[self.root.op]
        declared = resolve(self.arithmetic.at(root.op).overridden(root.arithmetic), load(), wide=root.wide)
        folder.mkdir()
        *inputs, out = (
            _file(folder / str(number), array, rank)
            for number, array in enumerate([*(x.array for x in root.inputs), self.out])
        )
        integers = declared.declared.acc is None and not any(file["format"] for file in inputs)
        store = Store.of(dtype_name(self.out.dtype), declared, load())
        return {
            "op": kind,
            "inputs": inputs,
            "out": out,
            "declaration": _declaration(declared),
            "output": {
                "format": out["format"],
                "directed": store.directed,
                "flush": store.flush,
                "saturates": store.saturates or not (store.format and store.format.has_infinity),
            },
            "integerBits": 63 if integers else {"int32": 31, "int64": 63}.get(declared.declared.acc),
            "axes": list(root.params["axis"]) if kind == "sum" else [],
            "geometry": _geometry(root, kind, *(file["shape"] for file in (*inputs[:2], out)))
            if rank
            else None,
            "elements": list(elements),
        }


def _file(path: Path, array: Values, rank: int) -> dict[str, Any]:
    """Float64 holds each format's values exactly. A convolution's tensors get a batch and a height."""
    array = to_numpy(array)
    name, shape = dtype_name(array.dtype), list(array.shape)
    if name == "uint64" and array.size and array.max() >= 2**63:
        raise Refusal("Lean reads integers as int64, and one of these is larger. Use `pybounds check`.")
    array.astype("<f8" if is_float(name) else "<i8").tofile(path)
    if rank and len(shape) > 1:
        shape = [math.prod(shape[: -rank - 1]), shape[-rank - 1], *[1] * (2 - rank), *shape[-rank:]]
    return {"path": str(path), "shape": shape, "format": name if is_float(name) else None}


def _declaration(declared: Resolved) -> dict[str, Any]:
    units = [
        [
            unit.operands,
            {"blockSize": unit.block_size, "keptBits": unit.kept_bits, "resultBits": unit.result_bits},
        ]
        for unit in declared.profile.units
    ]
    return {
        "acc": declared.acc.name,
        "operands": declared.operands and declared.operands.name,
        "partials": declared.partials and declared.partials.name,
        "partialRoundings": declared.partial_roundings,
        "depth": declared.depth,
        "promoteEvery": declared.promote_every,
        "sequential": declared.order == "sequential",
        "directed": declared.directed,
        "ftz": declared.ftz,
        "units": units,
        "flushedProducts": declared.profile.flushed_products,
    }


def _geometry(
    root: Description, kind: str, first: list[int], second: list[int], out: list[int]
) -> dict[str, Any]:
    x, weight = {"convolution": (first, second), "grad_input": (out, second), "grad_weight": (second, out)}[
        kind
    ]
    params, groups = root.params, root.params["groups"]
    along = [(1, 1, (0, 0)), *zip(params["stride"], params["dilation"], params["padding"], strict=True)][-2:]
    rows, columns = (
        {
            "size": size,
            "kernel": kernel,
            "stride": stride,
            "dilation": dilation,
            "padBefore": before,
            "padAfter": after,
        }
        for size, kernel, (stride, dilation, (before, after)) in zip(x[2:], weight[2:], along, strict=True)
    )
    channels = {"groups": groups, "inChannels": weight[1], "outChannels": weight[0] // groups}
    return {"batch": x[0], "rows": rows, "columns": columns, **channels}
