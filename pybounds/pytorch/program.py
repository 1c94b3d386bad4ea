"""A traced reference: a graph of ATen operators with no mutation, and the few operators that tracing adds."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

Geometry = tuple[Sequence[int], Sequence[int], int]
"""A view's sizes, its strides and its offset."""


class Node:
    """An operator's call, or with no `target` a tensor that the reference is given or holds.

    It is laid out as a `torch.fx.Node`, which takes longer to make than all the rest of tracing.
    """

    def __init__(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any], **meta: Any) -> None:
        self.kwargs, self.meta = kwargs, meta
        self.users: list[Node] = []
        self.become(target, args)

    def become(self, target: Any, args: Sequence[Any]) -> None:
        self.target, self.args = target, tuple(args)
        self.operands: list[Node] = []
        mapped([args, list(self.kwargs.values())], self.operands.append, Node)
        self.all_input_nodes = list(dict.fromkeys(self.operands))
        for operand in self.all_input_nodes:
            operand.users.append(self)


@dataclass
class Graph:
    nodes: list[Node] = field(default_factory=list)

    def add(self, target: Any, args: Sequence[Any], keywords: dict[str, Any], **meta: Any) -> Node:
        self.nodes.append(Node(target, args, keywords, order=len(self.nodes), **meta))
        return self.nodes[-1]


def read(x: Any) -> Any:
    """The reference looked at the values of `x`. The node's `meta["read"]` holds what it saw."""
    return x


def strided(x: Any, strides: Sequence[int], geometry: Geometry) -> Any:
    """A view of the memory in which `x` lies with `strides`."""
    return x.new_empty_strided(x.shape, strides).copy_(x).as_strided(*geometry)


def overwritten(x: Any, strides: Sequence[int], geometries: Sequence[Geometry], parts: Sequence[Any]) -> Any:
    """`x`, which lies in memory with `strides`, after each part is written to a view of that memory."""
    result = x.new_empty_strided(x.shape, strides).copy_(x)
    for geometry, part in zip(geometries, parts, strict=True):
        result.as_strided(*geometry).copy_(part)
    return result


def recurrence(a: Any, b: Any, initial: Any) -> Any:
    """Each `h[t] = a[t] * h[t - 1] + b[t]`, along the first axis."""
    return torch.stack([initial := gate * initial + term for gate, term in zip(a, b, strict=True)])


def arguments_of(node: Any, values: Mapping[Any, Any]) -> tuple[Any, Any]:
    return mapped(node.args, values.__getitem__, Node), dict(
        zip(node.kwargs, mapped(node.kwargs.values(), values.__getitem__, Node), strict=True)
    )


def mapped(items: Iterable[Any], function: Any, kind: Any) -> list[Any]:
    """An operator's arguments, with `function` applied to those of a `kind`, in lists too."""
    return [
        function(x)
        if isinstance(x, kind)
        else mapped(x, function, kind)
        if isinstance(x, list | tuple)
        else x
        for x in items
    ]


def ancestors(nodes: Iterable[Any], done: Container[Any] = ()) -> list[Any]:
    """`nodes` and all that they depend on, but for those that are `done`, in the order of the program."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found and node not in done:
            found.add(node)
            pending += node.all_input_nodes
    return sorted(found, key=lambda node: node.meta["order"])


def renumber(roots: Sequence[Any]) -> None:
    """Orders a graph that has been rewritten: each root in turn, after all that it depends on."""
    done: set[Any] = set()
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, ready = pending.pop()
        if ready and node not in done:
            node.meta["order"] = len(done)
            done.add(node)
        elif node not in done:
            pending += [(node, True), *((operand, False) for operand in reversed(node.all_input_nodes))]


@dataclass
class Program:
    graph: Graph = field(default_factory=Graph)
    inputs: list[Any] = field(default_factory=list)
    """The placeholder of each tensor among the arguments."""
    held: dict[Any, Any] = field(default_factory=dict)
    """The parameter, buffer or captured tensor behind each other placeholder."""
    reads: list[Any] = field(default_factory=list)
    """The nodes whose values the reference looked at. The graph holds only where they are the same."""


@dataclass(frozen=True)
class Trace:
    program: Program
    outputs: Any
    """The nodes of the result, in its structure; with no result, those of inputs changed in place."""

    def bind(self, given: Sequence[Any], replaced: Mapping[int, Any]) -> dict[Any, Any]:
        """A value for each placeholder. `replaced` stands in for parameters, by their `id`."""
        held = {node: replaced.get(id(x), x) for node, x in self.program.held.items()}
        return held | dict(zip(self.program.inputs, given, strict=True))

    @property
    def results(self) -> list[Any]:
        return [node for node in pytree.tree_leaves(self.outputs) if isinstance(node, Node)]

    def steps(self) -> list[Any]:
        """The operators that the outputs and the reads depend on, in order."""
        return [node for node in ancestors([*self.results, *self.program.reads]) if node.target is not None]
