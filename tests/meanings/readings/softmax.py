"""The softmax ops. Each case has its rows along the last axis."""

import math

import numpy as np

from pybounds.rules.summation import Summation
from tests.meanings import values
from tests.meanings.comparing import Loose, reads
from tests.meanings.values import along

_LOOSE = {"tail": Loose("It is the underflow unit, which a flush makes larger.", plus=1e-37)}


def _rows(at):
    machine, live = at.machine, np.isfinite(at.step.input(0).value)
    return {
        "ks": values.places_where(live),
        "x": along(at.exact()),
        "x'": along(at.held()),
        "acc": at.acc,
        "inner": values.rounder(machine.inner or machine.acc),
        "partials": values.rounder(machine.rounder(machine.arithmetic.partials)),
    }


def _elements(at):
    live = np.isfinite(at.step.input(0).value)
    return _rows(at) | {"i": values.indices(live.shape[-1]), "where": live}


reads("logsumexp_any_blocking", loose=_LOOSE)(_rows)
reads("row_total_range", loose=_LOOSE)(_rows)
reads("row_subtotal_range", loose={"peak count": Loose("It first tries the worst of rows.", math.inf)})(
    lambda at: _rows(at) | {"x": along(at.held())}
)
reads("log_softmax_any_blocking", loose=_LOOSE)(_elements)


@reads("softmax_any_blocking softmax_size", loose=_LOOSE)
def _(at):
    def recovery(name):
        formats = (at.params[name], at.step.arithmetic.intermediates) if name in at.params else ()
        return values.either([values.rounder(at.machine.rounder(each)) for each in (None, *formats)])

    return _elements(at) | {name: recovery(name) for name in ("logs", "saved")}


@reads("cross_entropy_any_blocking", loose=_LOOSE)
def _(at):
    target = at.step.input(1).value[:, None]
    return _rows(at) | {
        "i": values.each(int, target),
        "where": target != at.params["ignore_index"],
        "adds": values.summation(Summation.of(at.machine)),
        "smoothing": at.number(at.params["label_smoothing"]),
    }


@reads("log_total_of_length")
def _(at):
    return {"k": 0, "ks": values.places(at.step.node.inputs[0].shape[-1])[1:]}


@reads("inner_subtotal_range", loose={"peak": Loose("It covers the log-probabilities too.", math.inf)})
def _(at):
    """The terms along a row are taken to be its logits. Across rows they are the bounds of the first use."""
    count, (_, classes) = at.callers["added_up"]["count"], at.step.node.inputs[0].shape
    x = (
        along(at.held())
        if count == classes
        else values.each(lambda s: lambda k: s, at.number(at.given["peak"]))
    )
    return _rows(at) | {"ks": values.places(count), "x": x, "s": values.summation(Summation.of(at.machine))}


@reads("measured_total_error measured_mean_gap")
def _(at):
    """The checker's own gaps and weights are what the model says that it computed."""
    rows = next(iter(at.callers.values()))["self"]
    return _rows(at) | {
        "s": values.summation(Summation.of(at.step.checker)),
        "weight": along(at.number(rows.weights)),
        "gap": along(at.number(rows.gap)),
    }
