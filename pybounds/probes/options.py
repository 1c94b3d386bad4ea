"""Checks and normalises single arguments of `probe`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pybounds.arrays.convert import Array, is_array, to_numpy
from pybounds.arrays.dtypes import dtype_name, numpy_dtype
from pybounds.errors import UsageError
from pybounds.probes.inputs import Input
from pybounds.probes.sizes import Binding
from pybounds.running.layouts import Placement


@dataclass(frozen=True, eq=False)
class Example:
    """The caller's own value for an input, and its strides."""

    array: Array
    at: Placement


def flag(keyword: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{keyword} is True or False, not {value!r}.")
    return value


def words_of(keyword: str, given: Any) -> tuple[str, ...]:
    words = (given,) if isinstance(given, str) else () if given is None else given
    if not isinstance(words, list | tuple | set | frozenset) or not all(isinstance(w, str) for w in words):
        raise UsageError(f"{keyword} is a name or a list of names, not {given!r}.")
    return tuple(sorted(set(words)))


def examples_of(given: Any, inputs: Mapping[str, Input], sizes: Binding) -> dict[str, Example]:
    if given is None:
        return {}
    if isinstance(given, list | tuple) and len(given) == len(inputs):
        given = dict(zip(inputs, given, strict=True))
    if not isinstance(given, Mapping) or given.keys() - inputs.keys():
        raise UsageError(f"example has an array or None for each of {', '.join(inputs)}.")
    examples = {}
    for name, array in given.items():
        if array is None:
            continue
        dtype, shape = inputs[name].dtype, inputs[name].bound_shape(sizes)
        if not is_array(array) or (dtype_name(array.dtype), tuple(array.shape)) != (dtype, shape):
            raise UsageError(f"The example of {name} must be a {dtype} array of shape {shape}.")
        examples[name] = Example(to_numpy(array).copy(), Placement.of(array))
    return examples


def dtype_names(dtypes: Any) -> Any:
    if isinstance(dtypes, Mapping):
        return {key: dtype_names(dtype) for key, dtype in dtypes.items()}
    if isinstance(dtypes, tuple | list):
        return tuple(map(dtype_names, dtypes))
    return None if dtypes is None else dtype_name(numpy_dtype(dtypes))


def argument_names(spec: Callable[..., Any], inputs: Any, given: Sequence[Input]) -> list[str]:
    """The spec's own names for its parameters, where it has them. A case file keeps `out` for itself."""
    read = [index for index, x in enumerate(given) if x.role != "out"]
    try:
        signature = inspect.signature(spec)
    except (TypeError, ValueError):
        bound = {}
    else:
        try:
            bound = {index: name for name, index in signature.bind(*read).arguments.items() if index in read}
        except TypeError as error:
            raise UsageError(f"The spec cannot take {len(read)} inputs: {error}.") from None
    if isinstance(inputs, Mapping):
        bound = dict(enumerate(map(str, inputs)))
    names = [bound.get(index, "out") for index in range(len(given))]
    return [f"arg{index}" if name.partition(".")[0] == "out" else name for index, name in enumerate(names)]
