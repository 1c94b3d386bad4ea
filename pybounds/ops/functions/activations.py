"""Activation functions. Each theorem admits the usual ways of building one from library calls."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

from pybounds.arithmetic.accuracy import Accuracy, accuracy, accuracy_within, promises
from pybounds.arithmetic.erf import erf
from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import upper_sum
from pybounds.arrays.convert import Array
from pybounds.arrays.reads import usually_within
from pybounds.errors import UsageError
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure, is_plain_zero
from pybounds.graph.registry import function
from pybounds.ops.functions.call import Call, Reference, Variables
from pybounds.proofs.scalars import round_up
from pybounds.rules.specials import anywhere, within_range

GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_SCALE_RANGE = {"least_scale": 0.7978, "greatest_scale": 0.7979}
_UNUSED = Accuracy(0.0, 0.0, 0.0)
_QUICK_GELU, _LARGE, _LOOSER = "PyBounds.gelu_of_exact_argument", 2**18, 1.1
"""This rule takes half the time. It serves past so many elements, if it is at most so much looser."""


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
    u, eta, min_normal = machine.constant(_coarsest_units)
    return {
        "u": u,
        "tiny": call.greatest(eta, *(each.absolute for each in (exp, division, *others))),
        "min_normal": min_normal,
        "exp_relative": exp.relative,
        "division_relative": division.relative,
    }


def _coarsest_units(machine: Machine) -> tuple[float, float, float]:
    """`u`, `eta` and the least normal number, of `acc` or of `intermediates`."""
    rounders = [rounder for rounder in (machine.acc, machine.inner) if rounder]
    return (
        round_up(max(rounder.u for rounder in rounders)),
        round_up(max(rounder.eta for rounder in rounders)),
        max(rounder.format.min_normal if rounder.eta else 0 for rounder in rounders),
    )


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


def _logistic(call: Call) -> Array:
    denominator = call.xp.exp(-call.x)
    denominator += 1
    return 1 / denominator


def _replayed(call: Call, theorem: str, value: Array) -> Reference:
    """The checker's own `value`, with its error by a rule for an exact argument."""
    step, rule = call.step, call.step.rule(theorem)

    def variables() -> Variables:
        exp, division = (accuracy(step.checker, name) for name in ("exp", "division"))
        found = _toolkit(call, step.checker, exp, division)
        if "erf_relative" in rule.types:
            own = accuracy(step.checker, "erf")
            return {**found, "erf_relative": own.relative, "erf_absolute": own.absolute}
        return found

    known = step.once(theorem, variables)
    return Reference(value, rule.bound(**rule.taken({**known, "x": call.x, "value": value})))


def _gated(
    call: Call,
    gate: Array,
    reference: Callable[[Array], Reference],
    kernel: Variables,
    *,
    halves: bool = True,
) -> Enclosure:
    """`x * gate`. A kernel that `halves` may apply a factor of a half last."""
    x, value, doubtful = call.x, call.x * gate, None
    if not call.modest:
        # At -inf the limit is zero, and the product as kernels write it is NaN.
        doubtful = x == -math.inf
        value = call.xp.where(doubtful, 0.0, value)
    found = call.enclosure(reference(value), kernel, doubtful=doubtful)
    return _unless_unhalved_overflows(call, found) if halves else found


def _unless_unhalved_overflows(call: Call, found: Enclosure) -> Enclosure:
    step, limit, (u, eta, _) = call.step, call.greatest_finite, call.step.kernel.constant(_coarsest_units)
    held = partial(step.rule("PyBounds.unhalved_range").bound, u=u, eta=eta)
    # A gate is at most one, so a modest argument leaves the result modest too.
    slack = call.modest_size / 4
    modest = call.modest and usually_within(found.budget, -math.inf, slack)
    if modest and step.once("unhalved", lambda: held(size=upper_sum(call.modest_size, slack)) <= limit):
        return found
    return within_range(step, found, held(size=found.magnitude.upper), limit)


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
    reference = _replayed(call, "PyBounds.sigmoid_reference_error", _logistic(call))
    return call.enclosure(
        reference, _sigmoid_variables(call, call.step.kernel, cancels=call.step.arithmetic.fast)
    )


def enclose_silu(call: Call) -> Enclosure:
    kernel = _sigmoid_variables(call, call.step.kernel, cancels=call.step.arithmetic.fast)
    reference = partial(_replayed, call, "PyBounds.silu_reference_error")
    return _gated(call, _logistic(call), reference, kernel, halves=False)


def enclose_gelu(call: Call) -> Enclosure:
    kernel, library = call.step.kernel, call.accuracy("erf", inner=True)
    erfc = accuracy(kernel, "erfc", inner=True) if promises(kernel, "erfc") else _UNUSED
    variables = {
        **_toolkit(call, kernel, _UNUSED, accuracy(kernel, "division", inner=True), erfc),
        "erf_relative": library.relative,
        "erf_absolute": library.absolute,
        "erfc_relative": erfc.relative,
    }
    gate = erf(call.x * math.sqrt(0.5), call.xp)
    gate += 1
    gate *= 0.5
    large = call.step.may_be_rough and is_plain_zero(call.x_error) and call.step.node.size > _LARGE
    if large and call.step.once("quick", lambda: _quick_gelu_is_sharp(call, variables)):
        call.theorem, call.step.usage.looseness = _QUICK_GELU, _LOOSER
    return _gated(call, gate, partial(_replayed, call, "PyBounds.gelu_reference_error"), variables)


def _quick_gelu_is_sharp(call: Call, variables: Variables) -> bool:
    """The two rules differ most far out in the tail."""
    rules = map(call.step.proofs.rule, (_QUICK_GELU, "PyBounds.gelu_error"))
    tail = {**variables, "x": -64, "x_error": 0, "magnitude": 0}
    quick, sharp = (rule.bound(**rule.taken(tail)) for rule in rules)
    return not anywhere(call.step, quick > _LOOSER * sharp)


def enclose_gelu_tanh(call: Call) -> Enclosure:
    def cubic() -> Array:
        u, eta, _ = call.step.kernel.constant(_coarsest_units)
        return call.step.rule("PyBounds.geluCubic_size").bound(
            u=u,
            eta=eta,
            size=call.argument_size,
            greatest_scale=_SCALE_RANGE["greatest_scale"],
        )

    x = call.x
    gate = (1 + call.xp.tanh(GELU_SCALE * (x + GELU_CUBIC * (x * (x * x))))) / 2
    kernel = _sigmoid_variables(
        call, call.step.kernel, cancels=True, exp_limit=lambda: 2 * cubic(), tanh_limit=cubic
    )
    error = call.bound(magnitude=abs(x), **_sigmoid_variables(call, call.step.checker), **_SCALE_RANGE)
    return _gated(call, gate, lambda value: Reference(value, error), kernel | _SCALE_RANGE)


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
