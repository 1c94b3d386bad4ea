"""Finds the polynomials of a spec, and describes what the theorem needs to know of each.

No arrangement changes the sum of a polynomial's monomials' magnitudes, or how many of them are nonzero. Both
are the spec's own steps applied to other leaves, so they are graphs too, which the checker runs in float64.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.dtypes import is_float
from pybounds.graph.description import Description, describe, node, walk
from pybounds.graph.passes import declared_for, exact, stored_dtype
from pybounds.graph.primitive import bilinear
from pybounds.ops.regrouping.decays import from_logarithms
from pybounds.ops.regrouping.primitives import MEASURES
from pybounds.ops.selection.spec import minimum, where
from pybounds.proofs.store import last_loaded

_SUMS = ("add", "subtract", "sum", "cumsum", "scatter_add")


@dataclass(frozen=True)
class _Polynomial:
    measures: tuple[Description, ...]
    """One for each of `MEASURES`."""
    quantum: Description
    """A power of two, of one at most, that divides every monomial; zero if a factor is not exact."""
    leaves: tuple[Description, ...] = ()
    steps: int = 0
    """The most steps of arithmetic between a leaf and the result."""
    degree: int = 1
    products: int = 0
    """Those whose operands and result may be narrowed, which the steps of a recurrence are not."""
    sums: int = 0
    casts: int = 0
    decays: int = 0
    formats: frozenset[str] = frozenset()
    """Those of its casts."""
    operands: frozenset[str] = frozenset()
    """The known types of its matrix products' operands."""
    masked: bool = False
    """It leaves terms out, which a kernel may do by multiplying them with zero."""


def _leaf(x: Description, declared: Arithmetic | None) -> _Polynomial:
    *measures, quanta = (
        replace(node("regroup_factor", [x], measure=name), arithmetic=declared)
        for name in (*MEASURES, "quantum")
    )
    return _Polynomial(
        tuple(measures), exact(quanta.min()) if x.size else describe(1.0), (x,) if x.size else ()
    )


def _joined(parts: Sequence[_Polynomial], measures: Sequence[Description]) -> _Polynomial:
    """The sum of `parts`, or a choice among them."""
    counts = ("steps", "degree", "products", "sums", "casts", "decays", "masked")
    return _Polynomial(
        tuple(map(exact, measures)),
        reduce(lambda a, b: exact(minimum(a, b)), (part.quantum for part in parts)),
        tuple({id(x): x for part in parts for x in part.leaves}.values()),
        formats=frozenset().union(*(part.formats for part in parts)),
        operands=frozenset().union(*(part.operands for part in parts)),
        **{name: max(getattr(part, name) for part in parts) for name in counts},
    )


def _multiplied(parts: Sequence[_Polynomial], measures: Sequence[Description]) -> _Polynomial:
    """The product of the first two `parts`, plus any others."""
    a, b, *_ = parts
    found = _joined(parts, measures)
    totals = {
        name: getattr(a, name) + getattr(b, name)
        for name in ("degree", "products", "sums", "casts", "decays")
    }
    totals["products"] += 1
    larger = {name: max(total, getattr(found, name)) for name, total in totals.items()}
    quantum = exact(minimum(found.quantum, exact(a.quantum * b.quantum)))
    return replace(found, quantum=quantum, steps=found.steps + 1, **larger)


def _bilinear(x: Description) -> bool:
    return x.traits.product and x.traits.degree is bilinear


def _terms(x: Description) -> range:
    """The operands in which `x` is a polynomial. Any others are indices, conditions or divisors."""
    every = range(len(x.inputs))
    if x.traits.view:
        return every[x.traits.picks or slice(1)]
    if x.op == "where":
        return every[1:] if any(branch.constant == 0 for branch in x.inputs[1:]) else range(0)
    if x.op in ("negative", "cast", "divide", "mean"):
        return every[:1]
    if x.op in _SUMS:
        return every[:2]
    return every if x.op in ("multiply", "recurrence") or _bilinear(x) else range(0)


def _extended(x: Description, parts: Sequence[_Polynomial], declared: Arithmetic | None) -> _Polynomial:
    """The polynomial `x`, given those of its `_terms`."""

    def rebuilt(template: Description, parts: Sequence[_Polynomial] = parts) -> list[Description]:
        first = _terms(template).start
        around = template.inputs[:first], template.inputs[first + len(parts) :]
        rows = zip(*(part.measures for part in parts), strict=True)
        return [replace(template, inputs=(*around[0], *row, *around[1]), dtype=None) for row in rows]

    if x.op == "negative":
        return parts[0]
    if x.op == "cast":
        formats = parts[0].formats | {x.params["format"]} - {None}
        return replace(parts[0], casts=parts[0].casts + 1, formats=formats)
    if x.op in ("divide", "mean"):
        divisor = x.inputs[1] if x.op == "divide" else describe(x.inputs[0].size / max(1, x.size))
        top = parts[0] if x.op == "divide" else _extended(replace(x, op="sum"), parts, declared)
        # The kernel may hold a reciprocal, which its division's accuracy covers.
        both = [top, _leaf(replace(1 / divisor, arithmetic=declared), declared)]
        return _multiplied(both, list(map(operator.mul, *(part.measures for part in both))))
    if x.op == "recurrence":
        found = _multiplied(parts, rebuilt(x))
        degree = found.degree + parts[0].degree * x.shape[x.params["axis"]]
        # Only whole decays leave a quantum as it is, however many of them a monomial has.
        quantum = exact(where(exact(parts[0].quantum == 1), found.quantum, 0))
        chunked = partial(last_loaded().count, "withChunks")
        more = {name: chunked(stages=getattr(found, name)) for name in ("steps", "products", "sums")}
        return replace(found, quantum=quantum, degree=degree, masked=True, **more)
    if x.op == "multiply":
        return _multiplied(parts, rebuilt(x))
    if _bilinear(x):
        found = _multiplied(parts, rebuilt(x))
        types = frozenset(filter(None, map(stored_dtype, x.inputs[:2])))
        return replace(found, sums=found.sums + 1, operands=found.operands | types)
    found = _joined(parts, rebuilt(replace(x, op="add") if x.op == "subtract" else x))
    if x.op in _SUMS:
        masked = found.masked or x.op == "cumsum"
        return replace(found, steps=found.steps + 1, sums=found.sums + x.traits.adds, masked=masked)
    return replace(found, masked=found.masked or x.op == "where")


def _bounded(x: Description, found: _Polynomial | None, declared: Arithmetic | None) -> Description:
    """`x`, however it is regrouped. A single step has nothing to regroup, and integers stay exact."""
    if found is None or found.steps < 2:
        return x
    if all(leaf.constant is not None or (leaf.dtype and not is_float(leaf.dtype)) for leaf in found.leaves):
        return x
    operands = [x, *found.measures, found.quantum]
    if found.masked:
        finite = [(abs(leaf) < float("inf")).min() for leaf in found.leaves if leaf.inputs or leaf.ndim]
        operands += [reduce(operator.and_, finite)] if finite else []
    counts = {name: getattr(found, name) for name in ("degree", "products", "sums", "casts", "decays")}
    formats: dict[str, Any] = {name: tuple(sorted(getattr(found, name))) for name in ("formats", "operands")}
    return replace(node("regrouped", operands, **counts, **formats), wide=x.wide, arithmetic=declared)


def regrouped(root: Description, arithmetic: Arithmetic) -> Description:
    """`root`, with each polynomial whose steps declare `regroup` bounded under any arrangement."""
    nodes = walk(root)
    declarations = [arithmetic, *(own for _, own in arithmetic.steps or ()), *(x.arithmetic for x in nodes)]
    if not any(each and each.regroup for each in declarations) or any(x.op == "regrouped" for x in nodes):
        return root
    # By `id`: each node as part of a larger polynomial, what is known of it as one, and as any other operand.
    parts: dict[int, Description] = {}
    polynomials: dict[int, _Polynomial] = {}
    results: dict[int, Description] = {}
    for x in nodes:
        declared = declared_for(x, arithmetic)
        moves = x.traits.view and any(
            id(operand) in polynomials for operand in x.inputs[x.traits.picks or slice(1)]
        )
        terms = _terms(x) if x.inputs and (moves or (declared.regroup and not x.traits.view)) else range(0)
        inputs = [(parts if at in terms else results)[id(operand)] for at, operand in enumerate(x.inputs)]
        known = [polynomials.get(id(x.inputs[at])) or _leaf(inputs[at], declared) for at in terms]
        if (
            terms
            and x.op == "recurrence"
            and (decay := from_logarithms(inputs[0], x.params["axis"], declared)) is not None
        ):
            inputs[0], known[0] = decay, replace(_leaf(decay, declared), decays=1)
        own = parts[id(x)] = (
            x if all(map(operator.is_, inputs, x.inputs)) else replace(x, inputs=tuple(inputs))
        )
        if terms:
            polynomials[id(x)] = _extended(own, known, declared)
        if moves or (terms and x.traits.converts):
            # What only moves or stores a result comes after its bound.
            results[id(x)] = replace(x, inputs=tuple(results[id(operand)] for operand in x.inputs))
        else:
            results[id(x)] = _bounded(own, polynomials.get(id(x)), declared)
    return results[id(root)]
