"""The greatest absolute error that a cited theorem allows over the inputs' declared ranges."""

import math
from dataclasses import replace

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arrays.dtypes import is_float
from pybounds.graph.description import Description
from pybounds.graph.evaluator import Evaluation
from pybounds.probes.setup import Setup
from pybounds.probes.values import limits
from pybounds.registry.entries import portable


def derived_absolute(setup: Setup) -> float | None:
    """Over the sizes that are declared. None where no such limit follows."""
    if setup.arithmetic.profile is None and (setup.device or "cpu") != "cpu":
        return None
    setup, out = portable(setup), setup.out_dtype or setup.dtype
    if not isinstance(out, str) or not is_float(out) or setup.arithmetic.order == "sequential":
        return None
    worst = 0.0
    for sizes in setup.bindings:
        root, _ = setup.expected(setup.placeholders(sizes))
        if not isinstance(root, Description) or not root.traits.monotone:
            return None
        inputs = [_at_its_greatest(setup, operand) for operand in root.inputs]
        if not root.size:
            continue
        if any(operand is None for operand in inputs):
            return None
        evaluation = Evaluation(
            replace(root, inputs=tuple(x for x in inputs if x is not None)), setup.arithmetic
        )
        with evaluation.running():
            found = evaluation.enclose((slice(0, 1),) * root.ndim)
        size, budget, format = float(abs(found.value).max()), float(np.max(found.budget)), get_format(out)
        if np.any(found.overflow) or not size + budget <= format.max_finite:
            return None
        last = evaluation.steps[-1]
        store = last.rounder(format)
        rule = evaluation.rule("PyBounds.cast_error")
        stored = rule.bound(u=store.u, eta=store.eta, inexact=1, magnitude=size, x_error=budget)
        worst = max(worst, float(stored))
    return worst if math.isfinite(worst) else None


def _at_its_greatest(setup: Setup, operand: Description) -> Description | None:
    given = setup.inputs.get(operand.name or "")
    if given is None or given.range is None or not is_float(given.dtype) or operand.array is None:
        return None
    format = get_format(given.dtype)
    greatest = max(*map(abs, limits(given.dtype, given.range)), format.min_normal)
    # The error covers an element that is flushed, and keeps the rules from finding these inputs exact.
    return replace(
        operand,
        array=np.broadcast_to(np.array(greatest, operand.array.dtype), operand.shape),
        error=format.min_normal,
    )
