"""Recognises the merge of partial results of attention by their log-sum-exps.

That is attention whose keys are the parts: each has its log-sum-exp for a score, and its output for a value.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pybounds.graph.description import Description
from pybounds.ops.attention.spec import attention
from pybounds.ops.selection.spec import either
from pybounds.ops.structure.spec import broadcast_to, move_axis, stack
from pybounds.pytorch.operators.table import Call
from pybounds.pytorch.recognise.softmax import as_softmax
from pybounds.pytorch.recognise.views import Rows, bare, operands, uncast

Views = tuple[Description, ...]


def _unviewed(x: Description) -> tuple[Description, Views]:
    views: Views = ()
    while (x := uncast(x)).op in ("reshape", "transpose"):
        x, views = x.inputs[0], (x, *views)
    return x, views


def _viewed(x: Description, views: Views) -> Description:
    for view in views:
        x = replace(view, inputs=(x,), dtype=x.dtype)
    return x


def _alike(a: Views, b: Views) -> bool:
    return [(x.op, x.shape, x.params) for x in a] == [(x.op, x.shape, x.params) for x in b]


def _merged(call: Call, steps: Description, outs: Description, lses: Description) -> Description:
    """`outs` is `[..., parts, dim]`, and `lses` broadcasts to `[..., parts, 1]`."""
    q, k = (broadcast_to(np.zeros((), np.float32), (*outs.shape[:-2], n, 1)) for n in (1, outs.shape[-2]))
    whole = attention(q, k, outs, mask=lses.mT, scale=1.0, masked_row="any").reshape(steps.shape)
    return either(call.rounded(steps), call.rounded(whole), regrouped=True)


def _of_two(
    call: Call, steps: Description, outs: Sequence[Description], lses: Sequence[Description]
) -> Description:
    if not steps.size or any(x.shape != steps.shape for x in outs) or lses[0].shape != lses[1].shape:
        return steps
    if lses[0].ndim != steps.ndim or lses[0].shape[-1:] != (1,):
        return steps
    return _merged(call, steps, stack(outs, -2), stack(lses, -2))


def _weighted(x: Description) -> list[tuple[Description, Description]]:
    """The output and the weight in each of the two terms of `x`."""
    products = [term.inputs for term in operands(x, "add") if term.op == "multiply"]
    pairs = [(a, b) if a.size >= b.size else (b, a) for a, b in products]
    return pairs if len(pairs) == 2 else []


def _logits(powers: Sequence[Description]) -> tuple[list[Description], Description] | None:
    """The `a` and `b` of `exp(a - shift)` and `exp(b - shift)`, and that shift."""
    differences = [uncast(x.inputs[0]) for x in powers if x.op == "exp"]
    if len(differences) != 2 or any(x.op != "subtract" or x.inputs[0].shape != x.shape for x in differences):
        return None
    (a, shift), (b, other) = (x.inputs for x in differences)
    return ([a, b], shift) if uncast(shift) is uncast(other) else None


def _is_sum(total: Description, terms: Sequence[Description]) -> bool:
    return sorted(map(id, operands(total, "add"))) == sorted(map(id, terms))


def _is_log_sum(total: Description, logits: Sequence[Description]) -> bool:
    wanted = sorted(id(bare(x)) for x in logits)
    if (found := bare(total)).op == "logsumexp":
        return sorted(id(bare(x)) for x in operands(bare(found.inputs[0]), "concatenate")) == wanted
    terms = operands(found, "add")
    for logarithm, shift in (terms, terms[::-1]) if terms else ():
        shifted = _logits(operands(logarithm.inputs[0], "add")) if logarithm.op == "log" else None
        if shifted and uncast(shifted[1]) is shift:
            return sorted(id(bare(x)) for x in shifted[0]) == wanted
    return False


def _shares(weights: Sequence[Description]) -> list[Description] | None:
    """The two logits whose softmax these two weights are."""
    if all(quotients := [operands(x, "divide") for x in weights]):
        powers = [power for power, _ in quotients]
        found = _logits(powers)
        return found[0] if found and all(_is_sum(total, powers) for _, total in quotients) else None
    found = _logits(weights)
    return found[0] if found and _is_log_sum(found[1], found[0]) else None


def as_merge(call: Call, steps: Description) -> Description:
    """`steps`; or a merge too, if it is one in any of the usual spellings."""
    if pairs := _weighted(steps):
        (first, views), (second, others) = (_unviewed(weight) for _, weight in pairs)
        if _alike(views, others) and (logits := _shares([first, second])):
            return _of_two(call, steps, [out for out, _ in pairs], [_viewed(x, views) for x in logits])
    elif steps.op == "divide" and (pairs := _weighted(steps.inputs[0])):
        (first, views), (second, others) = (_unviewed(weight) for _, weight in pairs)
        total, own = _unviewed(steps.inputs[1])
        if _alike(views, others) and (found := _logits([first, second])):
            summed = _alike(own, views) and _is_sum(total, [first, second])
            if summed or _is_sum(steps.inputs[1], [uncast(weight) for _, weight in pairs]):
                return _of_two(call, steps, [out for out, _ in pairs], [_viewed(x, views) for x in found[0]])
    elif steps.op == "subtract" and (factors := operands(steps.inputs[1], "multiply")):
        # a - sigmoid(lse_b - lse_a) * (a - b), as ring attention has it.
        for share, gap in (factors, factors[::-1]):
            lses = uncast(share.inputs[0]) if share.op == "sigmoid" else share
            if (
                lses is not share
                and lses.op == gap.op == "subtract"
                and operands(gap, "subtract")[0] is uncast(steps.inputs[0])
            ):
                return _of_two(call, steps, gap.inputs, lses.inputs[::-1])
    return steps


def as_merge_of_many(call: Call, x: Description, axis: int, steps: Description) -> Description:
    """`steps`, which is the sum of `x` along `axis`; or a merge too, if `x` is outputs times a softmax."""
    if (product := uncast(x)).op != "multiply" or axis == x.ndim - 1 or not x.size:
        return steps
    for outs, weights in (product.inputs, product.inputs[::-1]):
        if outs.shape == x.shape and weights.ndim == x.ndim and weights.shape[-1] == 1:
            logits = (
                as_softmax(Rows(weights, axis).unviewed()) if weights.shape[axis] == x.shape[axis] else None
            )
            # The weights of a mixture of experts are a softmax too, but of computed logits.
            if logits and logits.sinks is None and logits.rows.x.dtype is not None:
                lses = logits.rows.beside(logits.rows.x).mT
                return _merged(call, steps, move_axis(outs, axis, -2), lses)
    return steps
