"""What a primitive's `probes` and `domain` work with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pybounds.arithmetic.formats import Format
from pybounds.arrays.convert import Array
from pybounds.graph.description import Description
from pybounds.graph.step import Step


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
    """False where a match proves little, as when the result is a NaN."""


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

    @property
    def spec_steps(self) -> list[Step]:
        """All the steps of the spec, the output's last. A spec with few can afford more probes for each."""
        return self.step.evaluator.steps

    def shape(self, operand: int) -> tuple[int, ...]:
        return self.node.inputs[operand].shape
