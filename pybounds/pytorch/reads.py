"""The values that a reference may look at, and what follows where they rest on a close call."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pybounds.errors import Refusal
from pybounds.graph.description import Description, walk
from pybounds.ops.structure.spec import concatenate
from pybounds.pytorch import known, refusals
from pybounds.pytorch.known import Certainty
from pybounds.pytorch.labels import floating, operator_name
from pybounds.pytorch.operators.table import EXACT_KINDS, Kind, entry_of
from pybounds.pytorch.program import Node, arguments_of, read

_ROUTES = (
    "The reference is traced for the choices that exact arithmetic makes. A choice that is too close to "
    "call changes only the outputs that the chosen element reaches."
)


class OtherValues(Exception):
    """The reference read a value, and it is no longer the one that the trace was made for."""


class Knowledge:
    """What is known of the `values` of a graph's nodes: real tensors, or descriptions."""

    def __init__(self, values: dict[Node, Any]) -> None:
        self._values = values
        self._certainty: dict[Node, Certainty] = {}
        self._known: dict[Node, Any] = {}
        self._doubts: dict[Node, Description] = {}
        self._routed = False

    def note(self, node: Node, value: Any) -> None:
        """Takes in a node that has just been lowered."""
        maker = node.args[0] if node.target is operator.getitem else node
        kind = entry.kind if (entry := entry_of(maker)) else None
        carried = max(map(self.certainty, maker.all_input_nodes), default=Certainty.EXACT)
        if not any(isinstance(x, Description) for x in (value if isinstance(value, list) else [value])):
            found = Certainty.EXACT
        elif "read" in node.meta:
            found = Certainty.ROUTED
        elif not floating(node):
            found = Certainty.CHOSEN if kind == Kind.CHOOSES else carried
        else:
            kept = isinstance(value, Description) and (value.dtype or kind in EXACT_KINDS)
            found = Certainty.EXACT if kept and carried == Certainty.EXACT else Certainty.ROUNDED
        self._certainty[node] = found

    def certainty(self, node: Node) -> Certainty:
        if node not in self._certainty:
            parts = walk(x) if isinstance(x := self._values[node], Description) else []
            plain = all(part.dtype is not None and not np.any(part.error) for part in parts)
            self._certainty[node] = Certainty.EXACT if plain else Certainty.ROUNDED
        return self._certainty[node]

    def of(self, node: Node) -> Any:
        """A node's values in exact arithmetic, on the host."""
        if node not in self._known:
            x, certainty, sources = self._values[node], self.certainty(node), node.all_input_nodes
            if certainty == Certainty.ROUNDED:
                raise Refusal(refusals.INDEX_ROUNDED)
            runs = certainty == Certainty.EXACT or not floating(*sources)
            if torch.is_tensor(x):
                self._known[node] = x.detach().cpu()
            elif "read" in node.meta:
                self._known[node] = node.meta["read"]
            elif runs and node.target not in (None, operator.getitem) and x.array is None:
                self._known[node] = self.run(node)
            else:
                self._known[node] = known.exact_values(x, node.meta["val"].dtype)
        return self._known[node]

    def run(self, node: Node) -> Any:
        """What PyTorch itself gives for the known values of a node's operands."""
        return known.run(
            node, *arguments_of(node, {source: self.of(source) for source in node.all_input_nodes})
        )

    def rely_on(self, node: Node, seen: Any) -> None:
        """No output is certain unless this node surely has the values `seen`."""
        if self.certainty(node) != Certainty.EXACT and seen.numel():
            self._doubts[node] = ((self._values[node] != seen) & (seen == seen)).reshape(-1)

    def readable(self, node: Node, reader: Any) -> Any:
        """A node's values, if the reference may give them to `read` or to `nonzero`."""
        x, example = self._values[node], node.meta["val"]
        if reader is read and example.is_floating_point() and example.numel() != 1:
            raise Refusal(refusals.READS_FLOATS)
        if self.certainty(node) != Certainty.ROUNDED:
            return self.of(node)
        if reader is not read or x.size != 1 or not (x.dtype == "bool" or known.is_unrounded(x)):
            raise Refusal(refusals.READS_ROUNDED)
        return known.exact_values(x, example.dtype)

    def check(self, node: Node) -> Any:
        """The value of a read, which must be what it was when the reference was traced."""
        (source,), seen = node.all_input_nodes, node.meta["read"]
        try:
            now = self.readable(source, node.target)
        except Refusal:
            raise OtherValues from None
        if not known.same(node.target(now), seen):
            raise OtherValues
        chosen = self.certainty(source) in (Certainty.ROUTED, Certainty.CHOSEN)
        if chosen and node.target is not read:
            self._routed = True
            return known.nonzero(self._values[source], seen)
        if chosen and _asks_if_any(source):
            self._routed = True
        else:
            self.rely_on(source, seen)
        return seen

    def qualified(self, x: Description) -> Description:
        """An output, with the doubts and the assumptions that the reads have brought."""
        if self._doubts and x.size:
            x = known.unless_doubtful(x, concatenate(list(self._doubts.values())).max())
        return replace(x, assumes=(*x.assumes, _ROUTES)) if self._routed and x.inputs else x


def _asks_if_any(node: Node) -> bool:
    """Whether it is a test such as `mask.any()` or `mask.sum() > 0`, which only skips work on no element."""
    name = operator_name(node.target).partition(".")[0] if node.target else ""
    if name in ("logical_not", "bitwise_not"):
        return _asks_if_any(node.args[0])
    if name in ("ne", "gt", "eq") and node.args[1] == 0:
        counted = node.args[0]
        return bool(counted.target) and operator_name(counted.target) == "sum" and _is_mask(counted.args[0])
    return name == "any" and node.meta["val"].numel() == 1


def _is_mask(node: Node) -> bool:
    return bool(node.meta["val"].dtype == torch.bool)
