"""Encloses the gradient of either norm for its input. The rules are in Bounds/Norm/Whole.lean."""

import math

import numpy as np

from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import Outward, upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.ops.norms import rows
from pybounds.ops.norms.forward import product_error, weighted
from pybounds.ops.norms.overflow import Overflow
from pybounds.ops.norms.rows import Measures, row_sum, upper_total
from pybounds.ops.norms.statistics import Statistics, about_mean, about_zero, typical_variables
from pybounds.ops.norms.sums import sums_on
from pybounds.rules.operands import read_operands
from pybounds.rules.specials import exactly, may_overflow
from pybounds.rules.summation import Count, upper


def enclose_norm_gradient(step: Step, tile: Tile, *, centres: bool = False) -> Enclosure:
    x, weight, grad = read_operands(step, tile)
    factors, count = {"w": weight, "g": grad}, x.value.shape[-1]
    others = rows.peaks(step, factors)
    found = about_mean(step, tile, x, others) if centres else about_zero(step, x, others)
    peaks, special = rows.finite_peaks(step, factors, found.read)
    h, h_size = weighted(step, 2, grad, weight)
    d_size = abs(x.value) if found.sizes is None else found.sizes
    sums = _row_sums(step, x, found, h, h_size, d_size)
    read = rows.to_host(step, sums)
    sizes, moved = _measured(step, found, read, count)
    errors, terms = moved | {"h_error": h.budget, "x_error": x.budget}, rows.plain_count(read["terms"], count)
    row = typical_variables(step, x, found) if step.typical else found.variables

    def variables(machine: Machine) -> Measures:
        carried = {name: machine.carried(error) for name, error in errors.items()}
        return row(machine) | _units(step, machine, terms, count) | peaks | sizes | carried

    rule = f"{step.node.op}_from_{'saved' if step.typical else 'inputs'}"
    budget = rows.budget(step, rule, variables, h_size=h_size, d_size=d_size)
    overflow = Overflow(step, found, variables(step.kernel))
    result = overflow.in_statistics(
        overflow.in_last_steps(Enclosure(_value(found, h.value, sums), budget)), x
    )
    return _with_specials(step, result, weight, grad) if special else result


def _value(found: Statistics, h: Array, sums: Measures) -> Array:
    scale, count = found.scale, h.shape[-1]
    value = found.centred * (scale * scale * sums["dot"] / -count)
    value += h
    if "sum" in sums:
        value -= sums["sum"] / count
    value *= scale
    return value


def _row_sums(
    step: Step, x: Enclosure, found: Statistics, h: Enclosure, h_size: Array, d_size: Array
) -> Measures:
    """`Σ h d` and, about a mean, `Σ h`: each with its terms' magnitudes and their errors, added up."""
    errors = 0 if x.exact and h.exact else product_error(step, h_size, h.budget, d_size, x.budget)
    sums = {
        "terms": rows.nonzeros(step, Enclosure(h_size, h.budget)),
        "dot": row_sum(step, h.value, found.centred),
        "dot_mass": row_sum(step, h_size, d_size),
        "dot_moved": rows.row_sum_of_errors(step, errors, h_size),
    }
    if found.sizes is None:
        return sums
    moved = rows.row_sum_of_errors(step, h.budget, h_size)
    return sums | {"sum": row_sum(step, h.value), "sum_mass": row_sum(step, h_size), "sum_moved": moved}


def _measured(step: Step, found: Statistics, read: Measures, count: int) -> tuple[Measures, Measures]:
    """The fields of each `MeasuredSum`: those of the exact sum, and what the operands' errors move it by."""

    def size(name: str, mass: Array, **factors: int) -> Values:
        """An exact sum is within the checker's own error of the one that it found."""
        error = sums_on(step, step.checker).sum_error(
            mass, count, step.proofs.count("productSteps", **factors)
        )
        return np.where(mass == 0, 0.0, upper_sum(abs(read[name]), error))

    mass = np.where(read["terms"] == 0, 0.0, upper(step, read["dot_mass"], count))
    sizes = {"dot_mass": mass, "dot_size": size("dot", mass, factors=3, differences=1)}
    if "sum" in read:
        mass = upper_total(step, read["sum_mass"], count)
        sizes |= {"sum_mass": mass, "sum_size": size("sum", mass, factors=2, differences=0)}
        sizes["dot_size"] = (
            Outward.exact(found.read["centre_error"]) * sizes["sum_size"] + sizes["dot_size"]
        ).upper
    return sizes, {name: upper_total(step, x, count) for name, x in read.items() if name.endswith("moved")}


def _units(step: Step, machine: Machine, terms: Count, count: int) -> Measures:
    sums = sums_on(step, machine)
    floor = max(sums.units["floor"], *(each.eta / each.u for each in sums.summation.rounders))
    return sums.adding("dot", count if machine.is_checker else terms, count) | {"dot_floor": floor}


def _with_specials(step: Step, result: Enclosure, weight: Enclosure, grad: Enclosure) -> Enclosure:
    """A NaN or an infinity in a row's `grad * weight` leaves none of the row finite."""
    xp, h = step.xp, grad.value * weight.value
    special = xp.any(~(xp.isfinite(grad.value) & xp.isfinite(weight.value)), axis=-1, keepdims=True)
    bounded = xp.all(xp.zeros_like(h) + grad.budget + weight.budget < math.inf, axis=-1, keepdims=True)
    result = exactly(step, result, special, sure=bounded)
    return may_overflow(step, result, special & ~xp.any(xp.isnan(h), axis=-1, keepdims=True))
