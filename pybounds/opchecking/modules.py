"""Pairs the parameters of two modules, and lends a module other values for the length of one call."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from pybounds.errors import UsageError


def module_of(function: Any) -> Any:
    """The module that `function` is, or is the `forward` of; otherwise None."""
    if getattr(function, "__name__", "") == "forward":
        function = getattr(function, "__self__", None)
    return function if isinstance(function, torch.nn.Module) else None


def _plain(name: str) -> str:
    """A compiled module keeps the original under this prefix."""
    return name.replace("_orig_mod.", "")


def parameters_of(module: Any) -> dict[str, Any]:
    return {_plain(name): parameter for name, parameter in module.named_parameters()}


def match_parameters(kernel: Any, reference: Any) -> list[list[Any]]:
    """For each parameter of `reference`, those of `kernel` that stand for it: several if it is tied.

    They pair by name. A renamed one pairs with the only other that is left with just the same values.
    """
    left = {_plain(name): x for name, x in kernel.named_parameters(remove_duplicate=False)}
    matched: dict[int, list[Any]] = {id(x): [] for x in reference.parameters()}
    for name, wanted in reference.named_parameters(remove_duplicate=False):
        if (found := left.pop(_plain(name), None)) is not None:
            if _kind(found) != _kind(wanted):
                raise UsageError(
                    f"{name} is {_kind(found)} in the kernel, and {_kind(wanted)} in the reference."
                )
            matched[id(wanted)].append(found)
    missing = []
    for name, wanted in parameters_of(reference).items():
        if not matched[id(wanted)]:
            equal = [key for key, x in left.items() if _kind(x) == _kind(wanted) and torch.equal(x, wanted)]
            matched[id(wanted)] = [left.pop(equal[0])] if len(equal) == 1 else []
            missing += [name] * (len(equal) != 1)
    used = {id(x) for group in matched.values() for x in group}
    extra = [name for name, x in left.items() if id(x) not in used]
    if missing or extra:
        raise UsageError(
            f"The parameters do not pair up. Only the reference has: {', '.join(missing) or 'none'}. "
            f"Only the kernel has: {', '.join(extra) or 'none'}. Give them the same names; or, to keep the "
            "values that they have, pass the kernel as a function: lambda *args: kernel(*args)."
        )
    return [list({id(x): x for x in group}.values()) for group in matched.values()]


def _kind(tensor: Any) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def shared_buffers(kernel: Any, reference: Any) -> dict[int, Any]:
    """What `load_state_dict` would give the kernel's buffers, by their `id`."""
    saved = {_plain(name): x for name, x in reference.state_dict().items() if torch.is_tensor(x)}
    return {
        id(buffer): saved[_plain(name)]
        for name, buffer in kernel.named_buffers()
        if _plain(name) in saved and _kind(saved[_plain(name)]) == _kind(buffer)
    }


@contextmanager
def own_buffers(module: Any, values: Mapping[int, Any]) -> Iterator[list[str]]:
    """Gives `module` copies of its buffers, or of `values`. Afterwards the list names those it changed."""
    held = [
        (f"{prefix}.{name}".lstrip("."), part, name, buffer, values.get(id(buffer), buffer))
        for prefix, part in (() if module is None else module.named_modules())
        for name, buffer in part.named_buffers(recurse=False)
    ]
    changed: list[str] = []
    try:
        for _, part, name, buffer, value in held:
            setattr(part, name, value.detach().to(buffer.device, copy=True))
        yield changed
        changed += [label for label, part, name, _, value in held if not same(getattr(part, name), value)]
    finally:
        for _, part, name, buffer, _ in held:
            setattr(part, name, buffer)


def same(one: Any, other: Any) -> bool:
    """Whether two tensors hold the same values. One NaN is as good as another."""
    if not torch.is_tensor(one) or one.shape != other.shape:
        return False
    other = other.to(one.device)
    return bool(((one == other) | ((one != one) & (other != other))).all())


@contextmanager
def lent(loans: Sequence[tuple[Any, Any, bool]]) -> Iterator[None]:
    """Takes (parameter, value, whether it needs a gradient). Every reference to the parameter sees it."""
    with ExitStack() as stack:
        for parameter, value, needed in loans:
            stack.callback(_assign, parameter, parameter.data, parameter.requires_grad, parameter.grad)
            _assign(parameter, value, needed, None)
        yield


def _assign(parameter: Any, data: Any, requires_grad: bool, grad: Any) -> None:
    parameter.data, parameter.grad = data, grad
    parameter.requires_grad_(requires_grad)
    # A module that caches a packed weight by its version must see the change.
    torch.autograd.graph.increment_version(parameter)
