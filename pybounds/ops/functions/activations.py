"""Activation functions. Each theorem admits the usual ways of building one from library calls."""

import math
from numbers import Real
from typing import Any

from pybounds.arithmetic.accuracy import Accuracy, accuracy, accuracy_within, promises
from pybounds.arithmetic.erf import erf
from pybounds.arithmetic.formats import Rounder
from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import Outward
from pybounds.arrays.convert import Array
from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.registry import function
from pybounds.ops.functions.call import Call, Reference, Variables

GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_SCALE_RANGE = {"least_scale": 0.7978, "greatest_scale": 0.7979}
_UNUSED = Accuracy(0.0, 0.0, 0.0)


@function
def tanh(x: Any) -> Description:
    """The hyperbolic tangent."""
    return node("tanh", [x])


def cancelling_tanh(x: Description) -> Description:
    """`tanh` inside a formula that cancels anyway, so it may be made from `exp` even with precise math."""
    return node("tanh", [x], cancels=True)


@function
def sigmoid(x: Any) -> Description:
    """`1 / (1 + exp(-x))`."""
    return node("sigmoid", [x])


@function
def silu(x: Any) -> Description:
    """`x * sigmoid(x)`."""
    return node("silu", [x])


@function
def gelu(x: Any, approximate: str = "none") -> Description:
    """`x` times the normal distribution's function, or with `approximate="tanh"` its usual approximation."""
    if approximate not in ("none", "tanh"):
        raise UsageError(f'approximate must be "none" or "tanh", not {approximate!r}.')
    return node("gelu" if approximate == "none" else "gelu_tanh", [x])


@function
def softplus(x: Any, beta: float = 1, threshold: float = 20) -> Description:
    """`log(1 + exp(beta * x)) / beta`. A kernel may return `x` where `beta * x` reaches `threshold`."""
    if not (isinstance(beta, Real) and math.isfinite(beta) and beta != 0):
        raise UsageError(f"beta must be a finite number other than zero, not {beta!r}.")
    if not (isinstance(threshold, Real) and math.isfinite(threshold) and float(threshold) >= 0):
        raise UsageError(f"threshold must be a finite number of zero or more, not {threshold!r}.")
    if beta == 1:
        return node("softplus", [x], threshold=float(threshold))
    return node("softplus", [describe(x) * beta], threshold=float(threshold)) / beta


def _toolkit(call: Call, machine: Machine, exp: Accuracy, division: Accuracy, *others: Accuracy) -> Variables:
    """Lean's `Toolkit`. `tiny` covers the underflow of `others` too."""
    rounders = _rounders(machine)
    underflows = [rounder.eta for rounder in rounders] + [each.absolute for each in (exp, division, *others)]
    return {
        "u": max(rounder.u for rounder in rounders),
        "tiny": call.greatest(*underflows),
        "min_normal": max(rounder.format.min_normal if rounder.eta else 0 for rounder in rounders),
        "exp_relative": exp.relative,
        "division_relative": division.relative,
    }


def _rounders(machine: Machine) -> list[Rounder]:
    return [rounder for rounder in (machine.acc, machine.inner) if rounder]


def _sigmoid_variables(
    call: Call, machine: Machine, *, cancels: bool = False, exp_limit: Any = None, tanh_limit: Any = None
) -> dict[str, Any]:
    """The variables of the rules that are built on `sigmoid`. A limit bounds that function's argument."""
    exp = accuracy_within(machine, "exp", exp_limit or (lambda: call.argument_size), inner=True)
    variables = {
        **_toolkit(call, machine, exp, accuracy(machine, "division", inner=True)),
        "cancels": int(cancels),
        "x_error": machine.carried(call.x_error),
        "tail": 1 if machine.is_checker else lambda: call.above("exp", call.x_error - abs(call.x)),
    }
    if cancels or machine.is_checker:
        library = accuracy_within(machine, "tanh", tanh_limit or (lambda: call.argument_size / 2), inner=True)
        variables |= {"tanh_relative": library.relative, "tanh_absolute": library.absolute}
    return variables


def _logistic(call: Call) -> tuple[Array, Array]:
    """`sigmoid(x)`, and its numerator's magnitude, which bounds it before its error is known."""
    small, negative = call.library("exp", -abs(call.x)), call.x < 0
    value = call.xp.where(negative, small.value, 1.0) / (1 + small.value)
    return value, call.xp.where(negative, call.magnitude(small), 1.0)


def _gated(
    call: Call, gate: Array, ceiling: Array, checker: Variables, kernel: Variables, *, halves: bool = True
) -> Enclosure:
    """`x * gate`, which is at most `ceiling`."""
    xp = call.xp
    # At -inf the limit is zero, and the product as kernels write it is NaN.
    doubtful = endless = call.x == -math.inf
    value = xp.where(endless, 0.0, call.x * gate) if xp.any(endless) else call.x * gate
    if halves:
        # A gelu may apply its factor of a half last.
        greatest = min(rounder.format.max_finite for rounder in _rounders(call.step.kernel))
        doubtful = endless | ((call.x + call.x_error > greatest / 2) & (call.x < math.inf))
    return call.enclosure(
        Reference(value, call.bound(magnitude=ceiling, **checker)), kernel, doubtful=doubtful
    )


def enclose_tanh(call: Call) -> Enclosure:
    cancels, library = call.step.arithmetic.fast or "cancels" in call.step.params, call.accuracy("tanh")
    variables = {
        **_sigmoid_variables(
            call, call.step.kernel, cancels=cancels, exp_limit=lambda: 2 * call.argument_size
        ),
        **{"tanh_relative": library.relative, "tanh_absolute": library.absolute},
    }
    root = 0 if library.exact_zero and not cancels else None
    return call.enclosure(call.library("tanh", call.x), variables, root=root)


def enclose_sigmoid(call: Call) -> Enclosure:
    value, ceiling = _logistic(call)
    reference = Reference(value, call.bound(magnitude=ceiling, **_sigmoid_variables(call, call.step.checker)))
    return call.enclosure(
        reference, _sigmoid_variables(call, call.step.kernel, cancels=call.step.arithmetic.fast)
    )


def enclose_silu(call: Call) -> Enclosure:
    gate, ceiling = _logistic(call)
    kernel = _sigmoid_variables(call, call.step.kernel, cancels=call.step.arithmetic.fast)
    return _gated(
        call,
        gate,
        Outward.around(abs(call.x) * ceiling).upper,
        _sigmoid_variables(call, call.step.checker),
        kernel,
        halves=False,
    )


def enclose_gelu(call: Call) -> Enclosure:
    def variables(machine: Machine, library: Accuracy, erfc: Accuracy) -> Variables:
        return {
            **_toolkit(call, machine, _UNUSED, accuracy(machine, "division", inner=True), erfc),
            "x_error": machine.carried(call.x_error),
            "erf_relative": library.relative,
            "erf_absolute": library.absolute,
            "erfc_relative": erfc.relative,
        }

    kernel, checker = call.step.kernel, call.step.checker
    erfc = accuracy(kernel, "erfc", inner=True) if promises(kernel, "erfc") else _UNUSED
    declared = variables(kernel, call.accuracy("erf", inner=True), erfc)
    gate = (1 + erf(call.x * math.sqrt(0.5), call.xp)) / 2
    return _gated(call, gate, abs(call.x), variables(checker, accuracy(checker, "erf"), _UNUSED), declared)


def enclose_gelu_tanh(call: Call) -> Enclosure:
    def cubic() -> Array:
        rounders = _rounders(call.step.kernel)
        return call.step.rule("PyBounds.geluCubic_size").bound(
            u=max(rounder.u for rounder in rounders),
            eta=max(rounder.eta for rounder in rounders),
            size=call.argument_size,
            greatest_scale=_SCALE_RANGE["greatest_scale"],
        )

    x = call.x
    gate = (1 + call.xp.tanh(GELU_SCALE * (x + GELU_CUBIC * (x * (x * x))))) / 2
    kernel = _sigmoid_variables(
        call, call.step.kernel, cancels=True, exp_limit=lambda: 2 * cubic(), tanh_limit=cubic
    )
    return _gated(
        call,
        gate,
        abs(x),
        {**_sigmoid_variables(call, call.step.checker), **_SCALE_RANGE},
        {**kernel, **_SCALE_RANGE},
    )


def enclose_softplus(call: Call) -> Enclosure:
    step, threshold = call.step, call.step.params["threshold"]
    small, ramp = call.library("exp", -abs(call.x)), call.x.clip(0.0)
    own = accuracy(step.checker, "log1p")
    checker = {
        **_sigmoid_variables(call, call.step.checker),
        "log_relative": own.relative,
        "log_absolute": own.absolute,
    }
    error = call.bound(
        magnitude=step.total(ramp, call.magnitude(small)), peak=1, threshold=0, skipped=0, **checker
    )

    cancels = step.arithmetic.fast or not promises(step.kernel, "log1p")
    names = ["log1p"] * promises(step.kernel, "log1p") + ["log"] * cancels
    logarithms = [accuracy(step.kernel, name, inner=True) for name in names]
    kernel = {
        **_toolkit(call, step.kernel, call.accuracy("exp", inner=True), _UNUSED),
        "log_relative": max(logarithm.relative for logarithm in logarithms),
        "log_absolute": max(logarithm.absolute for logarithm in logarithms),
        "cancels": int(cancels),
        "peak": lambda: call.above("exp", (call.x + call.x_error).clip(None, 0.0)),
        "threshold": threshold,
        "skipped": step.once("skipped", lambda: float(call.above("exp", step.array(-threshold)))),
    }
    return call.enclosure(Reference(ramp + call.xp.log1p(small.value), error), kernel)
