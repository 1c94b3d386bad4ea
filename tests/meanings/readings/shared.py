"""Rules that many ops reach through one helper. Their readings look at that helper's arguments."""

import numpy as np

from pybounds.rules.summation import Summation, most
from tests.meanings import values
from tests.meanings.comparing import Loose, excuse, reads
from tests.meanings.values import places

excuse("reference_error", "It adds two bounds. Where the sum is a variable, that is compared.")
excuse("reference_call_error", "Its variables are a row of the accuracy table, and the float64 result.")
excuse(
    "dot_any_order",
    "It only asks whether the accumulator is too narrow, and gives no bound.",
    within="require_bound",
)


@reads("summation_relative summation_absolute")
def _(at):
    call = at.callers["unchecked_error"]
    terms, length = call["terms"], call["length"]
    return {
        "s": values.summation(call["self"]),
        "n": values.each(int, terms),
        "length": most(terms) + 1 if length is None else length,
    }


@reads("magnitude_upper", loose={"relative absolute": Loose("Callers count one term more.", 2)})
def _(at):
    call = next(iter(at.callers.values()))
    length = call["terms"] if "self" not in call else call["self"].totals.length
    checker = values.summation(Summation.of(at.step.checker))
    return {"s": checker, "ks": places(length), "computed": at.number(at.given["total"])}


excuse("magnitude_upper", "Its results are compared, as the variables of `fold_in_order`.", within="_run")


@reads("promised_relative promised_slope promised_absolute")
def _(at):
    call = at.callers["_converted"]
    first = {name: at.number(value) for name, value in at.given.items()}
    return first | {"f": values.format(call["rounders"][0].format), "r": values.rounder(call["rounder"])}


@reads("promised_within", within="enclose_call")
def _(at):
    row = {name: at.number(at.given[name]) for name in ("relative", "slope", "cap")}
    return row | {"x": at.held()}


excuse("promised_within", "Its limit is on an inner value, which the op's theorem does not name.")


@reads("read_error")
def _(at):
    x = at.callers["flushed"]["x"]
    return at.both(x=x) | {"where": np.isfinite(x.value)}


@reads("cast_error", within="cut_to")
def _(at):
    call = at.callers["cut_to"]
    return at.both(x=call["x"]) | {"r": values.rounder(call["rounder"])}


@reads("move_error")
def _(at):
    x = at.callers["moved"]["x"]
    return {"k": 0, "source": lambda k: k} | {
        name: values.along(each[..., None])[..., 0] for name, each in at.both(x=x).items()
    }


excuse("rms_norm layer_norm attention_online", "They are cited, or give an estimate, and never a verdict.")
excuse("gradcheck_error gradcheck_quadratic", "Their variables are the budgets of whole specs.")
