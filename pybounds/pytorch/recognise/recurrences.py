"""Finds the chains of steps `h = a * h + b` that a reference's loop leaves in its graph."""

from dataclasses import dataclass
from typing import Any

import torch

from pybounds.pytorch.labels import examples, operator_name, source_of
from pybounds.pytorch.program import Node, ancestors

_SHORTEST = 4
"""A shorter chain is as likely to be a plain formula."""


@dataclass(frozen=True)
class Link:
    state: Any
    before: Any
    gate: Any
    """A node, or a number."""
    term: Any


def _is(node: Any, name: str) -> bool:
    return isinstance(node, Node) and node.target is not None and operator_name(node.target) == name


def _alike(node: Any, state: Any) -> bool:
    x, y = examples(node) if isinstance(node, Node) else [], state.meta["val"]
    return [(each.shape, each.dtype) for each in x] == [(y.shape, y.dtype)]


def _readings(node: Any) -> list[Link]:
    """Each way to take a node for one step. A state of 16 bits is rounded at each step, so it is none."""
    if not _is(node, "add.Tensor") or node.kwargs or len(node.args) != 2 or source_of(node).frozen:
        return []
    if node.meta["val"].dtype not in (torch.float32, torch.float64) or not node.meta["val"].numel():
        return []
    found = []
    for carried, term in (node.args, node.args[::-1]):
        factors = [carried.args, carried.args[::-1]] if _is(carried, "mul.Tensor") else []
        for before, gate in [*factors, (carried, 1.0)] if isinstance(term, Node) else ():
            if _alike(before, node):
                found.append(Link(node, before, gate, term))
    return found


def _chains(nodes: list[Any]) -> list[list[Link]]:
    lengths: dict[Any, int] = {}
    links: dict[Any, Link] = {}
    for node in nodes:
        if readings := _readings(node):
            links[node] = max(readings, key=lambda link: lengths.get(link.before, 0))
            lengths[node] = lengths.get(links[node].before, 0) + 1
    chains = []
    for last in sorted(lengths, key=lengths.__getitem__, reverse=True):
        chain = []
        while last in links:
            chain.append(links.pop(last))
            last = chain[-1].before
        if len(chain) >= _SHORTEST:
            chains.append(_begun(chain[::-1]))
    return chains


def _begun(chain: list[Link]) -> list[Link]:
    """The first step has no earlier one to tell its state from its gate, so it is read as the second is."""
    pattern = _pattern(chain[1])
    alike = [link for link in _readings(chain[0].state) if _pattern(link) == pattern]
    return [alike[0], *chain[1:]] if alike else chain


def _pattern(link: Link) -> tuple[int, int]:
    side = int(link.state.args[0] is link.term)
    carried = link.state.args[side]
    return side, -1 if carried is link.before else int(carried.args[1] is link.before)


def is_linear(chain: list[Link]) -> bool:
    """Whether no gate or term depends on a state, as an LSTM's and a residual stream's do."""
    parts = [x for link in chain for x in (link.gate, link.term) if isinstance(x, Node)]
    return {link.state for link in chain}.isdisjoint(ancestors([*parts, chain[0].before]))


def _is_a_plain_sum(chain: list[Link]) -> bool:
    """Terms that are only added up keep the order that the reference gives them."""
    ungated = all(isinstance(link.gate, float) and link.gate == 1 for link in chain)
    return ungated and all(len(link.state.users) == 1 for link in chain[:-1])


def chains_in(nodes: list[Any]) -> list[list[Link]]:
    """`nodes` are in the order of the program, and so are the chains' ends."""
    found = (chain for chain in _chains(nodes) if not _is_a_plain_sum(chain))
    return sorted(found, key=lambda chain: chain[-1].state.meta["order"])
