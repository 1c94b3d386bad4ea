"""The spec of a backward kernel, from the spec of its forward one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pybounds.arrays.convert import is_array
from pybounds.errors import UsageError
from pybounds.gradients.reverse import differentiable, pull_back
from pybounds.graph.description import Description, describe
from pybounds.rules.operands import checked_integers


def vjp(
    spec: Callable[..., Any], *, wrt: int | Sequence[int] | None = None, outputs: int = 1
) -> Callable[..., tuple[Description | None, ...]]:
    """A spec from `(*inputs, grad)` to the gradient of each input, or None for one that has none.

    `wrt` picks the inputs, by position, whose gradients the kernel returns. If `spec` gives several
    results, either `grad` is a tuple or dict like them, or `outputs` gradients follow the inputs.
    Keywords go to `spec`.
    """
    if not callable(spec):
        raise UsageError("vjp takes a spec, such as pybounds.softmax or a function of descriptions.")
    if isinstance(outputs, bool) or not isinstance(outputs, int) or outputs < 1:
        raise UsageError(f"outputs must be a positive integer, not {outputs!r}.")
    return Vjp(spec, None if wrt is None else checked_integers("The positions in wrt", wrt), outputs)


@dataclass(frozen=True)
class Vjp:
    spec: Callable[..., Any]
    wrt: tuple[int, ...] | None
    outputs: int

    @property
    def __name__(self) -> str:
        return f"vjp({getattr(self.spec, '__name__', 'spec')})"

    def __call__(self, *arguments: Any, **options: Any) -> tuple[Description | None, ...]:
        if len(arguments) <= self.outputs:
            raise UsageError(f"{self.__name__} takes the forward inputs, and then the upstream gradient.")
        inputs, given = as_leaves(arguments[: -self.outputs]), arguments[-self.outputs :]
        chosen = range(len(inputs)) if self.wrt is None else self.wrt
        if wrong := [place for place in chosen if not -len(inputs) <= place < len(inputs)]:
            raise UsageError(f"wrt names input {wrong[0]}, and there are {len(inputs)} inputs.")
        results, grads = _paired(self.spec(*inputs, **options), given[0] if self.outputs == 1 else given)
        leaves = [inputs[place] for place in chosen if has_gradient(inputs[place])]
        found = iter(pull_back(results, grads, leaves))
        return tuple(next(found) if has_gradient(inputs[place]) else None for place in chosen)


def has_gradient(x: Any) -> bool:
    return isinstance(x, Description) and differentiable(x)


def as_leaves(inputs: Sequence[Any]) -> list[Any]:
    """Each array as a description of its own, even one that is passed twice. Other values are kept."""
    leaves: list[Any] = []
    for x in inputs:
        leaf = describe(x) if is_array(x) else x
        if isinstance(leaf, Description) and leaf.origin is not None:
            leaf = replace(leaf, origin=None)
        repeated = isinstance(leaf, Description) and any(leaf is earlier for earlier in leaves)
        leaves.append(replace(leaf) if repeated else leaf)
    return leaves


def _paired(results: Any, grads: Any) -> tuple[list[Description], list[Description]]:
    """The spec's results, each with its upstream gradient. A gradient of None leaves a result out."""
    if isinstance(results, Mapping):
        if isinstance(grads, Mapping) and set(grads) == set(results):
            grads = [grads[key] for key in results]
        results = list(results.values())
    several = results if isinstance(results, tuple | list) else [results]
    grads = grads if isinstance(grads, tuple | list) else [grads]
    if len(several) != len(grads) or any(isinstance(grad, Mapping) for grad in grads):
        raise UsageError(
            f"The spec gives {len(several)} results, and each needs an upstream gradient. Pass a tuple or "
            f"dict like them, or use vjp(spec, outputs={len(several)}), or a spec that picks one result."
        )
    pairs = [
        (describe(y), describe(grad)) for y, grad in zip(several, grads, strict=True) if grad is not None
    ]
    for y, grad in pairs:
        if y.shape != grad.shape:
            raise UsageError(f"The upstream gradient has shape {grad.shape}, and the spec gives {y.shape}.")
    return [y for y, _ in pairs], [grad for _, grad in pairs]
