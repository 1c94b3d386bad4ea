"""Sums, products, convolutions, scans and extremes."""

import math
from itertools import combinations

import numpy as np

from pybounds.graph.passes import stored_dtype
from pybounds.rules.summation import Summation, operand_format
from tests.meanings import values
from tests.meanings.comparing import Loose, excuse, reads
from tests.meanings.terms import lean
from tests.meanings.values import along, each, places

_REBASED = Loose("A kernel may also change the base, which rounds as two more terms would.", plus=9)
_BY_TILE_LENGTH = Loose("The longest run serves them all.", math.inf)
_ROUNDED = Loose("It allows for a rounding of each product of an operand and its scale.", plus=1e-6)
_SCALED_FIRST = {"input_error from_a from_b": _ROUNDED}
_SCALED_AFTER = {"input_error": _ROUNDED, "reach": Loose("It takes the largest scale for every block.", 4)}
_FLUSHED = {
    "input_error magnitude": Loose("A subnormal may be flushed or kept, and both are allowed for.", 1.1)
}


def _adding(at, *dtypes):
    """The rules on exactness take the worse of the two machines."""
    machines = [at.machine] if "u" in at.given else [at.step.kernel, at.step.checker]
    return values.either([values.summation(Summation.of(machine, *dtypes)) for machine in machines])


def multiplying(at):
    dtypes = [stored_dtype(x) for x in at.step.node.inputs[:2]]
    raises = Summation.of(at.machine, *dtypes).unit
    formats = [operand_format(at.step.arithmetic, dtype and at.step.format(dtype)) for dtype in dtypes]
    least = [at.number(format.min_normal) if raises and format else 0 for format in formats]
    return {"s": _adding(at, *dtypes), "leastA": least[0], "leastB": least[1]}


def bias_of(at, read, index=2):
    return read(index) if len(at.step.node.inputs) > index else 0


def _factors(at, read, mark=""):
    return {f"a{mark}": along(read(0)), f"b{mark}": along(read(1), -2), f"bias{mark}": bias_of(at, read)}


def _exact_product(at):
    return at.exact(0) @ at.exact(1) + bias_of(at, at.exact)


@reads("dot_any_order dot_exact", within="matmul", loose=_FLUSHED)
def _(at):
    ks = places(at.step.node.inputs[0].shape[-1])
    found = {"ks": ks, "exact": _exact_product(at), "where": at.applies}
    return multiplying(at) | _factors(at, at.held) | found


@reads("magnitude_by_norms", loose={"row_norm column_norm": _ROUNDED})
def _(at):
    return _factors(at, at.size) | {"ks": places(at.step.node.inputs[0].shape[-1])}


excuse("magnitude_upper", "Its results are compared, as the norms.", within="_norms")


@reads("subtotal_range", within="matmul")
def _(at):
    known, ks = multiplying(at) | _factors(at, at.held), places(at.step.node.inputs[0].shape[-1])
    of_products = lean["PyBounds.dotTerms"](known["leastA"])(known["leastB"])(ks)
    terms = each(lambda a, b, bias: of_products(a)(b)(bias), known["a"], known["b"], known["bias"])
    return {"s": values.summation(at.callers["fits"]["self"].summation), "terms": terms}


excuse("subtotal_range", "It asks whether every sum of up to a given size fits.", within="all_fit")
excuse("subtotal_range", "One helper applies it for every sum, and is compared for `matmul`.")
excuse("dot_exact sum_exact", "An integer accumulator is not a `Summation`.", within="_exact_or_unknown")
excuse(
    "dot_exact dot_input_error", "One helper applies them for every product, and is compared for `matmul`."
)
excuse("either_error", "Its variables are two other rules' bounds.")


def _scaled(at, read):
    """The case has one scale for each row or column of each block."""
    block = at.params["block"]
    return read(0) * read(2).repeat(block, 1), read(1) * read(3).repeat(block, 0)


@reads("dot_any_order dot_exact dot_input_error", within="scaled_matmul", loose=_SCALED_FIRST)
def _(at):
    """A kernel that scales its operands first. Only `dot_input_error` has their exact values as binders."""
    sums = next(call["self"] for call in at.callers.values() if "self" in call)
    (a, b), (held_a, held_b) = _scaled(at, at.exact), _scaled(at, at.held)
    exact = a @ b + at.exact(4)
    known = {"ks": places(len(b)), "exact": exact, "reference": exact, "where": at.applies}
    known |= {
        "s": values.summation(sums.checker if at.is_checker else sums.summation),
        "leastA": 0,
        "leastB": 0,
    }
    held = {"a": along(held_a), "b": along(held_b, -2), "bias": at.held(4)}
    if at.rule.endswith("dot_input_error"):
        return (
            known
            | {"a": along(a), "b": along(b, -2), "bias": at.exact(4)}
            | {f"{k}'": x for k, x in held.items()}
        )
    if at.rule.endswith("dot_exact") and "_scaled_afterwards" in at.callers:
        return known | multiplying(at) | _factors(at, at.held) | {"bias": 0}
    return known | held


@reads(
    "scaled_dot_any_order",
    unchecked={"inexact": "It ranges over every kernel. `dot_exact` gives it."},
    loose=_SCALED_AFTER,
)
def _(at):
    size, (a, b) = at.params["block"], _scaled(at, at.exact)
    known = multiplying(at) | _factors(at, at.held)
    return known | {
        "inner": known["s"],
        "outer": values.summation(at.callers["_scaled_afterwards"]["outer"]),
        "gs": places(len(b) // size),
        "block": lambda g: tuple(range(g * size, (g + 1) * size)),
        "p": along(at.held(2)),
        "q": along(at.held(3), -2),
        "bias": at.held(4),
        "exact": a @ b + at.exact(4),
    }


def _ordered_terms(at, read):
    """Each sum's terms, along the last axis."""
    return read(0)[:, None, :] * (read(1).T if at.step.node.op == "matmul" else 1)


@reads("fold_in_order")
def _(at):
    """The cases' sums are each one run."""
    exact = _ordered_terms(at, at.exact)
    sums = np.cumsum(np.insert(exact.astype(float), 0, 0, axis=-1), axis=-1)
    return {
        "r": values.rounder(at.step.kernel.acc),
        "reference": values.rounder(at.step.checker.acc),
        "n": exact.shape[-1],
        "term": along(exact)[..., 0],
        "term'": along(_ordered_terms(at, at.held))[..., 0],
        "sum": along(at.number(sums))[..., 0],
        "acc": lambda _: 0,
        "where": np.ndim(at.given["drift"]) > 0,  # The first pass only guesses `drift`.
    }


@reads("product_carry", within="_run")
def _(at):
    pairs = {name: each[:, None, :] for name, each in at.both(x=0).items()}
    return pairs | {name: each.T for name, each in at.both(y=1).items()}


@reads("dot_input_error", within="matmul")
def _(at):
    ks = places(at.step.node.inputs[0].shape[-1])
    return _factors(at, at.exact) | _factors(at, at.held, "'") | {"ks": ks, "reference": _exact_product(at)}


def _terms(at, read):
    """`ks`, and the terms by their place, for each of the step's sums."""
    if at.step.node.op == "cross_entropy":
        x = read(at.callers["total"]["x"])
    elif at.step.node.op in ("cumsum", "cumprod"):
        x = read(0)
        return each(lambda last: places(last + 1), values.indices(x.shape[-1])), along(x)
    elif at.step.node.op == "prod":
        x = read(0)
    elif at.step.node.op.startswith("scatter"):
        x, updates, index = read(0), read(1), at.step.input(2).value
        ks = each(
            lambda row: (0, *map(int, 1 + np.flatnonzero(index.ravel() == row))),
            values.indices(len(x))[:, None],
        )
        terms = np.concatenate([x[..., None], np.broadcast_to(updates.T, (len(x), *updates.T.shape))], -1)
        return ks, along(terms)[..., 0]
    else:
        axes, x = at.params["axis"], read(0)
        x = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(at.step.node.size, -1)
    return places(x.shape[-1]), along(x)


def _sum(ks, x):
    return each(lambda ks, x: sum(map(x, ks)), ks, x)


@reads("sum_any_order sum_exact mean_any_order mean_exact")
def _(at):
    ks, x = _terms(at, at.held)
    exact = _sum(*_terms(at, at.exact))
    exact = exact / len(ks) if at.step.node.op == "mean" else exact
    return {"s": _adding(at), "ks": ks, "x": x, "exact": exact, "where": at.applies}


@reads("sum_any_order", within="log_decay", loose={"eta roundings steps terms": _REBASED})
def _(at):
    """The case's time is its first axis."""
    held = at.held()
    ks = each(lambda last: places(last + 1), values.indices(len(held))[:, None])
    return {"s": _adding(at), "ks": ks, "x": along(held, 0), "exact": held.cumsum(0)}


reads("log_decay_error", unchecked={"sum_error": "It is the bound of `sum_any_order`."})(
    lambda at: at.both(g=0)
)


@reads("prod_error_from_result")
def _(at):
    """The checker multiplies the values, and their greatest magnitudes."""
    ks, x = _terms(at, at.size)
    return {"ks": ks, "x": x, "y": at.number(at.given["result"]), "r": at.acc}


@reads("prod_large prod_range", loose={"n": _BY_TILE_LENGTH})
def _(at):
    ks, x = _terms(at, at.size)
    return {"ks": ks, "x": x, "y": at.number(at.given.get("result")), "r": at.acc}


@reads("sum_input_error prod_error")
def _(at):
    ks, x = _terms(at, at.exact)
    return {"ks": ks, "x": x, "x'": _terms(at, at.held)[1], "reference": _sum(ks, x), "r": at.acc}


@reads("max_any_order min_any_order", loose={"x_error": Loose("A close rival's gap is not taken off.", 8)})
def _(at):
    ks, x = _terms(at, at.exact)
    best = {"max": max, "min": min}[at.step.node.op]
    return {"ks": ks, "x": x, "x'": _terms(at, at.held)[1], "exact": each(lambda x: best(map(x, ks)), x)}


@reads(
    "logcumsumexp_error",
    loose={"peak": Loose("It adds the logarithm of the count to the largest size.", math.inf)},
)
def _(at):
    ks = each(lambda last: places(last + 1), values.indices(at.step.node.shape[-1]))
    runs = each(lambda ks: tuple(run for n in range(len(ks)) for run in combinations(ks, n + 1)), ks)
    return {"ks": ks, "trials": runs, "x": along(at.exact()), "x'": along(at.held()), "r": at.acc}


@reads("logSum_peak")
def _(at):
    later = each(lambda last: places(last + 1)[1:], values.indices(at.step.node.shape[-1]))
    return {"k": 0, "ks": later, "x": along(at.exact())}


def _recurrence(at, read, mark=""):
    """Time is the first axis. The initial state is one more step, before the others."""
    a, b = read(0), read(1)
    if started := len(at.step.node.inputs) > 2:
        first = read(2).reshape(1, -1)
        a, b = np.concatenate([0 * first, a]), np.concatenate([first, b])
    ks = each(lambda t: places(t + 1 + started)[::-1], values.indices(len(a) - started)[:, None])
    return {"ks": ks, f"a{mark}": along(a, 0), f"b{mark}": along(b, 0), "r": at.acc}


reads("recurrence_error")(lambda at: _recurrence(at, at.exact) | _recurrence(at, at.held, "'"))
reads("recurrence_gain recurrence_replay_error")(
    lambda at: _recurrence(at, at.size) | {"y": at.number(at.given["result"])}
)


@reads("recurrence_range", loose={"n": _BY_TILE_LENGTH})
def _(at):
    found = _recurrence(at, at.size)
    return found | {"ks": each(lambda ks: ks[:-1], found["ks"]), "oldest": 0}


@reads("argsort_error", loose={"span": Loose("It is the row's length.", 2.5)})
def _(at):
    exact, error = at.exact(), at.size() - abs(at.exact())
    low, high = exact - error, exact + error
    ranked = {"bottom": np.sort(low), "top": np.sort(high), "expected": np.argsort(exact, kind="stable")}
    return ranked | {"ks": places(exact.shape[-1]), "low": along(low), "high": along(high)}


excuse("sort_error", "Its variables are what the checker's own sort gave, which a model states.")


@reads(
    "regroup_error regroup_exact regroup_range",
    loose={"input_error": Loose("It is the budget of the spec as written.", plus=1e-3)},
    unchecked={"quantum": "A model says what grid the monomials lie on."},
)
def _(at):
    """The case is `(a @ b) * c`."""
    product, c = at.step.sources[0].sources[0], at.step.sources[0].input(1)
    operands = product.input(0), product.input(1), c

    def polynomial(factor):
        a, b, c = map(factor, operands)
        return a @ b * c

    parts = polynomial(at.held), polynomial(at.size), polynomial(lambda x: np.maximum(at.size(x), 1))
    p = each(lambda *part: dict(zip(("value", "magnitude", "gain"), part, strict=True)), *parts)
    return {"p": p, "exact": polynomial(at.exact)}
