"""Case files: a kernel's inputs and outputs, with what it should compute and its declared arithmetic."""

import inspect
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from pybounds.arithmetic.declared import Arithmetic, declare
from pybounds.arrays.convert import Array, to_numpy
from pybounds.errors import UsageError
from pybounds.files import safetensor
from pybounds.files.limits import parse_json
from pybounds.graph.description import describe
from pybounds.graph.registry import FUNCTIONS, find_function, unknown_op
from pybounds.graph.serialise import from_graph, to_graph
from pybounds.judge.compare import judge
from pybounds.judge.demands import Demands
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict, worst
from pybounds.judge.work import require_bounded_work, require_few_steps

VERSION = 1
SUFFIX = ".safetensors"

_KEYS = ("version", "op", "params", "spec", "arithmetic")
_JSON_NOTES = ("finding", "strides", "offset", "arguments")


@dataclass(frozen=True)
class Case:
    inputs: dict[str, Array]
    expected: Any
    """A description, or a tuple or dict of them."""
    out: Any
    """Shaped like `expected`; None if the file holds no output."""
    arithmetic: Arithmetic
    notes: dict[str, str] = field(default_factory=dict)
    """The rest of the metadata."""
    from_graph: bool = False
    """Its steps were read as data, so no op has checked their shapes and parameters."""

    def judge(self, **keywords: Any) -> Report:
        """The verdict on the recorded output. The keywords override the declared arithmetic."""
        demands = {key.name: keywords.pop(key.name) for key in fields(Demands) if key.name in keywords}
        arithmetic = declare(self.arithmetic, keywords)
        if finding := self._finding():
            return Report(
                verdict=worst([finding[0], Verdict.MISMATCH]), message=finding[1], worst_ratio=math.inf
            )
        if arithmetic.profile is None:
            raise UsageError("The case declares no profile, and a file has no device. Pass --profile.")
        try:
            return judge(self.out, self.expected, arithmetic, **demands)
        except (ValueError, LookupError, TypeError) as error:
            if isinstance(error, UsageError) or not self.from_graph:
                raise
            raise UsageError(f"The steps of the spec graph do not fit together: {error!r}.") from error

    def _finding(self) -> tuple[Verdict, str] | None:
        """A fault that no output shows, such as an input that the kernel changed, is stored in words."""
        if not self.notes.get("finding", "").startswith("{"):
            return None
        try:
            finding = json.loads(self.notes["finding"])
            return Verdict(finding["verdict"]), f"as recorded, {finding['message']}"
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"The case's finding is malformed: {error!r}.") from None


def call_op(name: str, tensors: Mapping[str, Array], params: Mapping[str, Any]) -> Any:
    """An op's description, from arrays and parameters named as in its signature."""
    function = find_function(name)
    described = {key: replace(describe(array), name=key) for key, array in tensors.items()}
    signature = inspect.signature(function)
    try:
        signature.bind(**described, **params)
    except TypeError as error:
        raise UsageError(f"{name} takes {', '.join(signature.parameters)}: {error}.") from None
    return function(**described, **params)


def read_case(path: Path) -> Case:
    stored, metadata = safetensor.read(path)
    tensors = stored.readable

    def entry(key: str, kind: type, default: Any) -> Any:
        try:
            value = parse_json(metadata[key], f"{path}: its {key}") if key in metadata else default
        except UsageError:
            raise
        except ValueError as error:
            raise UsageError(f"{path}: its {key} is not JSON: {error}.") from None
        if type(value) is not kind:
            raise UsageError(f"{path}: its {key} must be a JSON {'number' if kind is int else 'object'}.")
        return value

    if not 1 <= (version := entry("version", int, 1)) <= VERSION:
        raise UsageError(f"{path} has case format version {version}; this pybounds reads up to {VERSION}.")
    inputs = {name: array for name, array in tensors.items() if name.partition(".")[0] != "out"}
    for name in stored.keys() - tensors.keys():
        # A tensor of an unknown type is passed over only if nothing could refer to it.
        if name.partition(".")[0] == "out" or _refers_to(metadata, name):
            raise stored.unreadable(name)
    for key in _JSON_NOTES:
        with suppress(json.JSONDecodeError):
            parse_json(metadata.get(key, "0"), f"{path}: its {key}")
    if "spec" in metadata:
        require_few_steps(metadata["spec"], tensors.values(), str(path))
        expected = from_graph(entry("spec", dict, {}), inputs)
    elif "op" not in metadata:
        raise UsageError(f"{path} is not a case file: its metadata has neither op nor spec.")
    elif metadata["op"] not in FUNCTIONS:
        raise unknown_op(metadata["op"])
    else:
        expected = call_op(metadata["op"], inputs, entry("params", dict, {}))
        order = inspect.signature(FUNCTIONS[metadata["op"]]).parameters
        inputs = {name: inputs[name] for name in order if name in inputs} | inputs
    require_bounded_work(expected, tensors.values(), str(path))
    notes = {key: value for key, value in metadata.items() if key not in _KEYS}
    arithmetic = declare(None, entry("arithmetic", dict, {}))
    out = gather_outputs(tensors, expected)
    found, given = name_outputs(out), [name for name in tensors if name not in inputs]
    # Where an output is missing as well, the verdict says so.
    if len(name_outputs(expected)) == len(found) < len(given) and "finding" not in notes:
        raise UsageError(f"{path} has the outputs {', '.join(given)}, but its op gives {', '.join(found)}.")
    return Case(inputs, expected, out, arithmetic, notes, from_graph="spec" in metadata)


def _refers_to(metadata: Mapping[str, str], tensor: str) -> bool:
    if "spec" in metadata:
        return json.dumps(tensor) in metadata["spec"]
    return (
        metadata.get("op") in FUNCTIONS and tensor in inspect.signature(FUNCTIONS[metadata["op"]]).parameters
    )


def write_case(path: Path, case: Case) -> None:
    graph, arrays = to_graph(case.expected)
    inputs = {name: to_numpy(array) for name, array in case.inputs.items()}
    entries = {"version": VERSION, "spec": graph, "arithmetic": case.arithmetic.to_dict()}
    metadata = case.notes | {key: json.dumps(value, allow_nan=False) for key, value in entries.items()}
    outputs = {name: to_numpy(array) for name, array in name_outputs(case.out).items()}
    safetensor.write(path, arrays | inputs | outputs, metadata)


def name_outputs(out: Any, name: str = "out") -> dict[str, Any]:
    """Each array or description in a tuple or dict, as `out.NAME`; one alone is `out`."""
    if not isinstance(out, Mapping | tuple | list):
        return {} if out is None else {name: out}
    parts = out.items() if isinstance(out, Mapping) else enumerate(out)
    return {
        inner: array for key, part in parts for inner, array in name_outputs(part, f"{name}.{key}").items()
    }


def gather_outputs(tensors: Mapping[str, Array], expected: Any, name: str = "out") -> Any:
    """The tensors named `out` or `out.NAME`, arranged like `expected`."""
    if isinstance(expected, Mapping):
        return {key: gather_outputs(tensors, part, f"{name}.{key}") for key, part in expected.items()}
    if not isinstance(expected, tuple | list):
        return tensors.get(name)
    # A named tuple's outputs go by place or by name, and the first may be plain `out`.
    names = getattr(expected, "_fields", [None] * len(expected))
    found = []
    for place, (alias, part) in enumerate(zip(names, expected, strict=True)):
        keys = [f"{name}.{place}", f"{name}.{alias}", *[name] * (place == 0)]
        found.append(gather_outputs(tensors, part, next((key for key in keys if key in tensors), keys[0])))
    return tuple(found)
