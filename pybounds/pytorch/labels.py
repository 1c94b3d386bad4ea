"""What a traced node is called, and what tracing noted on it."""

from typing import Any

SOURCE, FROZEN = "pybounds_source", "pybounds_frozen"


def operator_name(target: Any) -> str:
    """Such as `add.Tensor`, or `exp` for a default overload. Another library's keeps its prefix."""
    return str(target).removeprefix("aten.").removesuffix(".default")


def source_name(node: Any) -> str:
    """The operator that the reference itself called, of which `node` may be one part."""
    return str(node.meta.get("custom", {}).get(SOURCE) or operator_name(node.target))


def is_frozen(node: Any) -> bool:
    """Whether the reference runs it under `torch.no_grad`."""
    return bool(node.meta.get("custom", {}).get(FROZEN))
