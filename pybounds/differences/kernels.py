"""Calls a forward and a backward kernel, in the framework that their inputs belong to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array, is_array, to_numpy
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.arrays.nested import map_leaves, named_leaves
from pybounds.errors import UsageError
from pybounds.running.frameworks import Framework
from pybounds.running.launch import Kernel as Kernel
from pybounds.running.launch import Launch
from pybounds.running.layouts import Placement, placement


class StrayWrite(Exception):
    """The kernel wrote outside a buffer."""


@dataclass(frozen=True)
class Gradients:
    """What one call of the backward pass gave."""

    arrays: Any
    """A tuple with a NumPy array or None for each input, or else whatever it returned."""
    reached: bool
    """Whether the kernel saw the upstream gradient in the layout that was asked for."""


class Kernels:
    """Takes and returns NumPy arrays. Every call gets fresh copies, so a kernel may overwrite them."""

    def __init__(self, forward: Kernel, backward: Kernel | None, inputs: Sequence[Any]) -> None:
        self.framework = Framework.of(next(filter(is_array, inputs)))
        if self.framework.name == "numpy" and backward is None:
            raise UsageError("NumPy has no autograd, so pass the backward kernel as backward=.")
        self._forward, self._backward = forward, backward
        self.inputs = [np.array(to_numpy(x), order="K") if is_array(x) else x for x in inputs]

    def forward(self, inputs: Sequence[Any]) -> Any:
        return self._call(self._forward, inputs)

    def backward(self, grads: Sequence[Array], layout: str) -> Gradients:
        count, kept = len(self.inputs), self.framework.has_buffers

        def gradients(*given: Any) -> Any:
            nonlocal kept
            if self._backward is not None:
                found = self._backward(*given)
            elif self.framework.name == "torch":
                found, kept = self._by_torch(list(given[:count]), list(given[count:]))
            else:
                found = self._by_jax(list(given[:count]), list(given[count:]))
            return [found] if is_array(found) else found

        return Gradients(self._call(gradients, self.inputs, grads, layout), kept or layout == "contiguous")

    def _call(
        self, kernel: Kernel, inputs: Sequence[Any], grads: Sequence[Array] = (), layout: str = ""
    ) -> Any:
        values = {f"input {index}": x for index, x in enumerate(inputs)}
        laid = {name: Placement.of(x) for name, x in values.items() if is_array(x)}
        for index, grad in enumerate(grads):
            name = f"upstream gradient {index}"
            values[name], laid[name] = grad, placement(grad.shape, layout)
        launch = Launch(self.framework, values, laid)
        # Copies, since a kernel may reuse its outputs.
        out = map_leaves(lambda leaf: np.array(to_numpy(leaf)) if is_array(leaf) else leaf, launch(kernel))
        if stray := launch.stray_write():
            raise StrayWrite(stray)
        return out

    def _by_torch(self, inputs: list[Any], upstream: list[Any]) -> tuple[list[Any], bool]:
        torch = self.framework.module
        leaves = {index: inputs[index].detach().requires_grad_() for index in real_places(self.inputs)}
        with torch.enable_grad():
            # A clone is no leaf, so the kernel may work in place.
            given = [leaves[index].clone() if index in leaves else x for index, x in enumerate(inputs)]
            outputs = [y for y in named_leaves(self._forward(*given)).values() if y.is_floating_point()]
        pairs = [(y, grad) for y, grad in zip(outputs, upstream, strict=True) if y.requires_grad]
        if not pairs:
            raise UsageError("The kernel's output has no autograd graph. Pass its backward as backward=.")
        outputs, upstream = map(list, zip(*pairs, strict=True))
        strided: list[bool] = []
        for node in _kernel_nodes(outputs, torch):
            node.register_prehook(
                lambda grads: strided.extend(g is not None and not g.is_contiguous() for g in grads)
            )
        found = torch.autograd.grad(outputs, list(leaves.values()), upstream, materialize_grads=True)
        by_index = dict(zip(leaves, found, strict=True))
        return [by_index.get(index) for index in range(len(inputs))], any(strided)

    def _by_jax(self, inputs: list[Any], upstream: list[Any]) -> list[Any]:
        places = real_places(self.inputs)

        def forward(*varied: Any) -> list[Any]:
            by_index = dict(zip(places, varied, strict=True))
            outputs = named_leaves(self._forward(*(by_index.get(index, x) for index, x in enumerate(inputs))))
            return [y for y in outputs.values() if is_float(dtype_name(y.dtype))]

        _, pull_back = self.framework.module.vjp(forward, *(inputs[index] for index in places))
        by_index = dict(zip(places, pull_back(upstream), strict=True))
        return [by_index.get(index) for index in range(len(inputs))]


def real_places(inputs: Sequence[Any]) -> list[int]:
    """The inputs that have a gradient."""
    return [index for index, x in enumerate(inputs) if is_array(x) and is_float(dtype_name(x.dtype))]


def _kernel_nodes(outputs: Sequence[Any], torch: Any) -> list[Any]:
    """The autograd nodes that run the user's own backward, or with none, those of the outputs."""
    seen: dict[Any, None] = {}
    pending = [y.grad_fn for y in outputs]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen[node] = None
            pending += [following for following, _ in node.next_functions]
    own = [node for node in seen if isinstance(node, torch.autograd.function.BackwardCFunction)]
    # torch.compile restrides a gradient after the hook has seen it.
    nodes = own or [y.grad_fn for y in outputs if y.grad_fn]
    return [node for node in nodes if not node.name().startswith("CompiledFunction")]
