"""Everything that is declared about a kernel, checked; and the problem that it poses at given sizes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic, declare
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import dtype_name, is_float, numpy_dtype
from pybounds.arrays.target import kernel_device
from pybounds.errors import Refusal, UsageError
from pybounds.graph.description import Description, describe
from pybounds.graph.serialise import descriptions
from pybounds.judge.compare import checked_share
from pybounds.probes.indices import draw_indices
from pybounds.probes.inputs import Input, is_size
from pybounds.probes.options import Example, argument_names, dtype_names, examples_of, flag, words_of
from pybounds.probes.sizes import Between, Binding, by_name, listed, requested, split_ranges
from pybounds.running.layouts import Placement, like, placement

FRAMEWORKS = ("numpy", "torch", "jax")
SPECIALS = ("require", "report", "skip")

_BUILD = "Build it from pybounds' ops, or wrap a PyTorch reference in pybounds.from_torch."


@dataclass(frozen=True, eq=False)
class Setup:
    spec: Callable[..., Any]
    inputs: dict[str, Input]
    """By name, in the kernel's order, each with its dtype."""
    dtype: str
    out_dtype: Any
    """None, a name, or a tuple or dict of names."""
    bindings: list[Binding]
    tiles: dict[str, tuple[int, ...]]
    vectors: dict[str, tuple[int, ...]]
    framework: str
    device: str | None
    seed: int
    repeats: int
    min_certified: float
    arithmetic: Arithmetic
    listed: list[Binding] = field(default_factory=list)
    """More sizes that the caller allows, which get the core probes."""
    examples: dict[str, Example] = field(default_factory=dict)
    specials: str = "require"
    keep_going: bool = False
    skip: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    max_resolution: float | None = None
    ranges: dict[str, Between] = field(default_factory=dict)
    invariant: tuple[str, ...] = ()
    poison_unused: bool = False
    shrink: bool = True
    repeat_seconds: float | None = None
    variant: int = 0
    """Which values the inputs of lengths, offsets and pages take. 0 is for typical ones."""

    def legal(self, name: str) -> Sequence[int]:
        """The sizes that the caller allows for one dimension, in ascending order."""
        if name in self.ranges:
            return self.ranges[name].sizes
        asked = sorted({sizes[name] for sizes in [*self.bindings, *self.listed]})
        return range(1, max(asked[-1], 2 * max(self.tiles[name]) + 1) + 1) if name in self.tiles else asked

    def allows(self, sizes: Binding) -> bool:
        """Dimensions that come as a list of bindings may be tied, so they are allowed only together."""
        loose = self.tiles.keys() | self.ranges.keys()
        return all(sizes[name] in self.legal(name) for name in loose) and any(
            all(sizes[name] == each[name] for name in sizes.keys() - loose)
            for each in [*self.bindings, *self.listed]
        )

    def placement(self, name: str, shape: Sequence[int]) -> Placement:
        """An input's own layout: that of its example, or else the one that it declares."""
        if example := self.examples.get(name):
            return like(shape, example.at, example.array.shape)
        return placement(shape, self.inputs[name].layout)

    def expected(self, arrays: Mapping[str, Array]) -> tuple[Any, dict[str, Description]]:
        """The spec's result on `arrays`, and the leaves that stand for them."""
        leaves = {
            name: replace(describe(arrays[name]), name=name)
            for name, given in self.inputs.items()
            if given.role != "out"
        }
        with kernel_device(self.device if self.framework == "torch" else None):
            return call_spec(self.spec, list(leaves.values())), leaves

    def blocks(self, sizes: Binding) -> set[int]:
        """What a page or a block of the kernel might be as long as: any tile, or any dimension."""
        shapes = (given.bound_shape(sizes) for given in self.inputs.values())
        return {size for listed in (*shapes, *self.tiles.values()) for size in listed}

    def placeholders(self, sizes: Binding) -> dict[str, Array]:
        """Arrays of the right shapes and types that take no memory, but for the fixed ones."""
        arrays = {}
        for name, given in self.inputs.items():
            shape, dtype = given.bound_shape(sizes), numpy_dtype(given.dtype)
            if given.index_kind:
                arrays[name] = draw_indices(name, given, sizes, self.blocks(sizes), self.seed, self.variant)
                continue
            try:
                arrays[name] = np.broadcast_to(
                    np.asarray(0 if given.value is None else given.value).astype(dtype), shape
                )
            except ValueError:
                raise UsageError(f"The value of {name} has shape {given.value.shape}, not {shape}.") from None
        return arrays


def call_spec(spec: Callable[..., Any], leaves: Sequence[Description]) -> Any:
    try:
        result = spec(*leaves)
    except (Refusal, UsageError):
        raise
    except Exception as error:
        advice = f". {_BUILD}" if isinstance(error, TypeError | AttributeError) else ""
        raise UsageError(f"The spec raised {type(error).__name__}: {error}{advice}") from error
    found = descriptions(result)
    if not found or not all(isinstance(part, Description) for part in found):
        raise UsageError(
            f"A spec returns a description, or a tuple or dict of them, not {type(result).__name__}. {_BUILD}"
        )
    return result


def set_up(
    spec: Callable[..., Any],
    inputs: Sequence[Any] | Mapping[str, Any],
    *,
    dtype: Any = None,
    out_dtype: Any = None,
    sizes: Any = None,
    tiles: Any = None,
    vector: Any = None,
    layout: str = "any",
    framework: str = "numpy",
    device: Any = None,
    seed: int = 0,
    repeats: int = 3,
    example: Sequence[Any] | Mapping[str, Any] | None = None,
    specials: str = "require",
    keep_going: bool = False,
    skip: str | Sequence[str] = (),
    only: str | Sequence[str] = (),
    max_resolution: float | None = None,
    invariant: str | Sequence[str] = (),
    poison_unused: bool = False,
    shrink: bool = True,
    repeat_seconds: float | None = None,
    min_certified: float = 0.5,
    arithmetic: Arithmetic | None = None,
    **keywords: Any,
) -> Setup:
    """Checks the arguments of `probe`."""
    if not callable(spec):
        raise UsageError(
            "A spec is a function of the inputs, such as pybounds.matmul, not the result of one."
        )
    if not isinstance(inputs, Mapping | list | tuple) or not inputs or all(map(is_size, inputs)):
        raise UsageError(f"inputs is a list with a shape or an Input for each argument, not {inputs!r}.")
    if framework not in FRAMEWORKS:
        raise UsageError(f"framework is one of {', '.join(FRAMEWORKS)}, not {framework!r}.")
    if framework == "numpy" and device not in (None, "cpu"):
        raise UsageError(f'NumPy has no device {device!r}. Pass framework="torch".')
    if not is_size(seed) or not is_size(repeats) or repeats < 1:
        raise UsageError("seed must be an integer of 0 or more, and repeats one of 1 or more.")
    if specials not in SPECIALS:
        raise UsageError(f"specials is one of {', '.join(SPECIALS)}, not {specials!r}.")
    if max_resolution is not None and not (isinstance(max_resolution, Real) and float(max_resolution) > 0):
        raise UsageError(f"max_resolution is a positive number, not {max_resolution!r}.")
    if repeat_seconds is not None and not (
        isinstance(repeat_seconds, Real) and 0 <= float(repeat_seconds) < 1e9
    ):
        raise UsageError(f"repeat_seconds is a number of 0 or more, not {repeat_seconds!r}.")

    given = [
        x if isinstance(x, Input) else Input(x)
        for x in (inputs.values() if isinstance(inputs, Mapping) else inputs)
    ]
    own = (x.dtype for x in given if x.dtype and is_float(x.dtype))
    dtype = dtype_name(
        numpy_dtype(
            next(own, "float32") if dtype is None and all(x.dtype for x in given) else dtype or "float32"
        )
    )
    out_dtype = dtype_names(out_dtype)
    buffer_dtype = out_dtype if isinstance(out_dtype, str) else dtype
    given = [
        replace(
            x,
            dtype=x.dtype or (buffer_dtype if x.role == "out" else dtype),
            layout=layout
            if x.layout == "any" and (layout != "channels_last" or len(x.shape) > 2)
            else x.layout,
        )
        for x in given
    ]
    names = list(dict.fromkeys(size for x in given for size in x.shape if isinstance(size, str)))
    tiled, vectors = by_name("tiles", tiles, names, least=1), by_name("vector", vector, names, least=1)
    named = dict(zip(argument_names(spec, inputs, given), given, strict=True))
    if stray := [name for name in words_of("invariant", invariant) if name not in names]:
        raise UsageError(f"invariant= names {stray[0]!r}, which is no named dimension of the inputs.")
    sizes, ranges = split_ranges(sizes, names)
    if isinstance(sizes, list | tuple):
        first, *others = listed(sizes, names)
        bindings = [first]
    else:
        bindings, others = requested(names, by_name("sizes", sizes, names, least=0), vectors | tiled), []
    return Setup(
        spec=spec,
        inputs=named,
        dtype=dtype,
        out_dtype=out_dtype,
        bindings=bindings,
        tiles=tiled,
        vectors=vectors,
        framework=framework,
        device=None if device is None else str(device),
        seed=int(seed),
        repeats=int(repeats),
        min_certified=checked_share(min_certified),
        arithmetic=declare(arithmetic, keywords),
        listed=others,
        examples=examples_of(example, named, bindings[0]),
        specials=specials,
        keep_going=flag("keep_going", keep_going),
        skip=words_of("skip", skip),
        only=words_of("only", only),
        max_resolution=None if max_resolution is None else float(max_resolution),
        ranges=ranges,
        invariant=words_of("invariant", invariant),
        poison_unused=flag("poison_unused", poison_unused),
        shrink=flag("shrink", shrink),
        repeat_seconds=None if repeat_seconds is None else float(repeat_seconds),
    )
