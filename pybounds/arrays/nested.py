"""Nested results: an array or a description, or tuples, lists and dicts of them. None is a missing one."""

from collections.abc import Callable, Mapping
from typing import Any


def named_leaves(nested: Any, name: str = "out") -> dict[str, Any]:
    """Each leaf under its path, such as `out.0` or `out.lse`. One alone is plain `out`."""
    if not isinstance(nested, Mapping | tuple | list):
        return {} if nested is None else {name: nested}
    parts = nested.items() if isinstance(nested, Mapping) else enumerate(nested)
    return {path: leaf for key, part in parts for path, leaf in named_leaves(part, f"{name}.{key}").items()}


def leaves(nested: Any) -> list[Any]:
    return list(named_leaves(nested).values())


def map_leaves(change: Callable[[Any], Any], nested: Any) -> Any:
    """The same nesting, in dicts and tuples, around `change(leaf)`."""
    if isinstance(nested, Mapping):
        return {key: map_leaves(change, part) for key, part in nested.items()}
    if isinstance(nested, tuple | list):
        return tuple(map_leaves(change, part) for part in nested)
    return None if nested is None else change(nested)
