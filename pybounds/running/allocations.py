"""Poisons and guards the memory that a kernel allocates for itself."""

import ctypes
import itertools
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from pybounds.arrays.convert import is_torch, to_numpy, to_torch
from pybounds.arrays.dtypes import numpy_dtype
from pybounds.errors import UsageError
from pybounds.running.bands import Bands, bits, filler, pattern, trespass
from pybounds.running.buffers import aligned
from pybounds.running.layouts import Placement

_FACTORIES = {
    "numpy": ("empty", "empty_like", "zeros", "zeros_like"),
    "torch": ("empty", "empty_like", "empty_strided", "zeros", "zeros_like"),
}
_METHODS = ("new_empty", "new_empty_strided", "new_zeros")

# Compilers look a factory up by its identity, so they must find the real one.
_LIBRARIES = frozenset(["numpy", "torch", "triton", "jax", "numba", "scipy", "cupy", "functorch", "pybounds"])

# A guarded allocation is kept until the call ends, so there is a limit to them.
_MOST_GUARDED, _MOST_BYTES = 32, 2**28

_active: list["Allocations"] = []


@dataclass(frozen=True)
class _Allocation:
    name: str
    made: Any
    shape: tuple[int, ...]
    before: Any
    after: Any
    bands: Bands


class Allocations:
    """Those of one call, during which `empty` and its kin give the kernel's own code poisoned memory."""

    def __init__(self, framework: str, fill: str = "nan", bands: str = "nan") -> None:
        self._framework, self._fill, self._bands = framework, fill, bands
        self._guarded: list[_Allocation] = []
        self._bytes = 0
        self.uninitialised: list[str] = []
        """The calls that asked for uninitialised memory."""

    @contextmanager
    def intercepted(self) -> Iterator[None]:
        with ExitStack() as stack:
            if not _active:
                module: Any = sys.modules[self._framework]
                stack.callback(setattr, module, "__class__", type(module))
                module.__class__ = _with_factories(module.__class__, self._framework)
                for name in _METHODS if self._framework == "torch" else ():
                    if name not in vars(module.Tensor):
                        stack.callback(delattr, module.Tensor, name)
                        setattr(module.Tensor, name, _Method(name, getattr(module.Tensor, name)))
            _active.append(self)
            stack.callback(_active.remove, self)
            yield

    def adopt(self, made: Any, name: str) -> Any:
        """What a factory made, or the same between guard bands."""
        if (dtype := _plain_dtype(made)) is None:
            return made
        shape, at = tuple(made.shape), Placement.of(made)
        extent, empty = at.extent(shape), "empty" in name.partition(" ")[0]
        if not extent or at.is_far(shape) or at.overlaps(shape):
            return made
        self.uninitialised += [name] * (empty and name not in self.uninitialised)
        fill = filler(self._fill if empty else "zero", dtype)
        size = extent * dtype.itemsize
        if len(self._guarded) == _MOST_GUARDED or (self._guarded and self._bytes + size > _MOST_BYTES):
            if empty:
                made[...] = fill.item() if is_torch(made) else fill
            return made
        self._bytes += size
        bands = Bands(self._bands, self._bands, salt=15 + len(self._guarded) % 16)
        start, after = bands.lengths(shape, at.strides, dtype.itemsize)
        stop, block = start + extent, pattern(self._bands, dtype, bands.salt).view(dtype)
        if is_torch(made):
            flat, block = made.new_empty(stop + after), to_torch(block, made.device)
            flat[start:stop] = fill.item()
            made.set_(flat.untyped_storage(), start, shape, at.strides)
        else:
            flat = aligned(stop + after, dtype)
            flat[start:stop] = fill
            made = Placement(at.strides, start).view(flat, shape)
        for band in (flat[:start], flat[stop:]):
            band.reshape(-1, len(block))[...] = block
        self._guarded.append(_Allocation(name, made, shape, flat[:start], flat[stop:], bands))
        return made

    def trespass(self) -> str | None:
        """The allocation that the kernel wrote outside of, and where."""
        for each in self._guarded:
            # `resize_`, which `out=` may call, grows a tensor into its band by right.
            if tuple(each.made.shape) == each.shape:
                before, after = to_numpy(each.before), to_numpy(each.after)
                if where := trespass(bits(before), bits(after), each.bands, before.dtype):
                    return f"its own {each.name}: {where}"
        return None


def _plain_dtype(made: Any) -> np.dtype[Any] | None:
    """None for what is best left alone: subclasses, tracers, pinned memory and unknown types."""
    if type(made) is not np.ndarray:
        torch = sys.modules.get("torch")
        if not torch or type(made) is not torch.Tensor or made.layout != torch.strided or made.is_meta:
            return None
        if made.requires_grad or torch._C._functorch.is_functorch_wrapped_tensor(made) or made.is_pinned():
            return None
    try:
        dtype = numpy_dtype(made.dtype)
    except UsageError:
        return None
    return dtype if is_torch(made) or dtype == made.dtype else None


def _asked_by_kernel() -> bool:
    """Whether the code that is looking a factory up belongs to no framework, and is not being compiled."""
    frame = sys._getframe(2)
    if frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        return False
    # `_fn` is the wrapper of `torch.compiler.disable`, which compiles nothing.
    frames = (each for each, _ in traceback.walk_stack(frame) if each.f_code.co_name != "_fn")
    callers = (each.f_globals.get("__name__", "") for each in frames)
    inside = itertools.takewhile(lambda module: not module.startswith("pybounds.running."), callers)
    return not any(module.startswith("torch._dynamo") for module in inside)


def _intercepting(name: str, factory: Callable[..., Any]) -> Callable[..., Any]:
    def allocate(*args: Any, **keywords: Any) -> Any:
        made = factory(*args, **keywords)
        if not _active or keywords.get("out") is not None:
            return made
        caller = sys._getframe(1)
        return _active[-1].adopt(
            made, f"{name} ({os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno})"
        )

    return allocate


@cache
def _with_factories(kind: type, framework: str) -> type:
    """A module type whose factories depend on who asks. The module's own names are never rebound."""

    def factory(name: str) -> property:
        def get(module: Any) -> Any:
            real = vars(module)[name]
            return _intercepting(f"{framework}.{name}", real) if _asked_by_kernel() else real

        return property(get, lambda module, value: vars(module).update({name: value}))

    return type(kind.__name__, (kind,), {name: factory(name) for name in _FACTORIES[framework]})


@dataclass(frozen=True)
class _Method:
    name: str
    real: Any

    def __get__(self, tensor: Any, owner: Any = None) -> Any:
        bound = self.real.__get__(tensor, owner)
        return _intercepting(self.name, bound) if tensor is not None and _asked_by_kernel() else bound


@contextmanager
def native_memory(framework: str, fill: str) -> Iterator[None]:
    """Reaches what `Allocations` cannot: ATen's `at::empty` on any device, and glibc's `malloc`.

    `fill` is `nan` or `zero`.
    """
    with ExitStack() as stack:
        if framework == "torch" and fill == "nan":
            torch = sys.modules["torch"]
            # torch fills new memory with NaN only in its deterministic mode.
            was = torch.are_deterministic_algorithms_enabled()
            warned = torch.is_deterministic_algorithms_warn_only_enabled()
            stack.callback(torch._C._set_deterministic_algorithms, was, warn_only=warned)
            torch._C._set_deterministic_algorithms(True, warn_only=warned or not was)
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", ".*[Dd]eterministic")
        if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
            m_perturb = -6  # New blocks get the complement of the value's low byte, and 0xFF… is a NaN.
            stack.callback(mallopt, m_perturb, int(os.environ.get("MALLOC_PERTURB_") or 0))
            mallopt(m_perturb, 0x100 if fill == "nan" else 0xFF)
        yield
