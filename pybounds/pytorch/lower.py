"""Turns a traced graph into descriptions, one operator at a time.

A value is a real tensor for as long as it is an exact function of constants, as a mask or a transposed
weight is. Arithmetic on integers is also done for real, on the inputs' values.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pybounds.arrays.dtypes import dtype_name
from pybounds.errors import Refusal, UsageError
from pybounds.graph.description import Description, describe, walk
from pybounds.ops.casts import cast, intermediate
from pybounds.ops.structure import broadcast_to, detach
from pybounds.pytorch.labels import is_frozen, operator_name, source_name
from pybounds.pytorch.operators import OPERATORS
from pybounds.pytorch.operators.table import Call, Entry, Kind, known_tensor
from pybounds.pytorch.trace import Trace

_CONVERSIONS = ("to", "_to_copy", "type_as", "copy", "copy_")


def arguments_of(node: Any, values: dict[Any, Any]) -> tuple[Any, Any]:
    args, keywords = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
    return args, dict(keywords)


def _examples(nodes: Sequence[Any]) -> list[Any]:
    """The fake tensors that tracing gave these nodes."""
    return [x for node in nodes for x in pytree.tree_leaves(node.meta.get("val")) if torch.is_tensor(x)]


def floating(nodes: Sequence[Any]) -> bool:
    return any(x.is_floating_point() or x.is_complex() for x in _examples(nodes))


def _run(node: Any, args: Any, keywords: Any) -> Any:
    # A tensor made here need not have the strides that it had in the trace.
    target = torch.reshape if operator_name(node.target) in ("view", "_unsafe_view") else node.target
    with torch.no_grad():
        return target(*args, **keywords)


class Lowering:
    """One pass over a graph. It goes on past an operator with no theorem, so that all are named at once."""

    def __init__(self, *, every_cast: bool) -> None:
        self.every_cast = every_cast
        self._refused: dict[str, None] = {}

    def run(self, traced: Trace, values: dict[Any, Any]) -> Any:
        for node in traced.steps():
            values[node] = self.attempt(node, values)
        self.finish()
        return pytree.tree_map(lambda node: self.result(node, values), traced.outputs)

    def result(self, node: Any, values: dict[Any, Any]) -> Description | None:
        if not (isinstance(node, torch.fx.Node) and _examples([node])):
            return None
        return _held(describe(values[node]), node) if self.every_cast else describe(values[node])

    def finish(self) -> None:
        if self._refused:
            listed = "".join(f"\n  {entry}" for entry in self._refused)
            raise Refusal(f"No theorem covers these operators of the reference:{listed}")

    def attempt(self, node: Any, values: dict[Any, Any]) -> Any:
        """The node's value; or, if it is refused, one of its shape."""
        try:
            return self._lower(node, values)
        except (Refusal, UsageError) as error:
            # A misuse after a refusal may be no more than an effect of the stand-in.
            if isinstance(error, Refusal) or not self._refused:
                name = source_name(node)
                self._refused[f"{name}: {error}" if str(error) else name] = None
            return pytree.tree_map(_stand_in, node.meta.get("val"))

    def _lower(self, node: Any, values: dict[Any, Any]) -> Any:
        if any(source not in values for source in node.all_input_nodes):
            raise Refusal("it runs a subgraph.")
        args, keywords = arguments_of(node, values)
        if node.target is operator.getitem:
            if (part := args[0][args[1]] if args[1] < len(args[0]) else None) is None:
                raise Refusal("only its first result is covered.")
            return part
        if not all(isinstance(size, int) for x in _examples([node]) for size in x.shape):
            raise Refusal("its shape depends on the data. Select with torch.where instead.")
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and (
            operator_name(node.target) not in OPERATORS
        ):
            raise Refusal("it is random. Pass its result as an input, or put the module in eval mode.")
        entry = OPERATORS.get(operator_name(node.target))
        exact = entry is not None and entry.kind in (Kind.MOVES, Kind.SELECTS)
        described = any(isinstance(x, Description) for x in pytree.tree_leaves((args, keywords)))
        if not described and (exact or not floating([node])):
            return _run(node, args, keywords)
        if not exact and not floating([node, *node.all_input_nodes]):
            try:
                return _run(
                    node, *arguments_of(node, {x: _known(x, values[x]) for x in node.all_input_nodes})
                )
            except Refusal:
                if entry is None:
                    raise
        if entry is None or not _examples([node]):
            raise Refusal("")
        return self._apply(node, entry, args, keywords)

    def _apply(self, node: Any, entry: Entry, args: Any, keywords: Any) -> Any:
        call = Call(node, _examples([node])[0], rounds=self.every_cast or _converts(node))
        args, keywords = pytree.tree_map_only(torch.Tensor, describe, (args, keywords))
        result = entry.build(call, *args, **keywords)
        if entry.kind == Kind.COMPUTES:
            parts = [part.reshape(call.shape) for part in (result if isinstance(result, tuple) else [result])]
            parts = [call.rounded(intermediate(part) if _is_inner(node) else part) for part in parts]
            result = parts if isinstance(node.meta["val"], tuple | list) else parts[0]
        return pytree.tree_map_only(Description, detach, result) if is_frozen(node) else result


def _converts(node: Any) -> bool:
    """Whether the reference itself asks for a conversion here."""
    return source_name(node).partition(".")[0] in _CONVERSIONS


def _is_inner(node: Any) -> bool:
    """Whether this is an inner value of an operator that PyTorch defines by others."""
    source = source_name(node)
    parts = source != operator_name(node.target) and all(source_name(user) == source for user in node.users)
    return parts and floating([node])


def _held(x: Description, node: Any) -> Description:
    """A result that involves no rounding is still a tensor of its dtype, which its gradient rounds to."""
    dtype = dtype_name(node.meta["val"].dtype)
    plain = dtype in ("float16", "bfloat16") and x.inputs and all(part.op != "cast" for part in walk(x))
    return cast(x, dtype) if plain else x


def _known(node: Any, value: Any) -> Any:
    return known_tensor(value, node.meta["val"]) if isinstance(value, Description) else value


def _stand_in(example: Any) -> Any:
    if not torch.is_tensor(example):
        return 1
    shape = [size if isinstance(size, int) else 1 for size in example.shape]
    plain = example.is_floating_point() or example.is_complex()
    return broadcast_to(np.zeros((), "float32" if plain else dtype_name(example.dtype)), shape)
