"""What a traced node is called, and what tracing noted on it."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch


@dataclass(frozen=True, eq=False)
class Source:
    """One call that the reference itself made. Its parts, if PyTorch defines it by others, share this."""

    name: str
    frozen: bool
    """Whether it ran under `torch.no_grad`."""
    module: str
    """The name of the innermost submodule that was running."""


@cache
def operator_name(target: Any) -> str:
    """Such as `add.Tensor`, or `exp` for a default overload. Another library's keeps its prefix."""
    name = str(target) if is_operator(target) else target.__name__
    return name.removeprefix("aten.").removesuffix(".default")


def is_operator(target: Any) -> bool:
    """Whether PyTorch defines it, rather than the tracer."""
    return isinstance(target, torch._ops.OpOverload)


def source_of(node: Any) -> Source:
    source: Source = node.meta["source"]
    return source


def examples(*nodes: Any) -> list[Any]:
    """Tensors with no data, of the shapes and types of these nodes' results."""
    values = (node.meta["val"] for node in nodes)
    parts = (x for value in values for x in (value if isinstance(value, tuple | list) else [value]))
    return [x for x in parts if isinstance(x, torch.Tensor)]


def floating(*nodes: Any) -> bool:
    return any(x.dtype.is_floating_point or x.dtype.is_complex for x in examples(*nodes))
