"""Turns a traced graph into descriptions, one operator at a time.

A value is a real tensor for as long as it is an exact function of constants, as a mask or a transposed
weight is. Arithmetic on integers is also done for real, on the inputs' values.
"""

import operator
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from pybounds.arrays.dtypes import dtype_name
from pybounds.errors import Refusal, UsageError
from pybounds.graph.description import Description, describe, walk
from pybounds.ops.casts import cast, intermediate
from pybounds.ops.structure.spec import broadcast_to, detach
from pybounds.pytorch import known, refusals
from pybounds.pytorch.known import Certainty
from pybounds.pytorch.labels import examples, floating, operator_name, source_of
from pybounds.pytorch.operators.table import EXACT_KINDS, Call, Entry, Kind, entry_of
from pybounds.pytorch.program import Node, Trace, ancestors, arguments_of, mapped
from pybounds.pytorch.reads import Knowledge

_CONVERSIONS = ("to", "_to_copy", "type_as", "copy", "copy_")
_ROUND_NOTHING = ("view.dtype", "signbit", "searchsorted", "bucketize", "isin")
"""They have no lowering, and PyTorch may run them on floating-point values that are known exactly."""


class Lowering:
    """One pass over a graph. It goes on past an operator with no theorem, so that all are named at once."""

    def __init__(self, values: dict[Any, Any], *, every_cast: bool) -> None:
        self.values, self.every_cast = values, every_cast
        self.refused: dict[str, None] = {}
        self.knowledge = Knowledge(values)
        self._stored: set[Node] = set()

    def run(self, traced: Trace) -> Any:
        self._stored = _stored(traced.results)
        for node in traced.steps():
            self.values[node] = self.attempt(node)
        self.finish()
        return pytree.tree_map(self._result, traced.outputs)

    def answer(self, node: Any, reader: Any) -> Any:
        """A node's values, for a reference that asks while it is traced."""
        for step in ancestors([node], self.values):
            self.values[step] = self.attempt(step)
        self.finish()
        return self.knowledge.readable(node, reader)

    def _result(self, node: Any) -> Description | None:
        if not (isinstance(node, Node) and examples(node)):
            return None
        x = _held(describe(self.values[node]), node) if self.every_cast else describe(self.values[node])
        return self.knowledge.qualified(x)

    def finish(self) -> None:
        if self.refused:
            raise Refusal(refusals.listed(self.refused))

    def attempt(self, node: Any) -> Any:
        """The node's value; or, if it is refused, one of its shape."""
        try:
            value = self._lower(node)
        except (Refusal, UsageError) as error:
            # A misuse after a refusal may be no more than an effect of the stand-in.
            if isinstance(error, Refusal) or not self.refused:
                name = source_of(node).name
                self.refused[f"{name}: {error}" if str(error) else name] = None
            value = pytree.tree_map(_stand_in, node.meta["val"])
        self.knowledge.note(node, value)
        return value

    def _lower(self, node: Any) -> Any:
        if "read" in node.meta:
            return node.meta["read"] if self.refused else self.knowledge.check(node)
        args, keywords = arguments_of(node, self.values)
        if node.target is operator.getitem:
            if (part := args[0][args[1]] if args[1] < len(args[0]) else None) is None:
                raise Refusal(refusals.LATER_RESULT)
            return part
        entry, sources = entry_of(node), node.all_input_nodes
        if any(x.is_complex() for x in examples(node)):
            raise Refusal(refusals.advice("complex"))
        if entry is None and torch.Tag.nondeterministic_seeded in node.target.tags:
            raise Refusal(refusals.random(source_of(node).name))
        exact = entry is not None and entry.kind in EXACT_KINDS
        described = any(isinstance(self.values[source], Description) for source in sources)
        integral = not floating(node, *sources)
        if not described and (integral or exact):
            return known.run(node, args, keywords)
        certainty = max(map(self.knowledge.certainty, sources), default=Certainty.EXACT)
        moves = entry is not None and entry.kind == Kind.MOVES
        if certainty == Certainty.EXACT and not moves and (integral or _rounds_nothing(node)):
            return self.knowledge.run(node)
        # Integers that rest on a choice are followed as far as the ops go. A sort of them is all ties.
        by_values = integral and certainty != Certainty.ROUNDED
        try:
            if entry is None or not examples(node) or (by_values and entry.kind == Kind.CHOOSES):
                raise Refusal(refusals.advice(operator_name(node.target)))
            return self._apply(node, entry, args, keywords)
        except Refusal:
            if not by_values:
                raise
        for source in sources:
            self.knowledge.rely_on(source, self.knowledge.of(source))
        return self.knowledge.run(node)

    def _apply(self, node: Any, entry: Entry, args: Any, keywords: Any) -> Any:
        given = entry.signature.bind(node.target, args, keywords)
        given = dict(zip(given, mapped(given.values(), describe, torch.Tensor), strict=True))
        rounds = self.every_cast or source_of(node).name.partition(".")[0] in _CONVERSIONS
        call = Call(node, given, rounds=rounds, stored=node in self._stored, knowledge=self.knowledge)
        if not any(x.numel() for x in examples(node)):
            return pytree.tree_map(lambda x: describe(torch.empty_like(x, device="cpu")), node.meta["val"])
        result = entry.build(call, **given)
        if entry.kind in (Kind.COMPUTES, Kind.CHOOSES):
            parts = list(result) if isinstance(result, tuple) else [result]
            for at, (part, example) in enumerate(zip(parts, examples(node), strict=False)):
                if part is not None:
                    parts[at] = part = describe(part).reshape(tuple(example.shape))
                if part is not None and entry.kind == Kind.COMPUTES and example.is_floating_point():
                    inner = intermediate(part) if _is_inner(node) else part
                    parts[at] = call.rounded(inner, dtype_name(example.dtype))
            result = parts if isinstance(node.meta["val"], tuple | list) else parts[0]
        return pytree.tree_map_only(Description, detach, result) if source_of(node).frozen else result


def _rounds_nothing(node: Any) -> bool:
    name = operator_name(node.target)
    return name in _ROUND_NOTHING or name.partition(".")[0] in _ROUND_NOTHING


def _stored(results: list[Any]) -> set[Any]:
    """The nodes whose elements reach an output unchanged."""
    found, pending = set(), list(results)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            if (entry := entry_of(node)) and entry.kind == Kind.MOVES:
                pending += node.all_input_nodes
    return found


def _is_inner(node: Any) -> bool:
    """Whether this is an inner value of an operator that PyTorch defines by others."""
    source = source_of(node)
    return bool(node.users) and all(source_of(user) is source for user in node.users) and not _whole(node)


def _whole(node: Any) -> bool:
    called, own = source_of(node).name, operator_name(node.target)
    return called.partition(".")[0].removesuffix("_") == own.partition(".")[0]


def _held(x: Description, node: Any) -> Description:
    """A result that involves no rounding is still a tensor of its dtype, which its gradient rounds to."""
    dtype = dtype_name(node.meta["val"].dtype)
    plain = dtype in ("float16", "bfloat16") and x.inputs and all(part.op != "cast" for part in walk(x))
    return cast(x, dtype) if plain else x


def _stand_in(example: Any) -> Any:
    if not torch.is_tensor(example):
        return 1
    plain = example.is_floating_point() or example.is_complex()
    return broadcast_to(np.zeros((), "float32" if plain else dtype_name(example.dtype)), tuple(example.shape))
