"""A reference as a functional graph of ATen operators, by `torch.export`."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from pybounds.errors import Refusal
from pybounds.pytorch.labels import FROZEN, SOURCE, operator_name
from pybounds.pytorch.operators import OPERATORS


def _label(graph: Any) -> None:
    """Notes on each operator what decomposing it would lose. Its parts inherit the notes."""
    for node in graph.nodes:
        name = operator_name(node.target)
        # A `no_grad` or `autocast` block is one node here, and its operators keep their own names.
        node.meta["custom"] = {
            SOURCE: None if name.startswith("wrap_with_") else name,
            FROZEN: name == "wrap_with_set_grad_enabled" and not node.args[0],
        }


@dataclass(frozen=True)
class Trace:
    program: Any
    """A `torch.export.ExportedProgram`."""

    def bind(self, arguments: Any, replaced: Mapping[int, Any]) -> dict[Any, Any]:
        """A value for each placeholder. `replaced` stands in for parameters, by their `id`."""
        given, held = iter(pytree.tree_leaves(arguments)), self.program.state_dict | self.program.constants
        values = (
            next(given) if spec.kind == InputKind.USER_INPUT else held.get(spec.target)
            for spec in self.program.graph_signature.input_specs
        )
        placeholders = self.program.graph.find_nodes(op="placeholder")
        return {node: replaced.get(id(x), x) for node, x in zip(placeholders, values, strict=True)}

    def _results(self, kind: Any) -> list[Any]:
        (returned,) = self.program.graph.find_nodes(op="output")[0].args
        specs = self.program.graph_signature.output_specs
        return [node for node, spec in zip(returned, specs, strict=True) if spec.kind == kind]

    @property
    def outputs(self) -> Any:
        """The nodes of the result, in its structure; with no result, those of inputs changed in place."""
        result = pytree.tree_unflatten(self._results(OutputKind.USER_OUTPUT), self.program.call_spec.out_spec)
        if result is None and (changed := self._results(OutputKind.USER_INPUT_MUTATION)):
            return changed[0] if len(changed) == 1 else tuple(changed)
        return result

    def steps(self) -> Iterator[Any]:
        """The operators that the outputs depend on, in order."""
        needed = {node for node in pytree.tree_leaves(self.outputs) if isinstance(node, torch.fx.Node)}
        for node in reversed(self.program.graph.nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        return (node for node in self.program.graph.nodes if node in needed and node.op == "call_function")


@cache
def _decompositions() -> dict[Any, Any]:
    """PyTorch's own definitions of the operators that have no lowering."""
    table = torch.export.default_decompositions()
    return {op: define for op, define in table.items() if operator_name(op) not in OPERATORS}


def trace(reference: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Trace:
    """Only the shapes, types and devices of the tensors among the arguments matter."""
    module = reference
    if not isinstance(module, torch.nn.Module):
        forward = {"forward": lambda _, *given, **named: reference(*given, **named)}
        module = type("Reference", (torch.nn.Module,), forward)()
    try:
        with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.enable_grad():
            program = torch.export.export(module, tuple(args), dict(keywords), strict=False)
            _label(program.graph)
            return Trace(program.run_decompositions(dict(_decompositions())))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise Refusal(
            f"PyTorch could not trace the reference ({type(error).__name__}: {cause}). It must run on inputs "
            "of these shapes and types, and must not branch on their values."
        ) from error
