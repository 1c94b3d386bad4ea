"""Applies the rules that concern a whole row.

The output has one theorem, from its inputs. The log-sum-exp and the gradients chain its parts.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from pybounds.arithmetic.accuracy import reference_error
from pybounds.arithmetic.limits import LAG_BINADES
from pybounds.arithmetic.outward import Outward, upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.graph.step import Step
from pybounds.ops.attention.constants import Constants
from pybounds.ops.attention.scores import Facts, K, Q
from pybounds.rules.summation import capped, upper

_COUNTS = ("keys", "terms")
_SIZES = (*_COUNTS, "magnitude", "operand_sum", "input_error", "mask_size", "mask_slope", "mask_error")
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
    """The errors of `kernel` in rows with these `facts`, whose log-sum-exp is within 1 of `lse`."""

    def __init__(self, step: Step, kernel: Constants, facts: Facts, lse: Array) -> None:
        self.step, self.kernel = step, kernel
        sizes = {name: facts[name] for name in _SIZES if name in facts} | {"top_size": abs(lse) + 1}
        self.facts = _shared(step, kernel, sizes)
        self.top_size = self.facts["top_size"]
        acc = kernel.sums.acc
        self._common: dict[str, Any] = {
            "u": acc.u,
            "eta": acc.eta,
            "inner_u": kernel.inner_u,
            "binades": LAG_BINADES.value,
        }
        self._common |= {name: self._bound(name) for name in ("lag", "boost")}
        self._exp = {name: getattr(kernel.exp, name) for name in ("relative", "slope", "absolute")}

    def _bound(self, name: str, **variables: Any) -> Array:
        rule = self.step.rule(f"PyBounds.attention_{name}")
        return rule.bound(**rule.taken(self._common | variables))

    def _upper(self, name: str) -> Values:
        terms = 2 * self.step.node.inputs[Q].shape[-1]
        return upper(self.step, self.facts[name], terms) if name in self.facts else 0

    def _given(self, name: str) -> Array:
        """An error in the kernel's inputs, which the reference does not have."""
        return self.kernel.machine.carried(self._upper(name))

    @cached_property
    def _measured(self) -> dict[str, Any]:
        """The variables of `attention_from_inputs` that concern the scores."""
        kernel, terms = self.kernel, self.facts.get("terms", 0)
        relative, absolute = kernel.products.unchecked_error(self.step, terms)
        return {
            "terms": terms,
            "least_operand": kernel.least_operand,
            "absolute": kernel.absolute,
            "scale": self.step.params["scale"],
            "dot_relative": relative,
            "dot_absolute": absolute,
            "dot_size": self._upper("magnitude"),
            "operand_sum": self._upper("operand_sum"),
            "dot_error": self._given("input_error"),
        }

    @cached_property
    def _product(self) -> tuple[Array, Array]:
        """The size and the error of a score before its soft cap."""
        found = self._measured
        error = self._bound(
            "product",
            least=found["least_operand"],
            sum_relative=found["dot_relative"],
            sum_absolute=found["dot_absolute"],
            magnitude=found["dot_size"],
            input_error=found["dot_error"],
            **found,
        )
        return (Outward.exact(found["dot_size"]) * abs(found["scale"])).upper, error

    @cached_property
    def _tanh(self) -> dict[str, Any]:
        """The row of the accuracy table that covers the soft cap's arguments."""
        cap = self.step.params["softcap"]
        promised = self.kernel.tanh(sum(self._product) / cap + 1) if cap else None
        return {"cap": cap or 0} | {f"tanh_{name}": getattr(promised, name, 0) for name in self._exp}

    @cached_property
    def _capped(self) -> tuple[Array, Array]:
        """The size and the error of a score before its mask."""
        size, error = self._product
        if not (cap := self.step.params["softcap"]):
            return size, error
        error = self._bound("softcap", absolute=self.kernel.absolute, size=size, carried=error, **self._tanh)
        return capped(size, cap), error

    @property
    def _tail(self) -> float:
        return math.exp(1 - self.kernel.cutoff) if self.step.kernel.underflow else 0

    @cached_property
    def _log_size(self) -> float:
        boost: Any = self._common["boost"]
        found = math.log((Outward.exact(boost) * max(1, self.step.node.inputs[K].shape[-2])).upper)
        return float(upper_sum(found, reference_error(self.step.checker, "log", np.asarray(found))))

    @cached_property
    def scores(self) -> dict[str, Any]:
        """A score errs by at most `score_error + score_slope * gap`, and no gap exceeds `reach`."""
        size, error = self._capped
        mask = {name: self._given(name) for name in ("mask_slope", "mask_error")}
        return {
            "score_error": self._bound(
                "bias",
                absolute=self.kernel.absolute,
                size=size,
                carried=error,
                top_size=self.top_size,
                **mask,
            ),
            "score_slope": self._bound("bias_slope", **mask),
            "reach": self.top_size + size + self.facts.get("mask_size", 0),
            "cutoff": self.kernel.cutoff,
        }

    def weights(self, keys: Any, scores: dict[str, Any]) -> dict[str, Any]:
        return scores | {
            "keys": keys,
            "drift": self._bound(
                "drift", keys=keys, polynomial=self.kernel.polynomial, **scores, **self._exp
            ),
            "loss": self._bound("loss", keys=keys, absolute=self.kernel.exp.absolute, tail=self._tail),
        }

    @cached_property
    def _totals(self) -> dict[str, Any]:
        return self.weights(self.facts["keys"], self.scores) | self._sums

    @cached_property
    def _sums(self) -> dict[str, Any]:
        kernel, keys = self.kernel, self.facts["keys"]
        sums = kernel.sums.variables(1, 1)
        return {
            "keys": keys,
            "sum_relative": self._bound("sum_relative", keys=keys, **sums),
            "sum_loss": self._bound("sum_loss", keys=keys, **sums),
            "probability_u": max(rounder.u for rounder in kernel.probabilities),
            "probability_eta": max(rounder.eta for rounder in kernel.probabilities),
            "least_weight": kernel.least_weight,
            "least_value": kernel.least_value,
        }

    def _logarithm(self, size: Array, carried: Values, inner_u: Any = 0) -> Array:
        kernel = self.kernel
        return self._bound(
            "logarithm",
            absolute=kernel.absolute,
            log_relative=kernel.log.relative,
            log_absolute=kernel.log.absolute,
            size=size,
            log_size=self._log_size,
            carried=carried,
            inner_u=inner_u,
        )

    @cached_property
    def _early(self) -> Values:
        """The error of merging splits by their log-sum-exps, the sum of which is itself a log-sum-exp."""
        if self.kernel.machine.is_checker:
            return 0
        gap = capped(self.scores["reach"], self.kernel.cutoff)
        part = self._logarithm(self.top_size + gap, 0)
        share = {
            "divide_relative": self.kernel.division.relative,
            "gap": gap,
            "part_error": part,
            **self._exp,
        }
        whole = self._logarithm(self.top_size, self._bound("early", whole_error=0, **share))
        return self._bound("early", whole_error=whole, **share)

    def lse_error(self, rest: Array | None = None) -> Array:
        """With `rest`, the probability of all but the heaviest key, it may come from merges of splits."""
        error = self._logarithm(self.top_size, self._bound("total", **self._totals), self.kernel.inner_u)
        if rest is None:
            return error
        off = self._bound("merges", **self._row | self._exp, rest=rest)
        return self._bound("merged_total", off=off, carried=error)

    @cached_property
    def _finishing(self) -> dict[str, Any]:
        return self._totals | {
            "early_relative": self._early,
            "early_absolute": self._totals["loss"],
            "divide_relative": self.kernel.division.relative,
            "divide_absolute": self.kernel.division.absolute,
        }

    @cached_property
    def _row(self) -> dict[str, Any]:
        """The variables of `attention_from_inputs` that a row's elements share."""
        kernel = self.kernel
        tables = {"exp": kernel.exp, "log": kernel.log, "divide": kernel.division}
        return {
            **kernel.sums.variables(1, 1),
            **self._measured,
            **self._tanh,
            **{f"{of}_{name}": getattr(row, name) for of, row in tables.items() for name in self._exp},
            **{name: self._given(name) for name in ("mask_slope", "mask_error")},
            "mask_size": self.facts.get("mask_size", 0),
            "keys": self.facts["keys"],
            "top_size": self.top_size,
            "polynomial": kernel.polynomial,
            "probability_u": max(rounder.u for rounder in kernel.probabilities),
            "probability_eta": max(rounder.eta for rounder in kernel.probabilities),
            "least_weight": kernel.least_weight,
            "least_value": kernel.least_value,
            "cutoff": kernel.cutoff,
            "tail": self._tail,
            "log_size": self._log_size,
            "splits": int(not kernel.machine.is_checker),
            "directed": int(kernel.sums.acc.directed),
        }

    def output_error(self, **values: Any) -> Array:
        """`values` are `magnitude`, `lead`, `rest`, `size`, `value_sum` and `value_error`."""
        return self._bound("from_inputs", **self._row, **values)

    def correction_error(self, **values: Any) -> Array:
        """`values` are `net`, `magnitude`, `size`, `value_sum`, `grad_sum` and `value_error`."""
        return self._bound("correction", **self._finishing, **values)

    def peak(self, value_sum: Values) -> Array:
        """The greatest sum that the kernel may hold."""
        return self._bound("peak", value_sum=value_sum, **self._sums)

    def probability_error(self, probability: Array, lse_error: Values) -> Array:
        scores = self.scores | {"score_error": self.step.total(self.scores["score_error"], lse_error)}
        return self._bound("probability", probability=probability, **self.weights(1, scores))
