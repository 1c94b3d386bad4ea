"""Sets up the exact operands of `exact_operands.py` for the step that is being probed."""

import math

from pybounds.arithmetic.formats import Format
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.graph.passes import stored_dtype
from pybounds.graph.probing import Site
from pybounds.rules.contraction import integer_width
from pybounds.rules.draws import full_precision, small_integers
from pybounds.rules.exact_operands import Side, Terms
from pybounds.rules.summation import Summation, operand_format

_INTEGER_WIDTH = 31


def operand_side(site: Site, operand: int, length: int, format: Format | None) -> Side:
    low, high = site.ranges.get(operand, (-math.inf, math.inf))
    # A declared range is met later by scaling, so only the type limits the size here.
    greatest = format.max_finite if format else min(max(-low, high), high or math.inf, 2**52)
    return Side(math.prod(site.shape(operand)) // length, format, low, greatest)


def exact_width(site: Site, dtypes: list[str | None], summation: Summation) -> int:
    """The bits that an exact sum may fill. For integers, all that an int32 holds, which float32 does not."""
    exact = site.out is None and integer_width(site.step, dtypes)
    return _INTEGER_WIDTH if exact else summation.width


def limits_roundings(site: Site) -> bool:
    arithmetic = site.step.arithmetic
    return bool(arithmetic.depth or arithmetic.promote_every or arithmetic.partials)


def product_terms(site: Site, length: int) -> Terms:
    """Draws the first two operands as rows, for sums of `length` of their products."""
    arithmetic = site.step.arithmetic
    dtypes = [stored_dtype(operand) for operand in site.node.inputs[:2]]
    sides = []
    for operand, dtype in enumerate(dtypes):
        own = site.formats.get(operand) or (
            site.step.format(dtype or arithmetic.acc) if is_float(dtype or "float32") else None
        )
        sides.append(operand_side(site, operand, length, own and operand_format(arithmetic, own)))
    width = exact_width(site, dtypes, Summation.under(arithmetic, *dtypes))
    return Terms(site.rng, length, sides[0], sides[1], width, site.out, shallow=limits_roundings(site))


def bias_values(site: Site, operand: int, quantum: float) -> dict[int, Array]:
    """A bias, if one can be set, that keeps a sum of multiples of `quantum` exact. Zero asks for any."""
    if operand not in site.formats:
        return {}
    shape = site.shape(operand)
    drawn = small_integers(site.rng, shape) * quantum if quantum else full_precision(site.rng, shape)
    return {operand: drawn}
