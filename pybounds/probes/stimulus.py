"""The arguments of one call: their values, and how they lie in memory."""

from dataclasses import dataclass, field

from pybounds.arrays.convert import Array
from pybounds.probes.coverage import Watch
from pybounds.probes.sizes import Binding
from pybounds.running.launch import Memory
from pybounds.running.layouts import Placement


@dataclass(frozen=True, eq=False)
class Stimulus:
    name: str
    suggests: str
    sizes: Binding
    arrays: dict[str, Array]
    """NumPy arrays, by argument, each of its own type."""
    views: dict[str, Placement] = field(default_factory=dict)
    """The arguments that are not laid out as they declare."""
    certifies: bool = True
    core: bool = False
    calls: int = 1
    """How often the kernel is called, to see whether it gives the same bits."""
    special: bool = False
    """It is there for its NaN, infinite, subnormal or near-overflow values, so `specials=` governs it."""
    declinable: bool = False
    """A kernel that raises on it has declined it, which is no fault."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Arguments that are the very same array as another."""
    unused: dict[str, Array] = field(default_factory=dict)
    """For some arguments, the elements that no output depends on. The kernel finds NaN there."""
    memory: Memory = field(default_factory=Memory)
    earlier: tuple["Stimulus", ...] = ()
    """Calls that come first. Those of the same sizes use the same buffers, which are refilled in place."""
    timed: bool = False
    """It is repeated, in turn with the earlier ones, for as long as the budget for races lasts."""
    invariant: str = ""
    """The dimension along which its rows are called again in other company, and compared by bits."""
    watch: Watch | None = None
    """The steps of a fused spec that it is meant to show."""
    cause: str = ""
    """What to say if it fails and `plain` passes. `{names}` stands for the arguments at fault."""

    @property
    def plain(self) -> "Stimulus":
        """The same values, in fresh buffers of the declared layout."""
        return Stimulus(self.name, self.suggests, self.sizes, self.arrays, certifies=self.certifies)

    @property
    def is_plain(self) -> bool:
        return not (self.views or self.aliases or self.unused or self.earlier) and self.memory == Memory()

    @property
    def label(self) -> str:
        return f"{self.name} ({shown(self.sizes)})" if self.sizes else self.name


def shown(sizes: Binding) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())
