"""The variables that describe a kernel and some rows, which all the theorems from the inputs share."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from pybounds.arithmetic.accuracy import reference_error
from pybounds.arithmetic.limits import LAG_BINADES
from pybounds.arithmetic.outward import upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.graph.step import Step
from pybounds.ops.attention.constants import Constants, constants
from pybounds.ops.attention.scores import Facts, K, Q
from pybounds.rules.summation import upper

_ACCURACY = ("relative", "slope", "absolute")
_REFINEMENTS, _NEGLIGIBLE = 3, 1 / 16
_COUNTS = ("keys", "terms")
SIZES = (*_COUNTS, "magnitude", "operand_sum", "input_error", "mask_size", "mask_slope", "mask_error")
_MANY_ROWS, _ORDINARY = 1024, 2**12
_SLIGHT = {"top_size": 32, "keys": 1024}
"""Below these, a size is shared however much it varies."""


def above(x: float, bits: int) -> float:
    """The least number of so many significant bits that is at least `x`."""
    fraction, exponent = math.frexp(x)
    return math.ldexp(math.ceil(fraction * 2**bits), exponent - bits) if x < 2.0**1023 else x


def _shared(step: Step, kernel: Constants, sizes: Facts) -> Facts:
    """One round number for all the rows, in place of each size that loses little by it.

    Every rule takes upper bounds. Numbers are folded into a formula once, while arrays cost a pass a term.
    """
    if kernel.machine.is_checker and step.arithmetic.acc.name != "float64":
        most = {name: float(size.max()) for name, size in sizes.items()}
        scores = most.get("magnitude", 0) * abs(step.params["scale"])
        if scores < _ORDINARY and most["top_size"] < _ORDINARY:
            return {
                name: 16 ** max(1, math.ceil(math.log(min(x, 1e300) + 2, 16))) for name, x in most.items()
            }
    shared = dict(sizes)
    if math.prod(sizes["top_size"].shape) >= _MANY_ROWS:
        for name, size in sizes.items():
            if (greatest := float(size.max())) <= max(2 * float(size.min()), _SLIGHT.get(name, 0)):
                shared[name] = int(greatest) if name in _COUNTS else above(greatest, 3)
    return shared


class Rows:
    """How `kernel` computes rows with these `facts`, whose log-sum-exp is within 1 of `lse`."""

    def __init__(self, step: Step, kernel: Constants, facts: Facts, lse: Array) -> None:
        self.step, self.kernel = step, kernel
        sizes = {name: facts[name] for name in SIZES if name in facts} | {"top_size": abs(lse) + 1}
        self.facts = _shared(step, kernel, sizes)

    def bound(self, name: str, **variables: Any) -> Array:
        """That of the rule `attention_<name>`, given its variables beyond those of the rows."""
        rule = self.step.rule(f"PyBounds.attention_{name}")
        return rule.bound(**rule.taken(self.variables | variables))

    def mean_error(self, magnitude: Values, value_sum: Values) -> Array:
        """The error in the mean of any column of at most this magnitude."""
        sizes = {"magnitude": magnitude, "size": magnitude, "value_sum": value_sum}
        return self.bound("from_inputs", **sizes, lead=0, rest=1, value_error=0)

    def peak(self, value_sum: Values) -> Array:
        """The greatest sum that the kernel may hold."""
        rates = {name: self.bound(name) for name in ("boost", "sum_relative", "sum_loss")}
        return self.bound("peak", value_sum=value_sum, **rates)

    @cached_property
    def variables(self) -> dict[str, Any]:
        kernel, step, scores = self.kernel, self.step, self._of_scores()
        log_keys = math.log(max(1, step.node.inputs[K].shape[-2]))
        tables: dict[str, Any] = {"exp": kernel.exp, "log": kernel.log, "divide": kernel.division}
        tables["tanh"] = None
        if scores["cap"]:
            rule = step.rule("PyBounds.attention_cap_argument")
            tables["tanh"] = kernel.tanh(rule.bound(**rule.taken(scores)))
        return {
            **kernel.sums.variables(1, 1),
            **scores,
            **{f"{of}_{name}": getattr(row, name, 0) for of, row in tables.items() for name in _ACCURACY},
            **{name: self._given(name) for name in ("mask_slope", "mask_error")},
            "mask_size": self.facts.get("mask_size", 0),
            "keys": self.facts.get("keys", 1),
            "top_size": self.facts["top_size"],
            "binades": LAG_BINADES.value,
            "polynomial": kernel.polynomial,
            "probability_u": max(rounder.u for rounder in kernel.probabilities),
            "probability_eta": max(rounder.eta for rounder in kernel.probabilities),
            "least_weight": kernel.least_weight,
            "least_value": kernel.least_value,
            "cutoff": kernel.cutoff,
            "tail": math.exp(1 - kernel.cutoff) if step.kernel.underflow else 0,
            "log_keys": float(
                upper_sum(log_keys, reference_error(step.checker, "log", np.asarray(log_keys)))
            ),
            "splits": int(not kernel.machine.is_checker),
            "directed": int(kernel.sums.acc.directed),
        }

    def _of_scores(self) -> dict[str, Any]:
        kernel, terms = self.kernel, self.facts.get("terms", 0)
        relative, absolute = kernel.products.unchecked_error(self.step, terms)
        return {
            "u": kernel.sums.acc.u,
            "inner_u": kernel.inner_u,
            "terms": terms,
            "least_operand": kernel.least_operand,
            "absolute": kernel.absolute,
            "scale": self.step.params["scale"],
            "cap": self.step.params["softcap"] or 0,
            "dot_relative": relative,
            "dot_absolute": absolute,
            "dot_size": self._upper("magnitude"),
            "operand_sum": self._upper("operand_sum"),
            "dot_error": self._given("input_error"),
        }

    def _upper(self, name: str) -> Values:
        terms = 2 * self.step.node.inputs[Q].shape[-1]
        return upper(self.step, self.facts[name], terms) if name in self.facts else 0

    def _given(self, name: str) -> Array:
        """An error in the kernel's inputs, which the reference does not have."""
        return self.kernel.machine.carried(self._upper(name))


def on_both_machines(step: Step, facts: Facts, lse: Array) -> tuple[Rows, Rows]:
    """The rows as the kernel computes them, and as the reference does."""
    return Rows(step, constants(step), facts, lse), Rows(step, constants(step, step.checker), facts, lse)


def refined(step: Step, error: Array, magnitude: Array, error_at: Callable[[Array], Array]) -> Array:
    """Each bound on the reference's error gives a better one on the magnitude. One is usually enough."""
    for _ in range(_REFINEMENTS):
        if not step.xp.any(magnitude < error * (_NEGLIGIBLE / float(constants(step).sums.acc.u))):
            break
        error = step.xp.minimum(step.array(error), step.array(error_at(magnitude + error)))
    return error
