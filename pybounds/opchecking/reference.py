"""What the reference does to the example: its outputs, its in-place updates, and the specs of both passes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pybounds.errors import UsageError
from pybounds.gradients.vjp import Vjp
from pybounds.opchecking.arguments import Arguments, tensors_of
from pybounds.opchecking.modules import lent, module_of, own_buffers, same


class Flat(torch.nn.Module):  # type: ignore[misc]
    """The reference as a function of the call's tensors. It returns its results, then what it updated."""

    def __init__(self, reference: Callable[..., Any], arguments: Arguments) -> None:
        super().__init__()
        module = module_of(reference)
        self.reference = reference if module is None else module
        self.arguments = arguments
        self.updated: list[int] = []

    def forward(self, *tensors: Any) -> Any:
        results = tensors_of(self.arguments.call(self.reference, tensors))
        return (*results.values(), *(tensors[at] for at in self.updated))


@dataclass(frozen=True, eq=False)
class Behaviour:
    outputs: dict[str, Any]
    """The tensors that the reference returned, and then those that it updated, by name."""
    returns: bool
    updated: list[int]
    """The positions of the tensors that it changed in place."""
    updated_buffers: list[str]


def observe(flat: Flat, tensors: Sequence[Any], differentiated: Sequence[int]) -> Behaviour:
    """Runs the reference once, on `tensors`, and leaves its module as it was."""
    with torch.enable_grad():
        tensors = [x.requires_grad_().clone() if at in differentiated else x for at, x in enumerate(tensors)]
    before = [(x._version, x.detach().clone(), x.grad_fn) for x in tensors]
    parameters = [
        (x, x.detach().clone(), at in differentiated) for at, x in enumerate(flat.parameters(), len(tensors))
    ]
    try:
        with own_buffers(flat, {}) as changed, lent(parameters), torch.enable_grad():
            results = tensors_of(flat.arguments.call(flat.reference, tensors))
    except Exception as error:
        raise UsageError(f"The reference raised {type(error).__name__} on the example: {error}") from error
    # A write through `.data` leaves the version as it was.
    updated = [
        at for at, x in enumerate(tensors) if x._version != before[at][0] or not same(x, before[at][1])
    ]
    untracked = {id(tensors[at]) for at in updated if tensors[at].grad_fn is before[at][2]}
    if not (results or updated) or not all(map(torch.is_tensor, results.values())):
        raise UsageError(
            "The reference must return a torch tensor, or a tuple, list or dict of them, or update an "
            "argument in place. For a spec that is written in pybounds' own ops, use probe."
        )
    outputs = results | {flat.arguments.slots[at].name: tensors[at] for at in updated}
    # An optimiser's step, under `no_grad`, has no backward pass.
    outputs = {name: x.detach() if id(x) in untracked else x for name, x in outputs.items()}
    return Behaviour(outputs, bool(results), updated, [name.removeprefix("reference.") for name in changed])


def named(outputs: Mapping[str, Any]) -> Any:
    """A result alone stays bare, so that reports call it `out`."""
    return outputs[""] if list(outputs) == [""] else {name or "result": x for name, x in outputs.items()}


@dataclass(frozen=True, eq=False)
class Outputs:
    """The spec that gives the outputs at `positions`, in a tuple."""

    traced: Callable[..., Any]
    positions: tuple[int, ...]

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        described = self.traced(*inputs)
        return tuple(described[at] for at in self.positions)


@dataclass(frozen=True, eq=False)
class Forward:
    traced: Callable[..., Any]
    names: tuple[str, ...]

    def __call__(self, *inputs: Any) -> Any:
        return named(dict(zip(self.names, self.traced(*inputs), strict=True)))


@dataclass(frozen=True)
class Backward(Vjp):
    """Gives the gradients by name, so that a report says which is wrong."""

    names: tuple[str, ...]

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return dict(zip(self.names, super().__call__(*arguments, **options), strict=True))
