"""Activation functions. Each theorem admits the usual ways of building one from library calls."""

import math
from numbers import Real
from typing import Any

from pybounds.arithmetic.accuracy import Accuracy, accuracy, accuracy_within, promises, reference_accuracy
from pybounds.arithmetic.erf import erf
from pybounds.arithmetic.formats import Rounder
from pybounds.arrays.convert import Array
from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.registry import function
from pybounds.ops.functions.call import Call, Reference, Variables, function_primitive
from pybounds.ops.operands import elementwise

GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_SCALE_RANGE = {"least_scale": 0.7978, "greatest_scale": 0.7979}
_UNUSED = Accuracy(0.0, 0.0, 0.0)


@function
def tanh(x: Any) -> Description:
    """The hyperbolic tangent."""
    return elementwise("tanh", x)


def cancelling_tanh(x: Description) -> Description:
    """`tanh` inside a formula that cancels anyway, so it may be made from `exp` even with precise math."""
    return elementwise("tanh", x, cancels=True)


@function
def sigmoid(x: Any) -> Description:
    """`1 / (1 + exp(-x))`."""
    return elementwise("sigmoid", x)


@function
def silu(x: Any) -> Description:
    """`x * sigmoid(x)`."""
    return elementwise("silu", x)


@function
def gelu(x: Any, approximate: str = "none") -> Description:
    """`x` times the normal distribution's function, or with `approximate="tanh"` its usual approximation."""
    if approximate not in ("none", "tanh"):
        raise UsageError(f'approximate must be "none" or "tanh", not {approximate!r}.')
    return elementwise("gelu" if approximate == "none" else "gelu_tanh", x)


@function
def softplus(x: Any, beta: float = 1, threshold: float = 20) -> Description:
    """`log(1 + exp(beta * x)) / beta`. A kernel may return `x` where `beta * x` reaches `threshold`."""
    if not (isinstance(beta, Real) and math.isfinite(beta) and beta != 0):
        raise UsageError(f"beta must be a finite number other than zero, not {beta!r}.")
    if not (isinstance(threshold, Real) and math.isfinite(threshold) and float(threshold) >= 0):
        raise UsageError(f"threshold must be a finite number of zero or more, not {threshold!r}.")
    if beta == 1:
        return elementwise("softplus", x, threshold=float(threshold))
    return elementwise("softplus", describe(x) * beta, threshold=float(threshold)) / beta


def _toolkit(
    call: Call, rounders: list[Rounder], exp: Accuracy, division: Accuracy, *others: Accuracy
) -> Variables:
    """Lean's `Toolkit`. `tiny` covers the underflow of `others` too."""
    underflows = [rounder.eta for rounder in rounders] + [each.absolute for each in (exp, division, *others)]
    return {
        "u": max(rounder.u for rounder in rounders),
        "tiny": call.greatest(*underflows),
        "min_normal": max(rounder.format.min_normal if rounder.eta else 0 for rounder in rounders),
        "exp_relative": exp.relative,
        "division_relative": division.relative,
    }


def _rounders(call: Call) -> list[Rounder]:
    arithmetic = call.step.arithmetic
    return [call.step.rounder(format) for format in (arithmetic.acc, arithmetic.intermediates) if format]


def _kernel(call: Call, *, cancels: bool, exp_reach: Any = None, tanh_reach: Any = None) -> Variables:
    """The variables of the rules that are built on `sigmoid`. A reach bounds that function's argument."""
    step = call.step
    exp = accuracy_within(step, "exp", exp_reach or (lambda: call.reach), inner=True)
    variables = {
        **_toolkit(call, _rounders(call), exp, accuracy(step, "division", inner=True)),
        "cancels": int(cancels),
        "tail": lambda: call.above("exp", call.x_error - abs(call.x)),
    }
    if cancels:
        library = accuracy_within(step, "tanh", tanh_reach or (lambda: call.reach / 2), inner=True)
        variables |= {"tanh_relative": library.relative, "tanh_absolute": library.absolute}
    return variables


def _checker(call: Call) -> Variables:
    """The same for the checker's own evaluation, whose argument is exact."""
    step = call.step
    exp, division, library = (reference_accuracy(step, name) for name in ("exp", "division", "tanh"))
    return {
        **_toolkit(call, [step.reference], exp, division),
        **{"tanh_relative": library.relative, "tanh_absolute": library.absolute},
        **{"cancels": 0, "x_error": 0, "tail": 1},
    }


def _logistic(call: Call) -> tuple[Array, Array]:
    """`sigmoid(x)`, and its numerator's magnitude, which bounds it before its error is known."""
    small, negative = call.library("exp", -abs(call.x)), call.x < 0
    value = call.xp.where(negative, small.value, 1.0) / (1 + small.value)
    return value, call.xp.where(negative, call.magnitude(small), 1.0)


def _gated(call: Call, gate: Array, ceiling: Array, checker: Variables, kernel: Variables) -> Enclosure:
    """`x * gate`, which is at most `ceiling`."""
    xp = call.xp
    # At -inf the limit is zero, and the product as kernels write it is NaN.
    doubtful = endless = call.x == -math.inf
    value = xp.where(endless, 0.0, call.x * gate) if xp.any(endless) else call.x * gate
    if call.step.node.op != "silu":
        # A gelu may apply its factor of a half last.
        greatest = min(rounder.format.max_finite for rounder in _rounders(call))
        doubtful = endless | ((call.x + call.x_error > greatest / 2) & (call.x < math.inf))
    doubtful = doubtful if xp.any(doubtful) else None
    return call.enclosure(
        Reference(value, call.bound(magnitude=ceiling, **checker)), kernel, doubtful=doubtful
    )


@function_primitive("tanh")
def _tanh(call: Call) -> Enclosure:
    cancels, library = call.step.arithmetic.fast or "cancels" in call.step.params, call.accuracy("tanh")
    variables = {
        **_kernel(call, cancels=cancels, exp_reach=lambda: 2 * call.reach),
        **{"tanh_relative": library.relative, "tanh_absolute": library.absolute},
    }
    root = 0 if library.exact_zero and not cancels else None
    return call.enclosure(call.library("tanh", call.x), variables, root=root)


@function_primitive("sigmoid")
def _sigmoid(call: Call) -> Enclosure:
    value, ceiling = _logistic(call)
    reference = Reference(value, call.bound(magnitude=ceiling, **_checker(call)))
    return call.enclosure(reference, _kernel(call, cancels=call.step.arithmetic.fast))


@function_primitive("silu")
def _silu(call: Call) -> Enclosure:
    gate, ceiling = _logistic(call)
    kernel = _kernel(call, cancels=call.step.arithmetic.fast)
    return _gated(call, gate, call.up(abs(call.x) * ceiling), _checker(call), kernel)


@function_primitive("gelu")
def _gelu(call: Call) -> Enclosure:
    step = call.step
    library, own = call.accuracy("erf", inner=True), reference_accuracy(step, "erf")
    erfc = accuracy(step, "erfc", inner=True) if promises(step, "erfc") else _UNUSED
    kernel = {
        **_toolkit(call, _rounders(call), _UNUSED, accuracy(step, "division", inner=True), erfc),
        **{
            "erf_relative": library.relative,
            "erf_absolute": library.absolute,
            "erfc_relative": erfc.relative,
        },
    }
    checker = {
        **_checker(call),
        "erf_relative": own.relative,
        "erf_absolute": own.absolute,
        "erfc_relative": 0,
    }
    gate = (1 + erf(call.x * math.sqrt(0.5), call.xp)) / 2
    return _gated(call, gate, abs(call.x), checker, kernel)


@function_primitive("gelu_tanh")
def _gelu_tanh(call: Call) -> Enclosure:
    def reach() -> Array:
        # A scale of one leaves room for the cubic's roundings.
        return call.reach + GELU_CUBIC * call.reach * call.reach * call.reach

    x = call.x
    gate = (1 + call.xp.tanh(GELU_SCALE * (x + GELU_CUBIC * (x * (x * x))))) / 2
    kernel = _kernel(call, cancels=True, exp_reach=lambda: 2 * reach(), tanh_reach=reach)
    return _gated(call, gate, abs(x), {**_checker(call), **_SCALE_RANGE}, {**kernel, **_SCALE_RANGE})


@function_primitive("softplus")
def _softplus(call: Call) -> Enclosure:
    step, threshold = call.step, call.step.params["threshold"]
    small, ramp = call.library("exp", -abs(call.x)), call.x.clip(0.0)
    own = reference_accuracy(step, "log1p")
    checker = {**_checker(call), "log_relative": own.relative, "log_absolute": own.absolute}
    error = call.bound(
        magnitude=step.total(ramp, call.magnitude(small)), peak=1, threshold=0, skipped=0, **checker
    )

    cancels = step.arithmetic.fast or not promises(step, "log1p")
    names = ["log1p"] * promises(step, "log1p") + ["log"] * cancels
    logarithms = [accuracy(step, name, inner=True) for name in names]
    kernel = {
        **_toolkit(call, _rounders(call), call.accuracy("exp", inner=True), _UNUSED),
        "log_relative": max(logarithm.relative for logarithm in logarithms),
        "log_absolute": max(logarithm.absolute for logarithm in logarithms),
        "cancels": int(cancels),
        "peak": lambda: call.above("exp", (call.x + call.x_error).clip(None, 0.0)),
        "threshold": threshold,
        "skipped": step.once("skipped", lambda: float(call.above("exp", step.array(-threshold)))),
    }
    return call.enclosure(Reference(ramp + call.xp.log1p(small.value), error), kernel)
