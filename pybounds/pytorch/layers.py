"""Checks each layer of a model on the activations, and the gradients, that really reach it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pybounds.arithmetic.declared import Arithmetic
from pybounds.errors import Refusal, UsageError
from pybounds.gradients.vjp import vjp
from pybounds.graph.description import describe
from pybounds.judge.compare import judge
from pybounds.judge.report import Report, combine
from pybounds.pytorch.known import same
from pybounds.pytorch.labels import floating, is_operator, operator_name, source_of
from pybounds.pytorch.lower import Lowering
from pybounds.pytorch.operators import OPERATORS
from pybounds.pytorch.operators.table import Kind
from pybounds.pytorch.program import Node, arguments_of
from pybounds.pytorch.refusals import listed
from pybounds.pytorch.spec import TorchSpec
from pybounds.pytorch.trace import trace


@dataclass(frozen=True)
class Layer:
    """One call in a run of the model. `run` and `spec` take `inputs`, and give a result like `out`."""

    name: str
    run: Callable[..., Any]
    spec: Callable[..., Any]
    inputs: Sequence[Any]
    out: Any


def _fresh(x: Any, *, differentiate: bool) -> Any:
    """A copy that a layer may change in place, and of which autograd can take the gradient."""
    return (
        x.detach().requires_grad_(differentiate and x.is_floating_point()).clone()
        if torch.is_tensor(x)
        else x
    )


def _first(result: Any) -> Any:
    return next(filter(torch.is_tensor, pytree.tree_leaves(result)), None)


def operators(model: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Any, list[Layer]]:
    """Runs the model one ATen operator at a time. Each that does more than move elements is a layer."""
    traced, layers = trace(model, inputs, {}), []
    values = traced.bind(list(filter(torch.is_tensor, pytree.tree_leaves(inputs))), {})
    refused: dict[str, None] = {}

    def run(node: Any, *given: Any) -> Any:
        args, keywords = arguments_of(node, dict(zip(node.all_input_nodes, given, strict=True)))
        return node.target(*args, **keywords)

    def spec(node: Any, *given: Any) -> Any:
        described = pytree.tree_map_only(torch.Tensor, describe, given)
        lowering = Lowering(dict(zip(node.all_input_nodes, described, strict=True)), every_cast=True)
        result = lowering.attempt(node)
        refused.update(lowering.refused)
        return describe(result[0] if isinstance(result, list) else result)

    for node in traced.steps():
        given = [values[source] for source in node.all_input_nodes]
        values[node] = run(node, *given)
        if "read" in node.meta and not same(values[node], node.meta["read"]):
            raise Refusal(
                "The model's own run decides a close call otherwise than exact arithmetic does, and so takes "
                "other steps. Use other inputs, or name submodules with layers=."
            )
        entry = OPERATORS.get(operator_name(node.target))
        if not is_operator(node.target) or not floating(node):
            continue
        if entry is None or entry.kind not in (Kind.MOVES, Kind.MAKES):
            source = source_of(node)
            name = f"{source.module} {source.name.partition('.')[0].removesuffix('_')}".strip()
            layers.append(Layer(name, partial(run, node), partial(spec, node), given, _first(values[node])))
            spec(node, *given)
    if refused:
        raise Refusal(listed(refused))
    return pytree.tree_map_only(Node, values.__getitem__, traced.outputs), layers


def submodules(
    model: Any, inputs: Sequence[Any], reference: Any, names: Sequence[str] | None
) -> tuple[Any, list[Layer]]:
    """Runs the model itself. Each call of a named submodule is a layer, whose spec is the reference's."""
    if not (isinstance(model, torch.nn.Module) and isinstance(reference, torch.nn.Module)):
        raise UsageError("With reference= or layers=, the model and the reference must be modules.")
    own, theirs = dict(model.named_modules()), dict(reference.named_modules())
    names = [name for name, part in theirs.items() if not any(part.children())] if names is None else names
    if missing := [name for name in names if name not in own or name not in theirs]:
        raise UsageError(f"The model and the reference must both have the submodules {missing}.")
    calls: list[tuple[Any, ...]] = []
    layers: list[Layer] = []

    def before(_: Any, args: Any, keywords: Any) -> None:
        calls.append(pytree.tree_map_only(torch.Tensor, torch.clone, (args, keywords)))

    def after(name: str, _: Any, __: Any, out: Any) -> Any:
        layers.append(_submodule(name, own[name], theirs[name], *calls.pop(), out=_first(out)))
        # The next layer may work in place.
        return pytree.tree_map_only(torch.Tensor, torch.clone, out)

    with ExitStack() as hooks:
        for name in names:
            hooks.callback(own[name].register_forward_pre_hook(before, with_kwargs=True).remove)
            hooks.callback(own[name].register_forward_hook(partial(after, name)).remove)
        return model(*inputs), layers


def _submodule(name: str, module: Any, reference: Any, args: Any, keywords: Any, *, out: Any) -> Layer:
    """Parameters count as inputs, where the module has the same ones as its reference."""
    shapes = [[(key, x.shape) for key, x in each.named_parameters()] for each in (module, reference)]
    shared = dict(module.named_parameters()) if shapes[0] == shapes[1] else {}
    whole = TorchSpec(reference, every_cast=True, parameters=bool(shared))

    def run(*given: Any) -> Any:
        parameters = dict(zip(shared, given[len(args) :], strict=True))
        return torch.func.functional_call(module, parameters, given[: len(args)], keywords)

    def spec(*given: Any) -> Any:
        return next(filter(lambda x: x is not None, pytree.tree_leaves(whole(*given, **keywords))))

    return Layer(name or type(module).__name__, run, spec, [*args, *shared.values()], out)


def _upstream(result: Any, grad: Any, layers: Sequence[Layer]) -> list[Any]:
    """The gradient that reaches each layer's output; None where there is none."""
    outputs, grads = (list(filter(torch.is_tensor, pytree.tree_leaves(each))) for each in (result, grad))
    if [x.shape for x in outputs] != [x.shape for x in grads]:
        raise UsageError(f"grad must have the shapes of the result: {[tuple(x.shape) for x in outputs]}.")
    pairs = [pair for pair in zip(outputs, grads, strict=True) if pair[0].requires_grad]
    live = [layer.out for layer in layers if layer.out.requires_grad]
    if not pairs or not live:
        raise UsageError("grad is given, but the model's result has no gradient.")
    found = iter(torch.autograd.grad([y for y, _ in pairs], live, [g for _, g in pairs], allow_unused=True))
    return [next(found) if layer.out.requires_grad else None for layer in layers]


def _backward(layer: Layer, grad: Any) -> tuple[Any, Any]:
    """The gradients that the layer's own backward gives, and their description."""
    wrt = [at for at, x in enumerate(layer.inputs) if getattr(x, "requires_grad", False)]
    inputs = [_fresh(x, differentiate=at in wrt) for at, x in enumerate(layer.inputs)]
    out = _first(layer.run(*(x.clone() if at in wrt else x for at, x in enumerate(inputs))))
    found = torch.autograd.grad(out, [inputs[at] for at in wrt], grad, materialize_grads=True)
    return tuple(x.clone() for x in found), vjp(layer.spec, wrt=wrt)(*layer.inputs, grad)


def _checks(layers: Sequence[Layer], grads: Sequence[Any]) -> Iterator[tuple[str, Any, Any]]:
    seen: Counter[str] = Counter()
    for layer, grad in zip(layers, grads, strict=True):
        seen[layer.name] += 1
        name = layer.name if seen[layer.name] == 1 else f"{layer.name} #{seen[layer.name]}"
        yield name, layer.out.detach().clone(), layer.spec(*layer.inputs)
        if grad is not None:
            yield f"{name} backward", *_backward(layer, grad)


def check_layers(
    record: Callable[[Sequence[Any]], tuple[Any, list[Layer]]],
    inputs: Sequence[Any],
    grad: Any,
    arithmetic: Arithmetic,
    **demands: Any,
) -> Report:
    with torch.set_grad_enabled(grad is not None):
        result, layers = record(pytree.tree_map(partial(_fresh, differentiate=grad is not None), inputs))
        if not (layers := [layer for layer in layers if layer.out is not None]):
            raise UsageError("The model ran no layer that could be checked.")
        grads = [None] * len(layers) if grad is None else _upstream(result, grad, layers)
        reports = {
            name: judge(out, expected, arithmetic, name=name, **demands)
            for name, out, expected in _checks(layers, grads)
        }
    return combine(list(reports.values()), _parts=reports)
