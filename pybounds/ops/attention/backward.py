"""Encloses attention's gradients. See Bounds/Attention/Backward/Whole.lean."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from pybounds.arithmetic.formats import Rounder
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.passes import stored_dtype
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.ops.attention.constants import constants
from pybounds.ops.attention.rows import Rows, on_both_machines, refined
from pybounds.ops.attention.scores import Facts
from pybounds.ops.attention.terms import group_size, measure
from pybounds.rules.specials import may_overflow, unknown
from pybounds.rules.summation import Summation, most, upper

_MEANS = {name: name for name in ("net", "correction_size", "out_size", "reach")} | {
    "magnitude": "row_magnitude"
}
"""The sum that gives each of these variables."""


def enclose_gradient(step: Step, tile: Tile) -> Enclosure:
    xp, wrt = step.xp, step.params["wrt"]
    facts, sums = measure(step, tile)
    spoilt = facts["bad_scores"] + facts["bad_grad" if wrt == "v" else "bad_values"] > 0
    if not sums:
        return unknown(step, Enclosure(step.array(0.0)), spoilt)

    gain = step.params["scale"] if wrt in ("q", "k") else 1
    kernel, checker = (_Theorem(rows, facts, sums) for rows in on_both_machines(step, facts, facts["lse"]))
    measures, reference_error = _upper_bounds(checker, facts, sums, gain)
    budget = step.total(kernel.bound(gain=gain, **measures), reference_error)
    if step.typical:
        budget = xp.minimum(budget, _typical_error(step, facts, sums, gain=gain, **measures))

    value = sums["value"] * gain
    spoilt = spoilt | ~xp.isfinite(value)
    if wrt != "v":
        spoilt = spoilt | ~_rows_fit(kernel, facts)
    found, overflow = unknown(step, Enclosure(value, budget), spoilt, 0.0), ~_sums_fit(kernel, sums, gain)
    # A directed rounding overflows to a finite number.
    return (unknown if constants(step).sums.acc.directed else may_overflow)(step, found, overflow)


class _Theorem:
    """The theorem for one gradient, with every variable but the sums over its terms."""

    def __init__(self, rows: Rows, facts: Facts, sums: Facts) -> None:
        self.rows, self.step = rows, rows.step
        step, kernel, wrt = rows.step, rows.kernel, rows.step.params["wrt"]
        self.name = "value_gradient_from_inputs" if wrt == "v" else "gradient_from_inputs"
        q, k, v = step.node.inputs[:3]
        heads = group_size(step.node) if wrt in ("k", "v") else 1
        # Each head's share of dK or dV may be stored in the inputs' format before the sum over its group.
        self.saved = self._rounders(step.params["saved"])
        self.shares = self._rounders(stored_dtype(v)) if heads > 1 else []
        factors = upper(step, sums["factor_sum"], q.shape[-2] * heads + k.shape[-2])
        self.variables: dict[str, Any] = {
            # As a number it would fold the whole formula in exact rationals, which takes a second.
            "top_size": step.array(rows.variables["top_size"]) + step.xp.zeros_like(facts["lse"][..., :1, :]),
            "width": v.shape[-1],
            "heads": heads,
            "step_eta": max(rounder.eta for rounder in [kernel.sums.acc, *self._rounders(None)]),
            "factor_sum": step.xp.where(sums["factor_sum"] > 0, factors, 0.0),
            "greatest_reach": facts["reach"],
            **{name: facts[name] for name in ("greatest_spread", "value_sum", "grad_sum")},
        }
        for name, rounders in (("saved", self.saved), ("share", self.shares)):
            self.variables[f"{name}_u"] = max((rounder.u for rounder in rounders), default=0)
            self.variables[f"{name}_eta"] = max((rounder.eta for rounder in rounders), default=0)
        for name, summation, terms in (
            ("column", kernel.sums, v.shape[-1]),
            ("row", replace(kernel.sums, unit=None), rows.facts["keys"] + v.shape[-1]),
            ("term", kernel.sums, most(sums["pairs"]) if kernel.machine.is_checker else sums["pairs"]),
            ("head", Summation(kernel.sums.acc), heads),
        ):
            relative, absolute = summation.unchecked_error(step, terms)
            self.variables |= {f"{name}_relative": relative, f"{name}_absolute": absolute}

    def bound(self, **variables: Any) -> Array:
        return self.rows.bound(self.name, **self.variables | variables)

    def _rounders(self, dtype: str | None) -> list[Rounder]:
        """To `dtype`, and to the format of inner values."""
        kernel = self.rows.kernel
        stored = [kernel.machine.rounder(dtype)] if dtype and is_float(dtype) else []
        return [*stored, kernel.inner] if kernel.inner else stored


def _upper_bounds(checker: _Theorem, facts: Facts, sums: Facts, gain: float) -> tuple[Facts, Array]:
    """At least the exact sums, and the reference's error.

    The checker computes each sum as it does a gradient, with other signs, so the theorem bounds its error.
    """
    step, xp, factor_sum = checker.step, checker.step.xp, checker.variables["factor_sum"]

    def of_weights(most: Array, factor_sum: Array = factor_sum) -> Array:
        sizes = {"weight": most, "size": most, "input_error": 0, "factor_sum": factor_sum}
        return checker.rows.bound("value_gradient_from_inputs", **checker.variables | sizes)

    def of_scores(reach: Array, weight: Array, factor_sum: Array = factor_sum, gain: float = 1) -> Array:
        both = reach + reach  # It holds `|dP|` and `|D|`.
        sizes = dict.fromkeys(_MEANS, reach) | {"spread": both, "size": both, "input_error": 0}
        return checker.bound(gain=step.array(gain) + zero, weight=weight, factor_sum=factor_sum, **sizes)

    def greatest(x: Array) -> Array:
        return xp.max(x, axis=-1, keepdims=True)

    # One bound for a whole row usually serves.
    most = greatest(factor_sum)
    own, zero = of_weights(most, most), xp.zeros_like(most)
    if step.params["wrt"] == "v":
        own = reference_error = refined(step, own, sums["weight"], of_weights)
        found = {"weight": sums["weight"] + own}
    else:
        weight = sums["weight"] + own
        heaviest = greatest(weight)
        coarse = partial(of_scores, facts["reach"] * heaviest, heaviest, most)
        own = refined(step, first := coarse(), sums["reach"], lambda reach: of_scores(reach, weight))
        found = {name: sums[given] + own for name, given in _MEANS.items()}
        found |= {"weight": weight, "spread": sums["spread"] + own}
        reference_error = coarse(gain) if own is first else of_scores(found["reach"], weight, gain=gain)
    moved = sums["input_error"] + own if "input_error" in sums else 0
    return found | {"size": sums["size"] + own + moved, "input_error": moved}, reference_error


def _fits(step: Step, size: Array, rounders: Iterable[Rounder]) -> Array:
    limit = min((rounder.format.max_finite for rounder in rounders), default=math.inf)
    return size < limit / step.proofs.formula("PyBounds.withHeadroom").bound(size=1)


def _rows_fit(theorem: _Theorem, facts: Facts) -> Array:
    """Where neither the forward pass nor `dP - D` can overflow."""
    step, kernel = theorem.step, theorem.rows.kernel
    peak = theorem.rows.peak(step.xp.maximum(facts["greatest_column"], facts["keys"]))
    return (
        (peak <= kernel.sums.max_finite)
        & _fits(step, facts["greatest_out"], theorem.saved)
        & _fits(step, facts["reach"], kernel.sums.rounders)
        & _fits(step, facts["greatest_spread"], filter(None, [kernel.inner]))
    )


def _sums_fit(theorem: _Theorem, sums: Facts, gain: float) -> Array:
    """Where neither `dS` nor a sum over the terms can overflow, before or after the gain."""
    step, kernel, gain = theorem.step, theorem.rows.kernel, max(1.0, abs(gain))
    fit = _fits(step, gain * sums.get("spread", sums["weight"]), kernel.sums.rounders)
    fit = fit & _fits(step, gain * sums["size"], filter(None, [*theorem.shares, kernel.inner]))
    return fit & _fits(step, gain * sums["largest"], kernel.probabilities) if "largest" in sums else fit


def _typical_error(step: Step, facts: Facts, sums: Facts, **variables: Any) -> Array:
    """Rescalings add up as a random walk. The terms' errors then cancel about as much as the terms do."""
    xp, size, spread = step.xp, sums["size"], sums.get("spread", sums["weight"])
    shorter = Rows(step, constants(step), facts | {"keys": xp.ceil(xp.sqrt(facts["keys"]))}, facts["lse"])
    left = (size + xp.mean(size, axis=-1, keepdims=True)) / spread + sums["pairs"] ** -0.5
    return _Theorem(shorter, facts, sums).bound(**variables) * xp.where(left < 1, left, 1.0)
