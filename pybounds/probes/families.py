"""How an op chooses its own probes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import numpy as np

from pybounds.arithmetic.formats import Format
from pybounds.arrays.convert import Array
from pybounds.graph.description import Description
from pybounds.graph.evaluator import Step


@dataclass(frozen=True)
class Probe:
    """One choice of values for a step's operands."""

    name: str
    suggests: str
    """What a failure points to, as a phrase: "a lost term, such as a K tail"."""
    values: Mapping[int, Array] = field(default_factory=dict)
    """NumPy arrays that broadcast to each operand. They are then fitted to its format and its range."""
    rest: Literal["exact", "normal"] = "exact"
    """What the kernel's other inputs get: ±1 and ±2, or normal values."""
    core: bool = False
    """Also run at the edges of the tiles. The first such probe is run on strided views too."""
    certifies: bool = True
    """False where a match proves little, as when a NaN is due."""


@dataclass(frozen=True)
class Site:
    """One step of a spec, at given sizes. Draw every random choice from `rng`."""

    step: Step
    rng: np.random.Generator
    formats: Mapping[int, Format | None]
    """For each operand that can be set, the narrowest format that it passes through; None for integers."""
    ranges: Mapping[int, tuple[float, float]]
    """The values that each of those can take: its declared range, or that of its type."""
    out: Format | None
    """The format of the kernel's output."""

    @property
    def node(self) -> Description:
        return self.step.node

    def shape(self, operand: int) -> tuple[int, ...]:
        return self.node.inputs[operand].shape


Family = Callable[[Site], Iterable[Probe]]
Domain = Callable[[Site], Mapping[int, Array]]
F = TypeVar("F", bound=Family)
D = TypeVar("D", bound=Domain)

FAMILIES: dict[str, list[Family]] = {}
DOMAINS: dict[str, Domain] = {}


def family(*primitives: str) -> Callable[[F], F]:
    """Registers probes for these primitives. A run stops at its first failure, so yield first the probe
    whose failure says most. Values for an operand that cannot be set are ignored."""

    def register(probes: F) -> F:
        for name in primitives:
            FAMILIES.setdefault(name, []).append(probes)
        return probes

    return register


def domain(*primitives: str) -> Callable[[D], D]:
    """Registers fresh valid values for the operands that cannot take just any, such as class indices.
    They are used in every probe that does not set those operands."""

    def register(values: D) -> D:
        DOMAINS.update(dict.fromkeys(primitives, values))
        return values

    return register
