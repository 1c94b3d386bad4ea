"""What a diagnosis works from: an output beside its spec, which can be judged again under a hypothesis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.convert import Array, to_numpy
from pybounds.graph import tiles
from pybounds.graph.description import Description, walk
from pybounds.graph.tiles import Tile


class Hint(NamedTuple):
    cause: str
    """The kind of fault, in a word."""
    text: str


@dataclass(frozen=True)
class Judged:
    """NumPy arrays, with the shape of the part of the output that was looked at."""

    actual: Array
    exact: Array
    allowance: Array
    wrong: Array
    sharp: Array
    """Where the interval is narrow enough to tell one hypothesis from another."""
    extreme: Array
    """Where underflow or overflow is what excuses the element."""

    @cached_property
    def error(self) -> Array:
        """Zero where either value is not finite."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.actual - self.exact, nan=0, posinf=0, neginf=0)


@dataclass(frozen=True, eq=False)
class Evidence:
    root: Description
    arithmetic: Arithmetic
    dtype: str
    tile: Tile
    """The whole output or, of a large one, a part that holds its worst element."""
    judge: Callable[[Description, Arithmetic], Judged | None]
    """That part beside another spec, or under another declaration. None if it then has no bound."""
    holds: Callable[[Description, Arithmetic], bool]
    """Whether no element of the whole output is then outside its interval."""
    corner: "Callable[[], Evidence | None]" = lambda: None
    """If the op can give one: a few elements near the worst, as a small problem of their own."""

    @cached_property
    def seen(self) -> Judged:
        found = self.judge(self.root, self.arithmetic)
        assert found is not None
        return found

    @cached_property
    def nodes(self) -> list[Description]:
        return walk(self.root)

    @cached_property
    def inputs(self) -> dict[int, str]:
        """A name for each input, by its index in `nodes`."""
        found = [at for at, node in enumerate(self.nodes) if node.array is not None and node.size]
        # Where the arguments have names, any other array is a table of the spec's own.
        found = [at for at in found if self.nodes[at].name] or found
        return {at: self.nodes[at].name or f"input {number}" for number, at in enumerate(found)}

    def values(self, at: int) -> Array:
        return to_numpy(self.nodes[at].array).astype(np.float64)

    @property
    def is_whole(self) -> bool:
        return tiles.extent(self.tile) == self.root.shape


@dataclass(frozen=True)
class Ordinary:
    """What a kernel gave on standard normal inputs, where it could be called again."""

    draws: Sequence[Evidence] = ()
    """The output that failed. A small one is drawn several times."""
    nearby: Evidence | None = None
    """The same, on inputs close to those of the first draw."""
    outputs: Sequence[Evidence] = ()
    """Every output of the first draw."""

    def is_systematic(self, allowance: Array) -> bool:
        """Whether nearby inputs give the same error. Roundings would change, but for a common bias."""
        if self.nearby is None:
            return False
        errors = []
        for seen in (self.draws[0].seen, self.nearby.seen):
            error, exact = (
                np.nan_to_num(x / allowance, posinf=0, neginf=0).ravel() for x in (seen.error, seen.exact)
            )
            errors.append(error - exact * (exact @ error) / (exact @ exact))
        one, other = errors
        return bool(
            np.count_nonzero(one) >= 32 and one @ other > 0.85 * np.linalg.norm(one) * np.linalg.norm(other)
        )
