"""Checkable conditions for a fast path. `inputs` names the arguments meant; by default, all that fit."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import round_to
from pybounds.arrays.convert import is_array, is_jax, is_torch, native, shares_memory, to_numpy
from pybounds.arrays.dtypes import dtype_name, is_float, numpy_dtype
from pybounds.errors import UsageError
from pybounds.probes.inputs import LAYOUTS, is_size
from pybounds.probes.setup import Setup
from pybounds.probes.sizes import Between, Binding
from pybounds.probes.values import limits
from pybounds.registry import modes
from pybounds.registry.scenes import Arguments, Guard, Scene
from pybounds.running.layouts import placement

__all__ = [
    "Aligned",
    "Device",
    "Dtype",
    "Layout",
    "NoAliasing",
    "NoGradients",
    "Nondeterministic",
    "Precision",
    "Size",
    "Tiled",
    "ValueRange",
]

Sides = Iterator[tuple[bool, Scene]]


def _listed(items: Any) -> tuple[Any, ...]:
    return tuple(items) if isinstance(items, tuple | list) else (items,)


@dataclass(frozen=True, kw_only=True)
class _OnInputs(Guard):
    inputs: str | Sequence[str] = ()

    def check(self, setup: Setup) -> None:
        if unknown := set(_listed(self.inputs)) - set(setup.inputs):
            raise UsageError(
                f"{self} names {', '.join(sorted(unknown))}; the inputs are {', '.join(setup.inputs)}."
            )

    def names(self, setup: Setup, *, values: bool = False) -> Sequence[str]:
        """With `values`, the default is the floating-point inputs that the kernel reads."""
        fitting = (
            n for n, x in setup.inputs.items() if not values or (is_float(x.dtype) and x.role != "out")
        )
        return _listed(self.inputs) or tuple(fitting)

    def changed(self, setup: Setup, names: Sequence[str], **changes: Any) -> Setup:
        return replace(
            setup, inputs=setup.inputs | {name: replace(setup.inputs[name], **changes) for name in names}
        )


@dataclass(frozen=True)
class Dtype(_OnInputs):
    """The inputs have this type, or one of these."""

    allowed: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "allowed", tuple(map(dtype_name, _listed(self.allowed))))

    def holds(self, arguments: Arguments) -> bool:
        try:
            names = self.names(arguments.setup, values=True)
            return all(dtype_name(arguments.arrays[name].dtype) in self.allowed for name in names)
        except UsageError:
            return False

    def sides(self, scene: Scene) -> Sides:
        for other in [
            name for name in ("float32", "float16", "bfloat16", "int32") if name not in self.allowed
        ][:1]:
            names = self.names(scene.setup, values=True)
            yield False, replace(scene, setup=self.changed(scene.setup, names, dtype=other))


@dataclass(frozen=True)
class _OnDimension(Guard):
    dimension: str

    def check(self, setup: Setup) -> None:
        if self.dimension not in setup.bindings[0]:
            raise UsageError(f"{self} needs a dimension of that name in the inputs.")

    def nearest(self, size: int) -> int:
        """The closest size that is allowed."""
        raise NotImplementedError

    def holds(self, arguments: Arguments) -> bool:
        size = arguments.size(self.dimension)
        return size is not None and self.nearest(size) == size

    def admit(self, setup: Setup) -> Setup:
        name, ranges = self.dimension, dict(setup.ranges)

        def moved(bindings: list[Binding]) -> list[Binding]:
            found = [sizes | {name: self.nearest(sizes[name])} for sizes in bindings]
            return [sizes for at, sizes in enumerate(found) if sizes not in found[:at]]

        if name in ranges:
            legal = ranges[name].sizes
            first = list(itertools.islice((size for size in legal if self.nearest(size) == size), 2))
            if not first:
                raise UsageError(f"{self} lets through no size of {ranges[name]}.")
            last = next(size for size in reversed(legal) if self.nearest(size) == size)
            ranges[name] = Between(first[0], last, first[-1] - first[0] or 1)
        return replace(setup, bindings=moved(setup.bindings), listed=moved(setup.listed), ranges=ranges)

    def at(self, scene: Scene, *sizes: int) -> Sides:
        for size in sizes:
            if size > 0:
                yield self.nearest(size) == size, replace(scene, sizes=scene.sizes | {self.dimension: size})


@dataclass(frozen=True)
class Size(_OnDimension):
    """A named dimension lies from `least` to `most`."""

    least: int = 0
    most: int | None = None

    def __post_init__(self) -> None:
        if not is_size(self.least) or not (
            self.most is None or (is_size(self.most) and self.least <= self.most)
        ):
            raise UsageError(f"{self} needs integers, the least first.")

    def nearest(self, size: int) -> int:
        return max(self.least, size if self.most is None else min(size, self.most))

    def sides(self, scene: Scene) -> Sides:
        return self.at(
            scene, self.least, self.least - 1, *(() if self.most is None else (self.most, self.most + 1))
        )


@dataclass(frozen=True)
class Tiled(_OnDimension):
    """A named dimension is a whole number of tiles."""

    tile: int

    def __post_init__(self) -> None:
        if not is_size(self.tile) or self.tile < 1:
            raise UsageError(f"{self} needs a tile of 1 or more.")

    def nearest(self, size: int) -> int:
        return math.ceil(size / self.tile) * self.tile

    def sides(self, scene: Scene) -> Sides:
        size = scene.sizes[self.dimension]
        # One tile and three, since a kernel that is unrolled by two is right on any even count.
        return self.at(scene, size - 1, size + 1, self.tile, 3 * self.tile)


@dataclass(frozen=True)
class Layout(_OnInputs):
    """The inputs are dense, and `contiguous`, `column_major` or `channels_last`."""

    layout: str = "contiguous"

    def __post_init__(self) -> None:
        if self.layout not in LAYOUTS[1:]:
            raise UsageError(f"A layout guard is one of {', '.join(LAYOUTS[1:])}, not {self.layout!r}.")

    def holds(self, arguments: Arguments) -> bool:
        for name in self.names(arguments.setup):
            x = arguments.arrays[name]
            if is_jax(x) or 0 in x.shape:
                continue
            if self.layout == "channels_last" and len(x.shape) < 3:
                return False
            strides = x.stride() if is_torch(x) else [stride / x.itemsize for stride in x.strides]
            wanted = placement(x.shape, self.layout).strides
            if any(size > 1 and a != b for size, a, b in zip(x.shape, strides, wanted, strict=True)):
                return False
        return True

    def admit(self, setup: Setup) -> Setup:
        return self.changed(setup, self.names(setup), layout=self.layout)

    def sides(self, scene: Scene) -> Sides:
        for name in self.names(scene.setup):
            if (
                math.prod(scene.setup.inputs[name].bound_shape(scene.sizes)) > 1
                and scene.setup.framework != "jax"
            ):
                yield False, replace(scene, views={name: "sliced"})


@dataclass(frozen=True)
class Aligned(_OnInputs):
    """The inputs start at a multiple of this many bytes."""

    bytes: int

    def __post_init__(self) -> None:
        if self.bytes not in [2**power for power in range(9)]:
            raise UsageError(f"An alignment is a power of two up to 256, not {self.bytes!r}.")

    def holds(self, arguments: Arguments) -> bool:
        arrays = (arguments.arrays[name] for name in self.names(arguments.setup))
        starts = (
            x.data_ptr() if is_torch(x) else x.unsafe_buffer_pointer() if is_jax(x) else x.ctypes.data
            for x in arrays
        )
        return all(start % self.bytes == 0 for start in starts)

    def sides(self, scene: Scene) -> Sides:
        for name in self.names(scene.setup):
            if (
                numpy_dtype(scene.setup.inputs[name].dtype).itemsize < self.bytes
                and scene.setup.framework != "jax"
            ):
                yield False, replace(scene, views={name: "shifted"})


@dataclass(frozen=True)
class ValueRange(_OnInputs):
    """Every element lies from `least` to `most`, and so is not NaN. It reads the arrays."""

    least: float
    most: float

    def __post_init__(self) -> None:
        if not self.least <= self.most:
            raise UsageError(f"{self} needs the least value first.")

    def holds(self, arguments: Arguments) -> bool:
        for name in self.names(arguments.setup, values=True):
            x = native(arguments.arrays[name])
            x = x.double() if is_torch(x) else to_numpy(x).astype(np.float64)
            if not bool(((x >= self.least) & (x <= self.most)).all()):
                return False
        return True

    def admit(self, setup: Setup) -> Setup:
        for name in self.names(setup, values=True):
            low, high = setup.inputs[name].range or (self.least, self.most)
            setup = self.changed(setup, [name], range=(max(low, self.least), min(high, self.most)))
        return setup

    def sides(self, scene: Scene) -> Sides:
        for name in self.names(scene.setup, values=True):
            dtype = scene.setup.inputs[name].dtype
            for end, toward in zip(limits(dtype, (self.least, self.most)), (-1, 1), strict=True):
                beyond = end + toward
                if is_float(dtype):
                    nudged = np.nextafter(end, toward * math.inf)
                    beyond = float(round_to(nudged, get_format(dtype), "up" if toward > 0 else "down"))
                yield True, replace(scene, planted={name: end})
                if limits(dtype, None)[0] <= beyond <= limits(dtype, None)[1]:
                    yield False, replace(scene, planted={name: beyond})
            if is_float(dtype):
                yield False, replace(scene, planted={name: math.nan})


@dataclass(frozen=True)
class Device(_OnInputs):
    """The inputs are on a device of this type, such as `cpu` or `cuda`."""

    type: str

    def holds(self, arguments: Arguments) -> bool:
        arrays = (arguments.arrays[name] for name in self.names(arguments.setup))
        types = (
            x.device.type if is_torch(x) else next(iter(x.devices())).platform if is_jax(x) else "cpu"
            for x in arrays
        )
        return all(found == self.type for found in types)

    def sides(self, scene: Scene) -> Sides:
        yield False, replace(scene, elsewhere=True)


class _OnMode(Guard):
    def allowed(self) -> tuple[str, Sequence[Any], Sequence[Any]]:
        """The mode's name, the values that it may have, and all that it can have."""
        raise NotImplementedError

    def holds(self, arguments: Arguments) -> bool:
        name, allowed, _ = self.allowed()
        return modes.current(name, list(arguments.arrays.values())) in allowed

    def wanted_modes(self) -> dict[str, Any]:
        name, allowed, _ = self.allowed()
        return {name: allowed[0]}

    def sides(self, scene: Scene) -> Sides:
        name, allowed, possible = self.allowed()
        return ((value in allowed, replace(scene, modes={**scene.modes, name: value})) for value in possible)


@dataclass(frozen=True)
class Precision(_OnMode):
    """The float32 precision mode is this one, or one of these: `highest`, `high`, `medium`."""

    mode: str | Sequence[str]

    def __post_init__(self) -> None:
        if not _listed(self.mode) or not set(_listed(self.mode)) <= set(modes.PRECISIONS):
            raise UsageError(f"A precision mode is one of {', '.join(modes.PRECISIONS)}, not {self.mode!r}.")

    def allowed(self) -> tuple[str, Sequence[Any], Sequence[Any]]:
        return "precision", _listed(self.mode), modes.PRECISIONS


@dataclass(frozen=True)
class Nondeterministic(_OnMode):
    """The caller has not asked for deterministic algorithms."""

    def allowed(self) -> tuple[str, Sequence[Any], Sequence[Any]]:
        return "deterministic", [False], [False, True]


@dataclass(frozen=True)
class NoGradients(_OnMode):
    """No gradient is being recorded for the call."""

    def allowed(self) -> tuple[str, Sequence[Any], Sequence[Any]]:
        return "gradients", [False], [False, True]


@dataclass(frozen=True)
class NoAliasing(Guard):
    """No two arguments have an element in common."""

    def holds(self, arguments: Arguments) -> bool:
        arrays = [native(x) for x in arguments.arrays.values() if is_array(x)]
        return not any(shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))

    def sides(self, scene: Scene) -> Sides:
        if len(scene.setup.inputs) > 1 and scene.setup.framework != "jax":
            yield False, replace(scene, aliased=True)


def declared_by(setup: Setup) -> Iterator[Guard]:
    """The dtype, layout and range of each input, as guards."""
    for name, given in setup.inputs.items():
        yield Dtype(given.dtype, inputs=name)
        if given.layout != "any":
            yield Layout(given.layout, inputs=name)
        if given.range is not None and given.role != "out":
            yield ValueRange(*given.range, inputs=name)
