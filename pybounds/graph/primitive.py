"""A primitive: everything that pybounds knows of one kind of step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from pybounds.graph.flow import Flow

if TYPE_CHECKING:
    from pybounds.arrays.convert import Array
    from pybounds.graph.backward import Backward, Gradients
    from pybounds.graph.description import Description
    from pybounds.graph.enclosure import Enclosure
    from pybounds.graph.probing import Probe, Site
    from pybounds.graph.step import Step
    from pybounds.graph.tiles import Shape, Tile

_OPAQUE = Flow()


class NoParams(TypedDict):
    pass


@dataclass(frozen=True)
class Remedy:
    """A weaker declaration that kernels for a step often need, and why they do."""

    keywords: dict[str, Any]
    cause: str


def linear(degrees: Sequence[float]) -> float:
    return max(degrees)


def bilinear(degrees: Sequence[float]) -> float:
    """The first two operands are multiplied, and any others are added."""
    return max([degrees[0] + degrees[1], *degrees[2:]])


def not_polynomial(degrees: Sequence[float]) -> float:
    return math.inf if any(degrees) else 0


@dataclass(frozen=True, eq=False)
class Traits:
    """What generic code asks of a node, in place of its op's name. An input has the defaults."""

    _: KW_ONLY
    view: bool = False
    """It only moves elements. It is cheap, so it is asked for any region and is never cached."""
    reads_once: bool = False
    """Over all its tiles, it reads each element of an operand once, unless it broadcasts that operand."""
    picks: slice | None = None
    """The operands from which it takes each element unchanged."""
    changes_sign: bool = False
    """It changes at most the sign of its operand."""
    converts: bool = False
    """It rounds to the format `params["format"]`."""
    casts: bool = False
    """That rounding is optional: the kernel may keep more precision."""
    ends_in_store: bool = False
    """Its last rounding may be the store of the output. It then finds that type in `params["stored"]`."""
    adds: bool = False
    """It sums terms along an axis, and so has a result even if that axis is empty."""
    product: bool = False
    """Its terms are products of its first two operands."""
    monotone: bool = False
    """Its result's size and its bound are greatest when every operand is at its greatest magnitude."""
    neutral: float | None = None
    """The second operand that leaves the first unchanged."""
    multiply_adds: Callable[[Description], int] = lambda node: 0
    """How many it takes, if that can far exceed the number of its operands' elements."""
    scores: Callable[[Description], int] = lambda node: 0
    """How many inner values it computes that are neither operands nor results."""
    degree: Callable[[Sequence[float]], float] = not_polynomial
    """From each operand's degree as a polynomial in some input, that of the result."""
    kink: Callable[[Description], Description] | None = None
    """If it is not smooth everywhere: a value whose sign changes where it is not."""
    jumps: bool = False
    """It is a step function."""
    pole: bool = False
    """It is unbounded beside its kink."""
    flow: Flow = _OPAQUE
    """How probes steer values through it, to reach the steps on either side."""


@dataclass(frozen=True, eq=False)
class Primitive(Traits):
    name: str
    """Case files store it, with the names of its parameters, so those never change."""
    _: KW_ONLY
    operands: int | range
    params: type = NoParams
    """A TypedDict of numbers, text, None and tuples of them."""
    shape: Callable[[Description], Shape]
    """The shape of a node's result. Raises `UsageError` if its operands and parameters do not fit."""

    enclose: Callable[[Step, Tile], Enclosure]
    theorem: str | None = None
    """The one that a registration cites. A primitive that does no arithmetic has none."""
    error_model: str | None = None
    tile: Callable[[Description], Shape] | None = None
    """The shape of the tiles that it is asked for. By default, that of an operand of its own shape."""
    uses_context: bool = False
    """Whether `enclose` reads `step.context`."""
    result_of: Callable[[Description], Description] | None = None
    """If it is one of several results of a single pass: the node that stands for that pass."""
    aliases: tuple[str, ...] = ()
    """Other keys of `steps=` that reach it."""

    sharper: Callable[[Description], Description] | None = None
    """The same result in other steps, whose bound is slower and a little narrower. A near miss gets it."""

    answered: Callable[[Description, Description], Description] | None = None
    """If a kernel has a choice of results: the step that follows the given one, wherever that is valid."""

    gradient: Callable[[Backward], Gradients] | None = None
    """Spells out the least accurate formula that correct kernels use, so that its bound holds the others."""

    probes: Callable[[Site], Iterable[Probe]] | None = None
    """Inputs on which its bound is sharp. The one whose failure says most comes first."""
    domain: Callable[[Site], Mapping[int, Array]] | None = None
    """Fresh valid values for operands that cannot take just any, such as class indices."""

    remedies: Callable[[Description], Iterable[Remedy]] | None = None
    mixing: Callable[[Description], str | None] | None = None
    """Advice on the fast algorithms for it, if any, whose errors follow the largest outputs."""
    corner: Callable[[Description, Tile], Description | None] | None = None
    """A tile of sums of plain inputs, as the same op on small NumPy matrices, for trying out faults."""

    @property
    def step_names(self) -> tuple[str, ...]:
        """The keys of `steps=` that reach it, the most particular last."""
        return (*self.aliases, self.name)
