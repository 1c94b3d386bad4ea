"""Elementwise functions: the ways that kernels compute them, and the shortcuts that go wrong."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import pybounds as pb
from benchmarks.faults.harness import Config, Subject, Variant
from pybounds.arithmetic.erf import erf
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import store

Formula = Callable[[Any], Any]

FAST = {"math": "fast"}
LOG2_E, SCALE = math.log2(math.e), math.sqrt(2 / math.pi)


def way(name: str, formula: Formula, shows_in: tuple[str, ...] = (), **options: Any) -> Variant:
    """A formula in float32, correctly stored. A fault may be too small for all but the formats `shows_in`."""

    def excused(config: Config) -> str | None:
        hidden = shows_in and config.dtype not in shows_in
        return "equivalent: no argument in this format shows it" if hidden else None

    return Variant(
        name, lambda config: lambda x: config.store(formula(x.astype(np.float32))), excused, options
    )


def subject(name: str, spec: Formula, correct: list[Variant], faults: list[Variant]) -> Subject:
    return Subject(name, spec, lambda config: [(config.size,)], correct, faults, sizes=(64, 1040, 16384))


def _erf(x: Any) -> Any:
    return erf(x.astype(np.float64)).astype(np.float32)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _two_sided_sigmoid(x: Any) -> Any:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) * (1 / (1 + small))


def _silu(x: Any) -> Any:
    return x / (1 + np.exp(-x))


def _gelu(x: Any) -> Any:
    return 0.5 * x * (1 + _erf(x * math.sqrt(0.5)))


def _cubic(x: Any, coefficient: float = 0.044715) -> Any:
    return SCALE * (x + coefficient * x * x * x)


def _gelu_tanh(x: Any, tanh: Formula = np.tanh, coefficient: float = 0.044715) -> Any:
    return 0.5 * x * (1 + tanh(_cubic(x, coefficient)))


def _tanh_by_ratio(x: Any) -> Any:
    return (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)


def _tanh_by_sigmoid(x: Any) -> Any:
    return 2 * _sigmoid(2 * x) - 1


def _rounded(x: Any, dtype: str) -> Any:
    return store(x, get_format(dtype)).astype(np.float32)


def _one_newton_step(x: Any) -> Any:
    guess = _rounded(1 / np.sqrt(x), "bfloat16")
    return np.where((x > 0) & np.isfinite(x), guess * (1.5 - 0.5 * x * guess * guess), guess)


def _truncating_store(config: Config) -> Any:
    return lambda x: store(_silu(x.astype(np.float64)), get_format(config.dtype), "toward_zero")


def _unwritten_element(config: Config) -> Any:
    place = config.rng.integers(config.size)

    def kernel(x: Any) -> Any:
        out = config.store(_silu(x.astype(np.float32)))
        out[place] = 0
        return out

    return kernel


WIDE_RANGE = ("float32", "bfloat16")

SUBJECTS = [
    subject(
        "exp",
        pb.exp,
        [way("library", np.exp), way("exp2 of a product, declared", lambda x: np.exp2(x * LOG2_E), **FAST)],
        [
            way("exp2 of a product", lambda x: np.exp2(x * LOG2_E), WIDE_RANGE),
            way("argument clamped at 80", lambda x: np.exp(np.minimum(x, 80)), WIDE_RANGE),
            way("log2(e) to four digits", lambda x: np.exp2(x * 1.443), **FAST),
            way("NaN hidden", lambda x: np.exp(np.nan_to_num(x, posinf=np.inf, neginf=-np.inf))),
        ],
    ),
    subject("expm1", pb.expm1, [way("library", np.expm1)], [way("exp(x) - 1", lambda x: np.exp(x) - 1)]),
    subject("log1p", pb.log1p, [way("library", np.log1p)], [way("log(1 + x)", lambda x: np.log(1 + x))]),
    subject(
        "log",
        pb.log,
        [way("library", np.log)],
        [way("an epsilon added", lambda x: np.log(x + 1e-10)), way("of |x|", lambda x: np.log(abs(x)))],
    ),
    subject(
        "rsqrt",
        pb.rsqrt,
        [way("1 / sqrt", lambda x: 1 / np.sqrt(x))],
        [
            way("one Newton step from 8 bits", _one_newton_step, ("float32", "float16")),
            way("root rounded to bfloat16", lambda x: 1 / _rounded(np.sqrt(x), "bfloat16")),
        ],
    ),
    subject(
        "sin",
        pb.sin,
        [way("library", np.sin)],
        [way("angle reduced by a float32 2π", lambda x: np.sin(np.fmod(x, 2 * math.pi)))],
    ),
    subject(
        "tanh",
        pb.tanh,
        [way("library", np.tanh), way("by sigmoid, declared", _tanh_by_sigmoid, **FAST)],
        [
            way("by sigmoid", _tanh_by_sigmoid),
            way("a ratio that overflows", _tanh_by_ratio, **FAST),
            way("saturated at 3", lambda x: np.where(abs(x) > 3, np.sign(x), np.tanh(x))),
        ],
    ),
    subject(
        "sigmoid",
        pb.sigmoid,
        [
            way("1 / (1 + exp(-x))", _sigmoid),
            way("two-sided, by a reciprocal", _two_sided_sigmoid),
            way("by tanh, declared", lambda x: 0.5 + 0.5 * np.tanh(x / 2), **FAST),
        ],
        [
            way("exp(x) / (1 + exp(x)), which overflows", lambda x: np.exp(x) / (1 + np.exp(x))),
            way("argument clamped at ±15", lambda x: _sigmoid(x.clip(-15, 15))),
            way("exp rounded to bfloat16", lambda x: 1 / (1 + _rounded(np.exp(-x), "bfloat16"))),
        ],
    ),
    subject(
        "silu",
        pb.silu,
        [way("x / (1 + exp(-x))", _silu), way("x * sigmoid(x)", lambda x: x * _two_sided_sigmoid(x))],
        [
            way("gate rounded to bfloat16", lambda x: x * _rounded(_sigmoid(x), "bfloat16")),
            way("scale off by 2^-9", lambda x: _silu(x) * (1 + 2**-9)),
            Variant(
                "truncating store",
                _truncating_store,
                lambda config: "admitted: within the library's error" if config.dtype == "float32" else None,
            ),
            Variant("an element unwritten", _unwritten_element),
        ],
    ),
    subject(
        "gelu",
        pb.gelu,
        [way("erf", _gelu), way("halved last", lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2)],
        [
            way("the tanh form", _gelu_tanh),
            way("x * sigmoid(1.702 x)", lambda x: x * _sigmoid(1.702 * x)),
            way("sqrt(1/2) to three digits", lambda x: 0.5 * x * (1 + _erf(x * 0.707))),
        ],
    ),
    subject(
        "gelu (tanh)",
        lambda x: pb.gelu(x, approximate="tanh"),
        [
            way("tanh", _gelu_tanh),
            way("tanh by sigmoid", lambda x: _gelu_tanh(x, _tanh_by_sigmoid)),
            way("x * sigmoid, by exp2", lambda x: x / (1 + np.exp2(_cubic(x) * (-2 * LOG2_E)))),
        ],
        [
            way("the erf form", _gelu),
            way("0.0447 for 0.044715", lambda x: _gelu_tanh(x, coefficient=0.0447)),
            way("a tanh that overflows", lambda x: _gelu_tanh(x, _tanh_by_ratio)),
        ],
    ),
    subject(
        "softplus",
        pb.softplus,
        [
            way("with a threshold", lambda x: np.where(x > 20, x, np.log1p(np.exp(x)))),
            way("stable", lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))),
            way("log(1 + exp), declared", lambda x: np.where(x > 20, x, np.log(1 + np.exp(x))), **FAST),
        ],
        [
            way("no threshold", lambda x: np.log1p(np.exp(x))),
            way("log(1 + exp)", lambda x: np.where(x > 20, x, np.log(1 + np.exp(x)))),
            way("a threshold of 3", lambda x: np.where(x > 3, x, np.log1p(np.exp(x)))),
        ],
    ),
]
