"""What a kernel takes: the shape, type, range, layout and role of each argument."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from pybounds.arrays.convert import is_array, to_numpy
from pybounds.arrays.dtypes import dtype_name, numpy_dtype
from pybounds.errors import UsageError

LAYOUTS = ("any", "contiguous", "column_major", "channels_last")
ROLES = ("in", "inout", "out", "scratch")
INDEX_KINDS = ("lengths", "offsets", "pages")

_PRODUCT = re.compile(r" *\w+( *\* *\w+)* *")


@dataclass(frozen=True, eq=False)
class Input:
    """One argument of a kernel."""

    shape: Any
    """Sizes, or names that `sizes=` and `tiles=` bind."""
    dtype: Any = None
    _: KW_ONLY
    range: tuple[float, float] | None = None
    """The least and the greatest value that the kernel accepts. It also rules out NaN."""
    layout: str = "any"
    value: Any = None
    """A number or an array that every probe passes."""
    role: str = "in"
    """`inout` is also an output. An `out` buffer is filled with NaN, and withheld from the spec.
    The kernel may overwrite a `scratch` input, which is no output."""
    lengths: Any = None
    """Integers from 1 to `most`, given as `most` or as `(least, most)`. Each is a size, a dimension's name,
    or a product such as `"P*16"`."""
    offsets: Any = None
    """Cumulative lengths from 0 to `total`, given as `total` or as `(least length, total)`."""
    pages: Any = None
    """Distinct indices into this many pages."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _checked_shape(self.shape))
        for name, choices in (("layout", LAYOUTS), ("role", ROLES)):
            if getattr(self, name) not in choices:
                raise UsageError(
                    f"An input's {name} is one of {', '.join(choices)}, not {getattr(self, name)!r}."
                )
        if self.layout == "channels_last" and len(self.shape) < 3:
            raise UsageError(f"channels_last needs at least three dimensions, not the shape {self.shape}.")
        if self.value is not None:
            if self.role == "out":
                raise UsageError("An `out` buffer is filled with NaN, so it takes no value.")
            if is_array(self.value) and self.dtype is None and self.value.ndim:
                object.__setattr__(self, "dtype", self.value.dtype)
            given = to_numpy(self.value if is_array(self.value) else np.asarray(self.value))
            object.__setattr__(self, "value", given.copy())
        if self.dtype is not None:
            object.__setattr__(self, "dtype", dtype_name(numpy_dtype(self.dtype)))
        if self.range is not None:
            ends = tuple(self.range) if isinstance(self.range, Sequence) else ()
            if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not ends[0] <= ends[1]:
                raise UsageError(f"An input's range is (least, greatest), not {self.range!r}.")
            object.__setattr__(self, "range", tuple(map(float, ends)))
        if kinds := [kind for kind in INDEX_KINDS if getattr(self, kind) is not None]:
            self._check_indices(kinds)

    def _check_indices(self, kinds: list[str]) -> None:
        kind, given = kinds[0], getattr(self, kinds[0])
        if len(kinds) > 1 or self.value is not None or self.range is not None or self.role == "out":
            raise UsageError(
                f"An input of {kind} takes no value, range or other kind, and is no `out` buffer."
            )
        object.__setattr__(self, "dtype", self.dtype or "int32")
        if "int" not in self.dtype:
            raise UsageError(f"An input of {kind} has an integer type, not {self.dtype}.")
        if kind == "offsets" and len(self.shape) != 1:
            raise UsageError(f"An input of offsets has one dimension, not the shape {self.shape}.")
        is_pair = isinstance(given, list | tuple) and len(given) == 2 and kind != "pages"
        ends = tuple(given) if is_pair else (0 if kind == "pages" else 1, given)
        if not all(is_size(end) or (isinstance(end, str) and _PRODUCT.fullmatch(end)) for end in ends):
            raise UsageError(f'{kind}= takes a size, a name or a product such as "P*16", not {given!r}.')
        ends = tuple(end if isinstance(end, str) else int(end) for end in ends)
        object.__setattr__(self, kind, ends[1] if kind == "pages" else ends)

    @property
    def index_kind(self) -> str | None:
        return next((kind for kind in INDEX_KINDS if getattr(self, kind) is not None), None)

    @property
    def is_free(self) -> bool:
        """Whether a probe may choose its values."""
        return self.value is None and self.role != "out" and not self.index_kind

    @property
    def is_output(self) -> bool:
        return self.role in ("inout", "out")

    def bound_shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(sizes[size] if isinstance(size, str) else size for size in self.shape)


def is_size(size: Any) -> bool:
    return isinstance(size, Integral) and not isinstance(size, bool) and int(size) >= 0


def _checked_shape(shape: Any) -> tuple[int | str, ...]:
    sizes = (shape,) if isinstance(shape, Integral | str) else shape
    if not isinstance(sizes, Sequence) or not all(isinstance(size, str) or is_size(size) for size in sizes):
        advice = " To pass a fixed array, use Input(array.shape, value=array)." if is_array(shape) else ""
        shown = "an array" if advice else repr(shape)
        raise UsageError(f"A shape is a tuple of sizes and names, not {shown}.{advice}")
    return tuple(size if isinstance(size, str) else int(size) for size in sizes)
