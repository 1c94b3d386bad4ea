"""Reverse accumulation over a graph of descriptions."""

from collections.abc import Sequence
from dataclasses import replace

from pybounds.arrays.dtypes import is_float
from pybounds.errors import Refusal
from pybounds.graph.backward import Backward, Gradients
from pybounds.graph.description import Description, walk
from pybounds.graph.passes import declared_from, stored_dtype
from pybounds.ops.casts import cast
from pybounds.ops.selection.spec import either
from pybounds.ops.structure.spec import broadcast_to, stack

_ASSUMED = "The gradient's formula, and the roundings that it admits, are tested and not proved."


def differentiable(x: Description) -> bool:
    """Whether `x` holds real numbers, and not indices or truth values."""
    return x.dtype is None or is_float(x.dtype)


def pull_back(
    outputs: Sequence[Description], grads: Sequence[Description], leaves: Sequence[Description]
) -> list[Description]:
    """For each of `leaves`, the gradient of the sum over `outputs` of `output * grad`."""
    first = _pull_back(outputs, grads, leaves, second=False)
    if not any(node.params.get("regrouped") for node in walk(*outputs)):
        return first
    return list(map(either, first, _pull_back(outputs, grads, leaves, second=True)))


def _pull_back(
    outputs: Sequence[Description],
    grads: Sequence[Description],
    leaves: Sequence[Description],
    *,
    second: bool,
) -> list[Description]:
    """`second` follows the second formula of each `either` that is regrouped."""
    nodes, ends = walk(*outputs), set(map(id, leaves))
    varying = ends | {id(node) for node in nodes if id(node.origin) in ends}
    for node in nodes:
        if differentiable(node) and any(id(operand) in varying for operand in node.inputs):
            varying.add(id(node))
    casts = [node for node in nodes if node.traits.casts and narrow(node.params["format"])]
    eager = {id(node.inputs[0]): node.params["format"] for node in casts}
    # In an eager framework a view, a choice or an input is a tensor too, and so is its gradient.
    held = {id(node): dtype for node in nodes if casts and (dtype := narrow(stored_dtype(node)))}
    stored = {id(output): narrow(stored_dtype(grad)) for output, grad in zip(outputs, grads, strict=True)}

    arrived: dict[int, list[Description]] = {}
    for output, grad in zip(outputs, grads, strict=True):
        arrived.setdefault(_receiver(output, ends), []).append(grad)
    missing = []
    for node in reversed(nodes):
        if id(node) in ends or id(node) not in varying or id(node) not in arrived:
            continue
        back = Backward(
            node,
            _total(node, arrived.pop(id(node)), held.get(id(node))),
            wanted=tuple(id(operand) in varying for operand in node.inputs),
            eager_dtype=eager.get(id(node)) or held.get(id(node)),
            saved_dtype=eager.get(id(node)) or stored.get(id(node)) or narrow(stored_dtype(node.inputs[0])),
        )
        if not node.primitive.gradient:
            missing.append(node.op)
        parts = (None, back.grad) if second and node.params.get("regrouped") else _apply(back)
        for operand, wanted, part in zip(node.inputs, back.wanted, parts, strict=True):
            if wanted and part is not None:
                assert part.shape == operand.shape, f"The gradient rule of {node.op} gave the wrong shape."
                arrived.setdefault(_receiver(operand, ends), []).append(part)
    if missing:
        raise Refusal(
            f"No gradient is known for {', '.join(dict.fromkeys(missing))}. Leave the inputs behind it out "
            "of wrt=, or write the backward pass as a spec of its own."
        )
    totals = [_stored(leaf, _total(leaf, arrived.get(id(leaf), []), held.get(id(leaf)))) for leaf in leaves]
    return [replace(total, assumes=(_ASSUMED,)) if total.inputs else total for total in totals]


def _receiver(x: Description, ends: set[int]) -> int:
    """The `id` of the node that takes the gradient of `x`."""
    return id(x.origin) if id(x) not in ends and id(x.origin) in ends else id(x)


def narrow(dtype: str | None) -> str | None:
    """`dtype`, if it is a floating-point format below float32."""
    return dtype if dtype and is_float(dtype) and dtype not in ("float32", "float64") else None


def _apply(back: Backward) -> Gradients:
    if not (gradient := back.node.primitive.gradient):
        # Stand-ins, so that every op without a rule is found in one pass.
        return back.inputs
    parts = gradient(back)
    return _with_arithmetic(back, parts)


def _with_arithmetic(back: Backward, parts: Gradients) -> Gradients:
    """What `using` declares for a step holds for the steps of its gradient too."""
    given = [part for part in parts if part is not None]
    declared = iter(declared_from([back.node, back.grad], given, back.node.arithmetic))
    return [None if part is None else next(declared) for part in parts]


def _total(node: Description, parts: Sequence[Description], dtype: str | None) -> Description:
    """The gradients that reach `node`, added in any order, and in `dtype` if it is held in one."""
    if len(parts) < 2:
        return parts[0] if parts else broadcast_to(0.0, node.shape)
    if dtype:
        parts = [part if stored_dtype(part) == dtype else cast(part, dtype) for part in parts]
    if len(parts) == 2:
        return parts[0] + parts[1]
    total = stack(parts).sum(0)
    return total.using(acc=dtype) if dtype else total


def _stored(leaf: Description, total: Description) -> Description:
    """A last cast to the input's own format is the kernel's store, which the judge accounts for."""
    while total.traits.casts and total.params["format"] == leaf.dtype:
        total = total.inputs[0]
    return total
