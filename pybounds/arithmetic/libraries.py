"""What each math library promises of its functions. A table is data, and every row has a source."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.errors import UsageError

FUNCTIONS = (
    *("division", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log1p"),
    *("sin", "cos", "tanh", "erf", "erfc", "attention_exp"),
)
TERMS = ("ulps", "ulps_slope", "relative", "slope", "absolute")


@dataclass(frozen=True)
class FunctionAccuracy:
    """How far one call may be from exact, before a last rounding. The terms add up: see Lean's `Promise`."""

    function: str
    source: str
    """Where the figures come from. Reports cite it."""
    ulps: float = 0
    ulps_slope: float = 0
    """More ulps for each unit of the argument's magnitude."""
    relative: float = 0
    slope: float = 0
    """More relative error for each unit of the argument's magnitude."""
    absolute: float = 0
    limit: float | None = None
    """The greatest magnitude of an argument for which the row holds."""
    flush: bool = False
    """Subnormal arguments and results may become zero, even without `ftz`."""
    format: str = "float32"
    math: str = "precise"

    def __post_init__(self) -> None:
        if self.function not in FUNCTIONS:
            raise UsageError(f"function must be one of {', '.join(FUNCTIONS)}, not {self.function!r}.")
        if not (isinstance(self.source, str) and self.source):
            raise UsageError(f"The accuracy of {self.function} needs a source.")
        for name in TERMS if self.limit is None else (*TERMS, "limit"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise UsageError(f"{name} must be a finite number of zero or more, not {value!r}.")
            object.__setattr__(self, name, float(value))
        object.__setattr__(self, "format", dtype_name(self.format))
        if not is_float(self.format):
            raise UsageError(f"format must be a floating-point format, not {self.format}.")
        if self.math not in ("precise", "fast"):
            raise UsageError(f"math must be precise or fast, not {self.math!r}.")


Table = tuple[FunctionAccuracy, ...]


def _each(functions: str, source: str, **terms: Any) -> Table:
    return tuple(FunctionAccuracy(function, source, **terms) for function in functions.split())


def _ulps(source: str, format: str, **ulps: float) -> Table:
    return tuple(FunctionAccuracy(name, source, count, format=format) for name, count in ulps.items())


def _fast(*rows: FunctionAccuracy) -> Table:
    return tuple(replace(row, math="fast", flush=True) for row in rows)


def _graphics(source: str) -> Table:
    """The figures that WGSL, Vulkan and OpenCL's relaxed math have in common."""
    return (
        *_each("exp exp2", source, ulps=3, ulps_slope=2),
        *_each("log log2", source, ulps=3, absolute=2**-21),
        *_each("sin cos", source, absolute=2**-11, limit=math.pi),
    )


_IEEE, _SVML, _MKL = "IEEE 754-2019", "SVML in NumPy", "MKL in PyTorch"
_XLA = "XLA in JAX 0.10, measured"
_MSL = "Metal Shading Language Specification"
_CUDA, _PTX, _OPENCL, _WGSL = "CUDA C++ Programming Guide", "PTX ISA", "OpenCL C", "WGSL"

# The worst of glibc, NumPy, PyTorch (SLEEF, MKL, oneDNN) and JAX. Each row names the library that sets it.
_CPU = (
    *_ulps(_IEEE, "float32", division=0),
    *_ulps(_IEEE, "float64", division=0),
    *_ulps(_MKL, "float32", sqrt=1),
    *_ulps(_MKL, "float64", sqrt=1),
    *_ulps("NumPy SIMD", "float32", exp=2.52, log=3.83),
    *_ulps("SLEEF in PyTorch", "float32", sin=3.5, cos=3.5, erfc=1.5),
    *_ulps(_SVML, "float32", log2=4, log1p=4),
    *_ulps(_SVML, "float64", exp=4, log=4, log2=4, log1p=4, sin=4, cos=4, erf=4),
    *_ulps(_XLA, "float32", expm1=6.2, tanh=4.9, rsqrt=1.75),
    *_ulps(_XLA, "float64", expm1=4.3, tanh=7, rsqrt=1.5),
    # XLA takes exp2 as the exp of a rounded product with log 2.
    *_each("exp2", f"{_SVML}; {_XLA}", ulps=4, slope=0.73 * 2**-24),
    *_each("exp2", f"{_SVML}; {_XLA}", ulps=4, slope=0.91 * 2**-53, format="float64"),
    *_each("erf", "PyTorch's vector polynomial, measured", absolute=6.1e-7),
    *_each("attention_exp", "PyTorch's cubic exp", relative=1.071e-4, slope=2**-23, flush=True),
    *_fast(
        *_each("exp", "exp2 of a rounded product; PyTorch's exp_u20", ulps=20, slope=2**-23),
        *_ulps("an estimate and one Newton step", "float32", division=4, sqrt=4, rsqrt=4),
    ),
)

# CUDA counts from the correctly rounded result, which the last rounding supplies.
_NVIDIA = (
    *_ulps(_CUDA, "float32", division=0, sqrt=0, rsqrt=2, exp=2, exp2=2, expm1=1, log=1, log2=1, log1p=1),
    *_ulps(_CUDA, "float32", sin=2, cos=2, tanh=2, erf=2, erfc=5),
    *_ulps(_CUDA, "float64", division=0, sqrt=0, rsqrt=1, exp=1, exp2=1, expm1=1, log=1, log2=1, log1p=1),
    *_ulps(_CUDA, "float64", sin=2, cos=2, tanh=1, erf=2, erfc=5),
    *_fast(
        *_ulps(_CUDA, "float32", division=2, sqrt=1, rsqrt=2, exp2=2),
        *_each("exp", _CUDA, ulps=2, ulps_slope=1.173),
        *_each("log", _CUDA, ulps=3, absolute=2**-21.41),
        *_each("log2", _CUDA, ulps=2, absolute=2**-22),
        *_each("tanh", _CUDA, relative=2**-11),
        *_each("sin cos", _PTX, absolute=2**-20.5, limit=2 * math.pi),
        *_each("sin cos", _PTX, absolute=2**-14.7, limit=100 * math.pi),
        *_each("attention_exp", "FlashAttention's cubic exp on Blackwell", relative=8.8e-5, slope=2**-23),
    ),
)

# ROCm's device library serves OpenCL and HIP alike.
_OPENCL_C = (
    *_ulps(_OPENCL, "float32", division=2.5, sqrt=3),
    *_ulps(_OPENCL, "float64", division=0, sqrt=0),
    *(
        row
        for format in ("float32", "float64")
        for row in (
            *_ulps(_OPENCL, format, rsqrt=2, exp=3, exp2=3, expm1=3, log=3, log2=3, log1p=2),
            *_ulps(_OPENCL, format, sin=4, cos=4, tanh=5, erf=16, erfc=16),
        )
    ),
    *_fast(*_graphics(f"{_OPENCL}, relaxed math"), *_ulps(_OPENCL, "float32", division=2.5, sqrt=3, rsqrt=2)),
)

# sqrt inherits from 1 / inverseSqrt, and tanh from sinh / cosh, which overflows.
_WEBGPU = (
    *_graphics(_WGSL),
    *_ulps(_WGSL, "float32", division=2.5, rsqrt=2, sqrt=4.501),
    *_each("tanh", _WGSL, ulps=4.501, absolute=1e-5, limit=88),
    *_ulps(_WGSL, "float16", division=2.5, rsqrt=2, sqrt=4.51),
    *_each("exp exp2", _WGSL, ulps=1, ulps_slope=2, format="float16"),
    *_each("log log2", _WGSL, ulps=3, absolute=2**-7, format="float16"),
    *_each("sin cos", _WGSL, absolute=2**-7, limit=math.pi, format="float16"),
    *_each("tanh", _WGSL, ulps=4.51, absolute=2**-9, limit=11, format="float16"),
)

# Metal has no erf, expm1 or log1p. Its fast sqrt is x * rsqrt(x), and its fast tanh is made of exp(2x).
_METAL = (
    *_ulps(_MSL, "float32", division=0, sqrt=0, rsqrt=0, exp=4, exp2=4, log=4, log2=4, sin=4, cos=4, tanh=5),
    *_ulps(_MSL, "float16", division=0, sqrt=0, rsqrt=0, exp=1, exp2=1, log=1, log2=1, sin=1, cos=1, tanh=1),
    *_fast(
        *_ulps(_MSL, "float32", division=2.5, rsqrt=2, sqrt=4),
        *_each("exp exp2", _MSL, ulps=3, ulps_slope=2),
        *_each("log", _MSL, ulps=3, absolute=2**-21),
        *_each("log2", _MSL, ulps=2, absolute=2**-22),
        *_each("sin cos", _MSL, absolute=2**-13, limit=math.pi),
        *_each("tanh", _MSL, ulps=6.5, absolute=2**-21, limit=44),
    ),
)

LIBRARIES: dict[str, Table] = {
    # The standard requires no other function, so those are taken from the CPU's libraries.
    "ieee": (
        *_ulps(_IEEE, "float32", sqrt=0),
        *_ulps(_IEEE, "float64", sqrt=0),
        *(row for row in _CPU if row.function not in ("sqrt", "attention_exp")),
    ),
    "cpu": _CPU,
    "cuda": _NVIDIA,
    "amd": _OPENCL_C,
    "opencl": _OPENCL_C,
    "metal": _METAL,
    "webgpu": _WEBGPU,
}

REFERENCE: Table = (
    *_ulps(_IEEE, "float64", division=0),
    *_ulps(_MKL, "float64", sqrt=1),
    *_each(
        "rsqrt exp exp2 expm1 log log2 log1p sin cos tanh erf",
        "the float64 functions of NumPy and of CUDA",
        ulps=4,
        format="float64",
    ),
    *_each("erfc", "the float64 functions of the C library and of CUDA", ulps=8, format="float64"),
)
"""The library that the checker itself calls."""
