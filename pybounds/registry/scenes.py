"""What a guard looks at, and how a probe arranges a call that lies on one side of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pybounds.errors import UsageError
from pybounds.probes.setup import Setup
from pybounds.probes.sizes import Binding


@dataclass(frozen=True)
class Arguments:
    """The arrays of one call, by the names that the registration gives them."""

    setup: Setup
    arrays: Mapping[str, Any]

    @staticmethod
    def of(setup: Setup, arrays: Sequence[Any]) -> "Arguments":
        if len(arrays) != len(setup.inputs):
            raise UsageError(
                f"The kernel takes {', '.join(setup.inputs)}, but was given {len(arrays)} arrays."
            )
        return Arguments(setup, dict(zip(setup.inputs, arrays, strict=True)))

    def size(self, dimension: str) -> int | None:
        """None if the arrays do not agree on it."""
        sizes = set()
        for name, given in self.setup.inputs.items():
            if dimension in given.shape:
                shape = self.arrays[name].shape
                sizes.add(shape[given.shape.index(dimension)] if len(shape) == len(given.shape) else None)
        return sizes.pop() if len(sizes) == 1 else None


@dataclass(frozen=True)
class Scene:
    """A call to arrange: ordinary data, with these changes."""

    setup: Setup
    sizes: Binding
    views: Mapping[str, str] = field(default_factory=dict)
    planted: Mapping[str, float] = field(default_factory=dict)
    """A value to put in one element of an input."""
    modes: Mapping[str, Any] = field(default_factory=dict)
    aliased: bool = False
    elsewhere: bool = False
    """The arrays are on some other device."""


class Guard(ABC):
    """A condition under which a kernel may run."""

    def __str__(self) -> str:
        given = {name: value for name, value in vars(self).items() if value != ()}
        parts = [repr(value) for name, value in given.items() if name != "inputs"]
        parts += [f"inputs={given['inputs']!r}"] if "inputs" in given else []
        return f"{type(self).__name__}({', '.join(parts)})"

    @abstractmethod
    def holds(self, arguments: Arguments) -> bool: ...

    @abstractmethod
    def sides(self, scene: Scene) -> Iterator[tuple[bool, Scene]]:
        """Calls at the guard's edge, each with whether it should hold there. It holds in `scene`."""

    def check(self, setup: Setup) -> None:  # noqa: B027
        """Raises `UsageError` if the guard names something that the kernel does not have."""

    def admit(self, setup: Setup) -> Setup:
        """The setup, narrowed to the inputs that the guard lets through."""
        return setup

    def wanted_modes(self) -> dict[str, Any]:
        return {}
