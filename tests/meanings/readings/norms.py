"""The norms, and their gradients."""

import numpy as np

from pybounds.rules.summation import Summation
from tests.meanings import values
from tests.meanings.comparing import Loose, excuse, reads
from tests.meanings.values import along

_LOOSE = {
    "spread": Loose("The errors may not all lead away from the centre.", 1.001),
    "x_peak range": Loose("The greatest error may not be at an end of the row.", 1.001),
    "dot_moved": Loose("The errors of `x` may not all lead away from the mean.", 3),
}


def _row(at):
    held, count = at.held(), at.step.node.shape[-1]

    def centre(x, held):
        """Any will do, so take the best of those that the op tries."""
        row = [x(k) for k in range(count)]
        tried = at.number(np.sum(np.array(row, float)) / count), min(row), max(row)
        return min(tried, key=lambda centre: sum(abs(held(k) - centre) for k in range(count)))

    return {
        "ks": values.places(count),
        "i": values.indices(count),
        "x": along(at.exact()),
        "x'": along(held),
        "centre": values.each(centre, along(at.exact()), along(held)),
        "eps": at.number(at.params["eps"]),
        "sum": values.summation(Summation.of(at.machine)),
    }


def _backward(at):
    return _row(at) | {
        name: along(np.broadcast_to(x, at.step.node.shape)) for name, x in at.both(w=1, g=2).items()
    }


def _weighted(at):
    call = at.callers["weighted"]
    return at.both(x=call["x"], y=call["weight"])


reads("rms_norm_squares rms_norm_statistics_range", loose=_LOOSE)(_row)
reads("layer_norm_mean layer_norm_deviations layer_norm_statistics_range welford_range", loose=_LOOSE)(_row)
reads("rms_norm_from_inputs", loose=_LOOSE)(lambda at: _row(at) | at.both(w=1))
reads("layer_norm_from_inputs", loose=_LOOSE)(lambda at: _row(at) | at.both(w=1, b=2))
reads("rms_norm_range", loose=_LOOSE)(lambda at: _row(at) | {"weight": at.held(1)})
reads("layer_norm_range", loose=_LOOSE)(lambda at: _row(at) | {"weight": at.held(1), "bias": at.held(2)})
reads("rms_norm_gradient_from_inputs layer_norm_gradient_from_inputs", loose=_LOOSE)(_backward)
reads("rms_norm_gradient_range layer_norm_gradient_range", loose=_LOOSE)(_backward)
reads("product_carry product_size", within="weighted")(_weighted)

excuse("welford_mean", "It only asks whether the row is too long, and gives no bound.")
excuse(
    "norm_sum product_carry",
    "They measure `dot_size`, `sum_size` and `dot_moved`, which are compared.",
    within="_row_sums _measured",
)
excuse("rms_norm_gradient layer_norm_gradient", "They are cited, and give no bound of the checker's.")
