"""The one way in which a kernel is called: on guarded copies of its arguments."""

import traceback
from collections.abc import Callable, Container, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from pybounds.arrays.convert import Array, is_array
from pybounds.running.allocations import Allocations, native_memory
from pybounds.running.bands import Bands
from pybounds.running.buffers import Argument
from pybounds.running.frameworks import Framework
from pybounds.running.layouts import Placement
from pybounds.running.reserve import without_room_for

Kernel = Callable[..., Any]


@dataclass(frozen=True)
class Memory:
    """What a kernel finds in the memory that it has no business reading."""

    bands: str = "nan"
    cleared: frozenset[tuple[str, str]] = frozenset()
    """The bands that hold zeros instead, each as an argument and `before` or `after`.
    ("", "after") stands for all those of the kernel's own allocations."""
    allocated: str = "nan"
    """What `empty` gives: `nan` or `large` values."""
    native: str = ""
    """What compiled code finds in new memory: `nan` or `zero`. By default it is left to chance."""
    shift: int = 0
    """Moves the arguments to other addresses."""
    plain: bool = False
    """Allocations are left alone, and each tensor starts its storage, for a kernel that needs that."""

    def around(self, name: str, salt: int) -> Bands:
        before, after = (
            "zero" if (name, side) in self.cleared else self.bands for side in ("before", "after")
        )
        return Bands(before, after, salt % 15, self.shift, leading=not self.plain)


@dataclass(eq=False)
class Launch:
    """A kernel's arguments in memory. Calling it runs a kernel on them, and waits for the device."""

    framework: Framework
    values: Mapping[str, Any]
    """By name, in the kernel's order. What is not a NumPy array is passed as it is."""
    placements: Mapping[str, Placement]
    memory: Memory = field(default_factory=Memory)
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Arguments that are the very same object as another."""

    def __post_init__(self) -> None:
        self.arguments = {
            name: self.framework.argument(value, self.placements[name], self.memory.around(name, salt))
            if is_array(value)
            else Argument(value)
            for salt, (name, value) in enumerate(self.values.items())
            if name not in self.aliases
        }
        self.given = {name: self.arguments[self.aliases.get(name, name)].given for name in self.values}
        self.allocations = self._allocations()

    def _allocations(self) -> Allocations:
        return Allocations(self.framework.name, self.memory.allocated, self.memory.around("", 0).after)

    def __call__(self, kernel: Kernel) -> Any:
        framework, self.allocations = self.framework, self._allocations()
        far = [
            at.extent(self.values[name].shape) * self.values[name].itemsize
            for name, at in self.placements.items()
            if at.is_far(self.values[name].shape)
        ]
        with framework.calling(), ExitStack() as stack:
            if far and framework.on_host:
                stack.enter_context(without_room_for(min(far) * 3 // 4))
            if framework.has_buffers and not self.memory.plain:
                stack.enter_context(self.allocations.intercepted())
            if self.memory.native:
                stack.enter_context(native_memory(framework.name, self.memory.native))
            return self.again(kernel)

    def again(self, kernel: Kernel) -> Any:
        """The bare call, for a loop that has entered `framework.calling()`."""
        returned = kernel(*self.given.values())
        self.framework.finish()
        return returned

    def refill(self, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            if name in self.arguments:
                self.arguments[name].refill(array)

    def stray_write(self, read_only: Container[str] = ()) -> str | None:
        """What the kernel wrote to that it should not have, in words."""
        for name, argument in self.arguments.items():
            if where := argument.trespass():
                return f"the kernel wrote outside {name}: {where}"
            if name in read_only and argument.changed():
                advice = 'declare role="inout" if it is an output, or role="scratch" if it is not'
                return f"the kernel changed its input {name} in place ({advice})"
        found = self.allocations.trespass()
        return found and f"the kernel wrote outside {found}"


def raised(error: BaseException) -> str:
    """What a kernel raised, and where."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"the kernel raised {type(error).__name__}: {error} ({frame.filename}:{frame.lineno})"
