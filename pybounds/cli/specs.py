"""The spec that a command line names: an op, or a function in a Python file."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from pybounds.errors import UsageError
from pybounds.graph.registry import find_function
from pybounds.registry.project import import_file
from pybounds.running.frameworks import Absent

spec_option = click.option("--spec", metavar="FILE.py:NAME", help="A spec function, in place of OP.")
param_option = click.option(
    "--param", "params", multiple=True, metavar="K=V", help="A parameter of the op, such as axis=-1."
)


def split_words(words: Sequence[str], spec: str | None) -> tuple[str, Callable[..., Any], Sequence[str]]:
    """The name and the function of the op or the spec, and the words that follow it."""
    has_op = bool(words) and "=" not in words[0]
    if has_op == (spec is not None):
        raise UsageError("Give either an op, such as matmul, or --spec FILE.py:NAME.")
    if spec is None:
        return words[0], find_function(words[0]), words[1:]
    return spec.rpartition(":")[2], function_in(spec, "--spec"), words


def function_in(spec: str, flag: str) -> Callable[..., Any]:
    path, _, name = spec.rpartition(":")
    if not Path(path).is_file():
        raise UsageError(f"{flag} takes FILE.py:NAME, and {path or spec} is not such a file.")
    try:
        function = import_file(Path(path)).get(name)
    except Absent as absent:
        raise UsageError(f"{path} cannot be imported: {absent}.") from None
    if not callable(function):
        raise UsageError(f"{path} has no function named {name!r}.")
    return function


def by_position(
    name: str, function: Callable[..., Any], inputs: Sequence[str], params: Mapping[str, Any]
) -> Callable[..., Any]:
    """A spec that takes `inputs` in that order. A function that does not name its inputs gets them so too."""
    signature = inspect.signature(function)
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    if kinds & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.POSITIONAL_ONLY}:
        return partial(function, **params)
    try:
        if twice := params.keys() & set(inputs):
            raise TypeError(f"{twice.pop()} is given both as a tensor and as a parameter")
        signature.bind(**dict.fromkeys(inputs), **params)
    except TypeError as error:
        raise UsageError(f"{name} takes {', '.join(signature.parameters)}: {error}.") from None
    return lambda *arrays: function(**dict(zip(inputs, arrays, strict=True)), **params)
