"""Arithmetic, casts, choices and functions."""

import math

import mpmath
import numpy as np

from pybounds.graph.enclosure import Enclosure
from tests.meanings import values
from tests.meanings.comparing import Loose, excuse, reads
from tests.meanings.terms import precisely

_ASSUMED = {name: precisely(getattr(mpmath, name)) for name in ("sin", "cos", "erf")}
_GELU_SCALE = precisely(lambda two: mpmath.sqrt(two / mpmath.pi))(2)
_ERRS_ANYWAY = {
    "inexact": Loose("It is not looked into where an operand errs, or is a long float64.", math.inf)
}
_TINY = {"tiny": Loose("It covers the underflow of the library's calls too, which may flush.", math.inf)}
_SCALE = {"least_scale greatest_scale": Loose("A kernel's constant may have four digits.", 1.0002)}


@reads("negate_error abs_error sin_error cos_error erf_error erfc_error")
@reads("exp_error exp2_error expm1_error log_error log1p_error sqrt_error rsqrt_error reciprocal_error")
@reads("root_range", unchecked={"least greatest": "They are the range that is asked about."})
@reads("tanh_error sigmoid_error silu_error gelu_error gelu_tanh_error", loose=_TINY | _SCALE)
@reads("softplus_error", within="enclosure", loose=_TINY)
@reads("softplus_error", unchecked={"skipped": "The checker never returns `x` in place of the result."})
def _(at):
    # The format that `u` and `min_normal` speak of is either of those that a step may round to.
    rounders = [values.rounder(r) for r in (at.machine.acc, at.machine.inner) if r]
    return at.both(x=0) | _ASSUMED | {"r": values.either(rounders), "scale": _GELU_SCALE}


@reads("sigmoid_reference_error silu_reference_error gelu_reference_error", loose=_TINY)
@reads("gelu_of_exact_argument", loose=_TINY)
def _(at):
    rounders = [values.rounder(r) for r in (at.machine.acc, at.machine.inner) if r]
    found = {"value": at.number(at.given["value"])} if "value" in at.given else {}
    return {"x": at.exact(), "r": values.either(rounders)} | _ASSUMED | found


excuse("gelu_error gelu_of_exact_argument", "It only chooses between the two.", within="_quick_gelu_is_sharp")


@reads("unhalved_range", loose={"size": Loose("It first tries the greatest modest size.", math.inf)})
def _(at):
    rounders = [values.rounder(r) for r in (at.machine.acc, at.machine.inner) if r]
    return {"y": at.size(at.callers["_unless_unhalved_overflows"]["found"]), "r": values.either(rounders)}


@reads("narrowed_range", loose={"size": Loose("It first tries the largest of each operand.", math.inf)})
def _(at):
    x, y = at.size(1), at.size(2)
    formats = [each for each in (at.step.arithmetic.intermediates, at.params["format"]) if each] or [None]
    narrow = values.either([values.rounder(at.step.rounder(each)) for each in formats])
    return {"x": x + y if at.params["combine"] == "sum" else x * y, "acc": at.acc, "narrow": narrow}


@reads("geluCubic_size", loose=_SCALE)
def _(at):
    rounders = [values.rounder(r) for r in (at.machine.acc, at.machine.inner) if r]
    return {"x": at.held(), "r": values.either(rounders), "scale": _GELU_SCALE}


@reads("add_error subtract_error multiply_error divide_error divide_exact", loose=_ERRS_ANYWAY)
@reads("maximum_error minimum_error compare_error")
def _(at):
    return at.both(x=0, y=1) | {"r": at.acc}


@reads("multiply_error", within="_factors", loose=_ERRS_ANYWAY)
def _(at):
    call = at.callers["product"]
    return at.both(x=call["x"], y=call["y"]) | {"r": at.acc}


@reads("divide_error", within="_mean")
def _(at):
    call = at.callers["_mean"]
    return at.both(x=call["x"], y=Enclosure(np.float64(call["count"]))) | {"r": at.acc}


@reads("average_error")
def _(at):
    call, inner = at.callers["_mean"], at.step.rounder(at.step.arithmetic.intermediates)
    return at.both(x=call["x"]) | {"acc": at.acc, "inner": values.rounder(inner)}


@reads("where_error")
def _(at):
    holds, (x, y) = at.exact(0) != 0, (at.both(x=1), at.both(x=2))
    # The rule's `x` is the branch that the reference takes.
    taken = {name: np.where(holds, x[name], y[name]) for name in x}
    other = {name.replace("x", "y"): np.where(holds, y[name], x[name]) for name in x}
    return taken | other | {"condition": True, "condition'": at.held(0) == at.exact(0)}


@reads("where_error", within="either")
def _(at):
    return at.both(x=0, y=1) | {"condition": True, "condition'": False}


def _target(at):
    return at.step.rounder(at.params["format"] or at.step.arithmetic.intermediates, flush=False)


@reads("cast_error", loose={"inexact": Loose("An inner value may be rounded at any scale.", math.inf)})
def _(at):
    return at.both(x=0) | {"r": values.rounder(_target(at))}


@reads("cast_error", within="_inner", loose={"inexact": Loose("Only a zero is taken as exact.", math.inf)})
def _(at):
    rounder = at.step.rounder(at.step.arithmetic.intermediates)
    return at.both(x=at.callers["_inner"]["x"]) | {"r": values.rounder(rounder)}


@reads("cast_nearest_error")
def _(at):
    both = at.both(x=0)
    return both | {"f": values.format(_target(at).format), "trials": values.each(lambda x: (x,), both["x'"])}


@reads("constant_error")
def _(at):
    return {"r": values.rounder(at.step.kernel.acc)}


@reads("quantize floor_error", unchecked={"centre": "Any point will do. It is the enclosure's value."})
def _(at):
    """The cases' codes are integers, rounded to nearest, and none is at a tie."""
    low, high = at.params.get("limits") or (-math.inf, math.inf)
    return at.both(x=0) | {"code": lambda x: min(max(round(x), low), high)}


@reads(
    "dequantize dequantize_rounded dequantize_range",
    loose={"limit": Loose("It is the most that the layout can hold.", math.inf)},
)
def _(at):
    fields = at.callers["enclose_dequantize"]["fields"]
    named = {"scale": fields.scale, "offset": fields.offset, "a": fields.group, "b": fields.code}
    rounders = [values.rounder(r) for r in (at.machine.acc, at.machine.inner) if r]
    found = {name: at.number(each) for name, each in (named | {"c": fields.minimum}).items()}
    return found | {"r": values.either(rounders)}


@reads("cast_error", within="_last_rounding")
def _(at):
    value = Enclosure(at.callers["_last_rounding"]["value"])
    return at.both(x=value) | {"r": values.rounder(at.machine.inner or at.machine.acc)}


@reads("rope")
def _rotated(at):
    """The case pairs the halves of a row."""
    x, cos, sin = (at.both(x=index) for index in range(3))
    found = {}
    for name in x:
        found[name] = x[name]
        found[name.replace("x", "p")] = np.roll(x[name], x[name].shape[-1] // 2, axis=-1)
        found[name.replace("x", "c")] = np.tile(cos[name], 2)
        found[name.replace("x", "s")] = np.tile(sin[name], 2)
    return found


@reads("rope_range")
def _(at):
    found = _rotated(at)
    return {"x": found["x'"], "c": found["c'"], "q": found["p'"], "s": found["s'"]}
