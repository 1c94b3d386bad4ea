"""What each kind of ATen operator adds to the graph."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from pybounds.errors import Refusal
from pybounds.pytorch.labels import examples, operator_name
from pybounds.pytorch.operators import OPERATORS
from pybounds.pytorch.program import mapped, strided
from pybounds.pytorch.schemas import by_name, defaults
from pybounds.pytorch.tracing.decompositions import decomposition, is_composite, under_autocast
from pybounds.pytorch.tracing.definitions import DEFINITIONS
from pybounds.pytorch.tracing.mutation import functional_twin, written
from pybounds.pytorch.tracing.shapes import device_of, on_meta
from pybounds.pytorch.tracing.tensors import Memory, Traced, Value, View, geometry

if TYPE_CHECKING:
    from pybounds.pytorch.tracing.recorder import Recorder

aten = torch.ops.aten

_NEED_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def handle(recorder: Recorder, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
    if func in DEFINITIONS:
        define, signature = DEFINITIONS[func]
        with recorder.defining():
            if (result := define(**signature.bind(func, args, keywords))) is not NotImplemented:
                return result
    return _handler(func)(recorder, func, args, keywords)


@cache
def _handler(func: Any) -> Callable[[Recorder, Any, Any, dict[str, Any]], Any]:
    name = operator_name(func)
    if name in ("item", "_local_scalar_dense"):
        return lambda recorder, _, args, __: recorder.read(args[0], torch.Tensor.item)
    if name == "nonzero":
        return _nonzero
    if name.startswith("_foreach_"):
        return _for_each
    if name == "equal":
        return _equal
    if name == "lift_fresh":
        return lambda _, __, args, ___: args[0]
    if torch.Tag.inplace_view in func.tags:
        return _view_in_place
    if func._schema.is_mutable:
        return _mutate
    if name not in OPERATORS and is_composite(func):
        return _compose
    if name not in OPERATORS and decomposition(func):
        return _decompose
    if func.is_view and len(func._schema.returns) == 1:
        return _view
    return _by_values if name not in OPERATORS and _NEED_VALUES & {*func.tags} else _record


def _record(recorder: Recorder, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
    operands: list[Traced] = []

    def node_of(x: Traced) -> Any:
        operands.append(x)
        return recorder.node_of(x)

    example, source = recorder.shapes.of(func, args, keywords), recorder.source()
    named = dict(zip(keywords, mapped(keywords.values(), node_of, Traced), strict=True))
    node = recorder.emit(func, mapped(args, node_of, Traced), named, example, source)
    device = device_of(operands, keywords)

    def result(node: Any) -> Any:
        made = node.meta["val"]
        if not isinstance(made, tuple | list):
            return Traced.of(recorder, Value(made, Memory(node)), device) if examples(node) else made
        parts = (recorder.emit(operator.getitem, (node, at), {}, x, source) for at, x in enumerate(made))
        return (list if isinstance(made, list) else tuple)(map(result, parts))

    return result(node)


def _view(recorder: Recorder, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
    x, base, source = args[0], args[0].traced, recorder.source()
    try:
        example = on_meta(func, args, keywords)
    except (RuntimeError, ValueError):
        if func is not aten.view.default:
            raise
        # The device's own kernel may have given its operand other strides, which allow this view.
        with recorder.defining():
            return x.clone(memory_format=torch.contiguous_format).view(args[1])
    view = View(func, base, list(args[1:]), keywords, source)
    if func is aten.as_strided.default:
        if by_name(func, args, keywords)["storage_offset"] is not None and base.memory.node.target is None:
            raise Refusal("as_strided: an input's offset in its storage is unknown. Slice it instead.")
        view = View(strided, base.root, [base.root.example.stride(), geometry(example)], {}, source)
    return Traced.of(recorder, Value(example, base.memory, view), x.device)


def _view_in_place(recorder: Recorder, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
    if (twin := functional_twin(func)) is None:
        raise Refusal(f"{operator_name(func)} replaces a tensor's memory. Make a new tensor instead.")
    with recorder.defining():
        args[0].become(twin(*args, **keywords))
    return args[0]


def _mutate(recorder: Recorder, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
    given = by_name(func, args, keywords)
    targets = [given[name] for name in written(func) if given[name] is not None]
    if (twin := functional_twin(func)) is None and is_composite(func):
        return _compose(recorder, func, args, keywords)
    if torch.Tag.nondeterministic_seeded in func.tags:
        recorder.write(args[0], _record(recorder, func, args, keywords))
        return args[0]
    if twin is None or not all(isinstance(x, Traced) for x in targets):
        raise Refusal(
            f"{operator_name(func)} writes to its arguments, and has no form that returns its result. "
            "Write that step in operators that do."
        )
    named = {name: x for name, x in keywords.items() if name in defaults(twin)}
    if "dtype" in defaults(twin) and "dtype" not in defaults(func):
        named["dtype"] = targets[0].dtype
    with recorder.defining():
        results = twin(*args[: sum(not x.kwarg_only for x in twin._schema.arguments)], **named)
        for x, result in zip(targets, results if len(targets) > 1 else [results], strict=True):
            if x.shape != result.shape and not x.numel() and "x" not in written(func):
                x.become(result.to(x.dtype, copy=True))
            elif x.shape != result.shape:
                raise RuntimeError(f"a result of shape {tuple(result.shape)} is written to {tuple(x.shape)}")
            else:
                recorder.write(x, result.to(x.dtype))
    return targets[0] if len(targets) == 1 else tuple(targets)


def _compose(recorder: Recorder, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
    with under_autocast(func), recorder.defining():
        return func.decompose(*args, **keywords)


def _decompose(recorder: Recorder, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
    with recorder.defining():
        result = decomposition(func)(*args, **keywords)
    return _record(recorder, func, args, keywords) if result is NotImplemented else result


def _for_each(recorder: Recorder, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
    """An operator on lists of tensors, as optimisers use."""
    name = func.overloadpacket.__name__.removeprefix("_foreach_")
    method = name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")
    if not hasattr(torch.Tensor, method) or method == "norm":
        raise Refusal(f"{operator_name(func)} is not covered. Loop over the tensors instead.")
    scaled = name.startswith("addc") and len(args) > 3
    results = []
    for at in range(len(args[0])):
        x, *others = (each[at] if isinstance(each, list) else each for each in args)
        named = keywords | {"value": others.pop()} if scaled else keywords
        with recorder.defining():
            results.append(getattr(x, method)(*others, **named))
    return None if func._schema.is_mutable else results


def _equal(recorder: Recorder, _: Any, args: Any, __: dict[str, Any]) -> bool:
    with recorder.defining():
        return args[0].shape == args[1].shape and bool((args[0] == args[1]).all())


def _nonzero(recorder: Recorder, func: Any, args: Any, _: dict[str, Any]) -> Traced:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        node = recorder.look(func, args[0])
    return Traced.of(recorder, Value(node.meta["val"], Memory(node)), args[0].device)


def _by_values(recorder: Recorder, func: Any, args: Any, keywords: dict[str, Any]) -> Any:
    """An operator, such as `unique`, whose result's very shape depends on its operands' values."""
    operands: list[Traced] = []
    mapped([args, list(keywords.values())], operands.append, Traced)
    if any(x.is_floating_point() for x in operands):
        raise Refusal(
            f"{operator_name(func)} depends on floating-point values for the shape of its result. "
            "Compute it outside the reference, and pass it as an input."
        )
    named = dict(zip(keywords, mapped(keywords.values(), recorder.read, Traced), strict=True))
    result = func(*mapped(args, recorder.read, Traced), **named)
    device = device_of(operands, {})
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: recorder.adopt(x.to(device)), result)
