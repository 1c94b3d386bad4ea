"""Encloses `rms_norm` and `layer_norm`."""

from pybounds.arithmetic.machine import Machine
from pybounds.arithmetic.outward import upper_sum
from pybounds.arrays.convert import Array, Values
from pybounds.graph import tiles
from pybounds.graph.description import Description
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.graph.tiles import Shape, Tile
from pybounds.ops.norms import rows
from pybounds.ops.norms.overflow import Overflow
from pybounds.ops.norms.rows import Measures
from pybounds.ops.norms.statistics import Statistics, about_mean, about_zero, typical_variables
from pybounds.rules.operands import read_operands
from pybounds.rules.specials import of_polynomial

_ELEMENTS = 2**18
"""A tile's rules cost about as much as a few passes over so many elements."""


def row_tiles(norm: Description) -> Shape:
    return tiles.tile_shape(norm.shape, elements=_ELEMENTS, entire=[-1])


def product_error(step: Step, x_size: Array, x_error: Values, y_size: Array, y_error: Values) -> Values:
    rule = step.rule("PyBounds.product_carry")
    return rule.bound(x_magnitude=x_size, x_error=x_error, y_magnitude=y_size, y_error=y_error)


def weighted(step: Step, index: int, x: Enclosure, weight: Enclosure) -> tuple[Enclosure, Array]:
    """Operand `index` times the weight, with the error that they carry in; and at least its exact size."""
    product = x.value * weight.value
    if x.exact and weight.exact:
        if all(step.node.inputs[at].dtype in ("float32", "float16", "bfloat16") for at in (index, 1)):
            return Enclosure(product), abs(product)  # Float64 holds it.
        error: Values = 0.0
    else:
        error = product_error(step, abs(x.value), x.budget, abs(weight.value), weight.budget)
    return Enclosure(product, error), step.rule("PyBounds.product_size").bound(x=x.value, y=weight.value)


def _enclosed(
    step: Step,
    x: Enclosure,
    affine: dict[str, Enclosure],
    found: Statistics,
    value: Array,
    errors: Measures,
    **sizes: Values,
) -> Enclosure:
    peaks, special = rows.finite_peaks(step, affine, found.read)
    row = typical_variables(step, x, found) if step.typical else found.variables

    def variables(machine: Machine) -> Measures:
        return row(machine) | peaks | {name: machine.carried(error) for name, error in errors.items()}

    budget = rows.budget(
        step, found.norm if step.typical else f"{found.norm}_from_inputs", variables, **sizes
    )
    overflow = Overflow(step, found, found.variables(step.kernel) | peaks)
    result = overflow.in_last_steps(Enclosure(value, budget))
    return overflow.in_statistics(of_polynomial(step, result, *affine.values()) if special else result, x)


def enclose_rms_norm(step: Step, tile: Tile) -> Enclosure:
    x, weight = read_operands(step, tile)
    affine = {"w": weight}
    found = about_zero(step, x, rows.peaks(step, affine))
    product, size = weighted(step, 0, x, weight)
    value, errors = product.value * found.scale, {"carried": product.budget}
    return _enclosed(step, x, affine, found, value, errors, size=upper_sum(size, product.budget))


def enclose_layer_norm(step: Step, tile: Tile) -> Enclosure:
    x, weight, bias = read_operands(step, tile)
    affine = {"w": weight, "b": bias}
    found = about_mean(step, tile, x, rows.peaks(step, affine))
    value, constants = found.centred * found.scale, [each.constant for each in step.node.inputs[1:]]
    if constants[0] != 1:
        value *= weight.value
    if constants[1] != 0:
        value += bias.value
    # As numbers, a weight of one and a bias of zero fold out of the formula.
    sizes = {
        f"{name}_size": abs(each.value if constant is None else constant)
        for (name, each), constant in zip(affine.items(), constants, strict=True)
    }
    errors = {f"{name}_error": each.budget for name, each in ({"x": x} | affine).items()}
    return _enclosed(step, x, affine, found, value, errors, centred=found.sizes, **sizes)
