"""Checks a node that was read as data, as an op's own function checks its arguments."""

from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from pybounds.errors import UsageError
from pybounds.graph.description import Description


def validate(node: Description) -> None:
    primitive = node.primitive
    counts = primitive.operands if isinstance(primitive.operands, range) else [primitive.operands]
    if len(node.inputs) not in counts:
        raise UsageError(f"{node.op} cannot take {len(node.inputs)} operands.")
    types, required = _fields(primitive.params)
    if missing := required - node.params.keys():
        raise UsageError(f"{node.op} lacks the parameters {', '.join(sorted(missing))}.")
    for name, value in node.params.items():
        if name not in types or not _fits(value, types[name]):
            raise UsageError(f"{node.op} cannot take the parameter {name}={value!r}.")
    if not _fits(node.shape, tuple[int, ...]) or min(node.shape, default=0) < 0:
        raise UsageError(f"{node.op} cannot have the shape {node.shape!r}.")
    if (shape := primitive.shape(node)) != node.shape:
        raise UsageError(f"{node.op} gives the shape {shape} from these operands, not {node.shape}.")


@cache
def _fields(params: Any) -> tuple[dict[str, Any], frozenset[str]]:
    return get_type_hints(params), params.__required_keys__


def _fits(value: Any, kind: Any) -> bool:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(kinds) == len(value) and all(map(_fits, value, kinds))
    return type(value) in ((float, int) if kind is float else (kind or NoneType,))
