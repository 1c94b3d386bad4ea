"""The kernel as `probe` calls it: a function of flat tensors, forward or through autograd."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from pybounds.opchecking.arguments import tensors_of
from pybounds.opchecking.checks import name_of
from pybounds.opchecking.modules import lent, match_parameters, module_of, own_buffers, same, shared_buffers
from pybounds.opchecking.reference import named

if TYPE_CHECKING:
    from pybounds.opchecking.problem import Problem


class Call:
    def __init__(self, kernel: Callable[..., Any], problem: "Problem") -> None:
        self.__wrapped__, self.problem = kernel, problem
        self.__name__ = name_of(kernel)
        self.notes: list[str] = []
        self._module, reference = module_of(kernel), module_of(problem.flat.reference)
        self._parameters = match_parameters(self._module, reference) if problem.parameters else []
        both = self._module is not None and reference is not None
        self._buffers = shared_buffers(self._module, reference) if both else {}

    @contextmanager
    def running(self, tensors: Sequence[Any]) -> Iterator[tuple[dict[str, Any], list[list[Any]]]]:
        """Calls the kernel. Gives its outputs by name, and for each tensor the leaves that stand for it."""
        problem, count = self.problem, len(self.problem.flat.arguments.slots)
        updated, wanted = problem.behaviour.updated, problem.differentiated
        tensors = [x.to(device) for x, device in zip(tensors, problem.devices, strict=True)]
        given = list(tensors[:count])
        leaves: list[list[Any]] = [*([] for _ in given), *self._parameters]
        for at in filter(count.__gt__, wanted):
            # Autograd forbids updating a leaf, so a tensor that is updated gets a history.
            leaf = (given[at].clone() if at in updated else given[at].detach()).requires_grad_()
            with torch.enable_grad():
                given[at] = given[at].detach().copy_(leaf) if at in updated else leaf
            leaves[at] = [leaf]
        held = [(x, tensors[at], at in wanted) for at in range(count, len(tensors)) for x in leaves[at]]
        with own_buffers(self._module, self._buffers), lent(held), torch.set_grad_enabled(bool(wanted)):
            returned = problem.flat.arguments.call(self.__wrapped__, given)
            results = tensors_of(returned) if problem.behaviour.returns else {}
            yield results | {problem.slots[at].name: given[at] for at in updated}, leaves


class ForwardCall(Call):
    def __call__(self, *tensors: Any) -> Any:
        with self.running(tensors) as (outputs, _):
            # An output may be a parameter itself, whose memory is about to be taken back.
            return named({name: x.detach() if torch.is_tensor(x) else x for name, x in outputs.items()})


class BackwardCall(Call):
    """Takes the upstream gradients after the inputs."""

    def __init__(self, kernel: Callable[..., Any], problem: "Problem") -> None:
        super().__init__(kernel, problem)
        self.__name__ += " backward"

    def __call__(self, *tensors: Any) -> dict[str, Any]:
        problem = self.problem
        inputs, upstream = tensors[: len(problem.slots)], tensors[len(problem.slots) :]
        with self.running(inputs) as (outputs, leaves):
            pairs = [
                (outputs[name], grad.to(outputs[name].device))
                for name, grad in zip(problem.differentiable, upstream, strict=True)
                if getattr(outputs[name], "requires_grad", False)
            ]
            if not pairs:
                raise RuntimeError(
                    "its result has no grad_fn, so it has no backward pass. To check the forward pass "
                    "alone, pass backward=False"
                )
            results, grads = zip(*pairs, strict=True)
            wanted = [leaf for at in problem.differentiated for leaf in leaves[at]]
            with self._watching(inputs, upstream):
                found = iter(torch.autograd.grad(results, wanted, grads, allow_unused=True))
                gradients = [
                    self._total(at, [next(found) for _ in leaves[at]], inputs[at])
                    for at in problem.differentiated
                ]
        return dict(zip(problem.gradient_names, gradients, strict=True))

    def _total(self, at: int, parts: Sequence[Any], like: Any) -> Any:
        """A copy, since a gradient may lie in the memory of the upstream one."""
        first, *others = [part for part in parts if part is not None] or [None]
        if first is None:
            self._note(
                f"The kernel gives {self.problem.slots[at].name} no gradient, which counts as zero. "
                "backward=[names] says which gradients to check."
            )
            return torch.zeros_like(like)
        return sum((part.to_dense() for part in others), first.to_dense().clone())

    @contextmanager
    def _watching(self, inputs: Sequence[Any], upstream: Sequence[Any]) -> Iterator[None]:
        """Many backward kernels save memory by overwriting what they are given. That is noted, and undone."""
        names = [slot.name for slot in self.problem.flat.arguments.slots]
        watched = [*zip(names, inputs, strict=False), *(("the upstream gradient", x) for x in upstream)]
        before = [_unexpanded(x).clone() for _, x in watched]
        yield
        for (name, x), old in zip(watched, before, strict=True):
            if not same(_unexpanded(x), old):
                _unexpanded(x).copy_(old)
                self._note(f"The kernel overwrites {name}, which is safe only if nothing else reads it.")

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def _unexpanded(x: Any) -> Any:
    """One element along each axis that is broadcast."""
    return x.detach()[tuple(slice(None if stride else 1) for stride in x.stride())]
