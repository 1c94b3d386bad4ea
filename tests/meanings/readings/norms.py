"""The norms, and their gradients."""

import numpy as np

from pybounds.rules.summation import Summation
from tests.meanings import values
from tests.meanings.comparing import Loose, excuse, reads
from tests.meanings.values import along

_LOOSE = {
    "spread": Loose("The errors may not all lead away from the centre.", 1.001),
    "x_peak": Loose("For `rms_norm` it is the root of the sum of squares.", 3),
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


reads("rms_norm_squares rms_norm_scale", loose=_LOOSE)(_row)
reads("layer_norm_mean layer_norm_deviations layer_norm_scale", loose=_LOOSE)(_row)
reads("rms_norm_from_inputs", loose=_LOOSE)(lambda at: _row(at) | at.both(w=1))
reads("layer_norm_from_inputs", loose=_LOOSE)(lambda at: _row(at) | at.both(w=1, b=2))
reads("product_carry", within="enclose_rms_norm")(lambda at: at.both(x=0, y=1))
reads("product_size", within="enclose_rms_norm")(lambda at: at.both(x=0, y=1))


@reads(
    "increment_range", unchecked={"off": "It adds an element's error to another rule's bound on the mean."}
)
def _(at):
    x = at.exact()
    ends = {"j": x.argmin(-1, keepdims=True), "k": x.argmax(-1, keepdims=True)}
    return ends | {"part": along(x), "count": x.shape[-1]}


excuse("welford_mean", "It only asks whether the row is too long, and gives no bound.")
excuse(
    "rms_norm_gradient layer_norm_gradient norm_sum product_carry product_size",
    "The gradients chain these, so most of their variables are other rules' bounds.",
)
