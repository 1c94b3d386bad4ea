"""Measures with one entry a row. They are few, so the host works on them, wherever the tile is."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pybounds.arithmetic.machine import Machine
from pybounds.arrays.convert import Array, Values, to_numpy
from pybounds.graph.enclosure import Enclosure, is_plain_zero
from pybounds.graph.step import Step
from pybounds.rules.summation import Count, upper

Measures = dict[str, Any]
Variables = Callable[[Machine], Measures]


def to_host(step: Step, measures: Mapping[str, Values]) -> Measures:
    """In one read of a device."""
    remote = {name: x for name, x in measures.items() if not isinstance(x, int | float)}
    if step.xp is np or not remote:
        return dict(measures)
    fetched = to_numpy(step.xp.stack(step.xp.broadcast_arrays(*remote.values())))
    return {**measures, **dict(zip(remote, fetched, strict=True))}


def bound(step: Step, name: str, variables: Measures) -> Array:
    """Of a rule that concerns whole rows."""
    rule = step.rule(f"PyBounds.{name}")
    return rule.bound(**rule.taken(variables))


def budget(step: Step, name: str, variables: Variables, **shared: Values) -> Array:
    """As `Step.budget`. The variables that are on the host go to the tile's device together."""
    if step.xp is np:
        return step.budget(f"PyBounds.{name}", variables, **shared)
    rule = step.rule(f"PyBounds.{name}")
    given = {machine: rule.taken(variables(machine)) for machine in (step.kernel, step.checker)}
    rows = {id(x): x for each in given.values() for x in each.values() if isinstance(x, np.ndarray)}
    sent = dict(zip(rows, step.array(np.stack(np.broadcast_arrays(*rows.values()))), strict=True))
    return step.budget(
        rule.name, lambda machine: {key: sent.get(id(x), x) for key, x in given[machine].items()}, **shared
    )


def spread_over(step: Step, part: Values, like: Array) -> Array:
    return step.xp.broadcast_to(step.array(part), like.shape)


def row_sum(step: Step, x: Array, y: Array | None = None) -> Array:
    """Along the last axis, of `x` or of its products with `y`."""
    return step.xp.sum(x, axis=-1, keepdims=True) if y is None else step.xp.vecdot(x, y)[..., None]


def row_sum_of_errors(step: Step, errors: Values, like: Array) -> Values:
    return 0 if is_plain_zero(errors) else row_sum(step, spread_over(step, errors, like))


def upper_total(step: Step, total: Values, count: int) -> Values:
    """At least the sum of `count` magnitudes that came to `total`. A sum of zeros is exact."""
    return total if is_plain_zero(total) else np.where(total == 0, 0.0, upper(step, total, count))


def nonzeros(step: Step, x: Enclosure) -> Count:
    """How many elements of each row may be nonzero."""
    xp, live = step.xp, x.value != 0 if x.exact else (x.value != 0) | (x.budget > 0)
    if xp is np and live.all():
        return int(live.shape[-1])
    return xp.astype(xp.count_nonzero(live, axis=-1, keepdims=True), xp.float64)


def plain_count(counts: Count, length: int) -> Count:
    """A number in place of an array, if every row is full, since a formula folds a number in."""
    return length if isinstance(counts, int) or (counts == length).all() else counts


def peak(step: Step, x: Enclosure, *, finite: bool = False) -> Array:
    """At least the magnitudes that the kernel holds in each row; or just the `finite` ones."""
    xp, size = step.xp, x.magnitude.upper
    size = size if size.ndim else size.reshape(1)
    return xp.max(xp.where(xp.isfinite(size), size, 0.0) if finite else size, axis=-1, keepdims=True)


def peaks(step: Step, operands: Mapping[str, Enclosure], *, finite: bool = False) -> Measures:
    return {f"{name}_peak": peak(step, x, finite=finite) for name, x in operands.items()}


def finite_peaks(step: Step, operands: Mapping[str, Enclosure], read: Measures) -> tuple[Measures, bool]:
    """The `peaks` among what was `read`, without NaNs and infinities; and whether there were any."""
    found = {f"{name}_peak": read[f"{name}_peak"] for name in operands}
    if all(np.isfinite(each).all() for each in found.values()):
        return found, False
    return to_host(step, peaks(step, operands, finite=True)), True
