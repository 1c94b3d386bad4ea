"""One call of a kernel, and the verdict on it."""

import math
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.convert import Array, is_array, native, shares_memory, snapshot, to_numpy
from pybounds.arrays.dtypes import dtype_name
from pybounds.arrays.nested import leaves, map_leaves, named_leaves
from pybounds.errors import UsageError
from pybounds.judge.compare import judge
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus
from pybounds.running.bands import bits
from pybounds.running.frameworks import Framework
from pybounds.running.launch import Kernel as Kernel
from pybounds.running.launch import Launch, raised
from pybounds.running.layouts import Placement, poison
from pybounds.running.worker_process import note, pause_timeout

BEFORE_CALL: ContextVar[Callable[[Setup, Stimulus], None]] = ContextVar(
    "before_call", default=lambda setup, stimulus: note(stimulus.label)
)
"""Told of every call of a kernel before it is made, so that a crash can be traced to its probe."""


@dataclass(frozen=True)
class Finding:
    """A fault that the outputs' values do not show."""

    verdict: Verdict
    message: str


@dataclass(frozen=True, eq=False)
class Call:
    out: Any = None
    """Copies of the outputs, arranged as the kernel gave them."""
    finding: Finding | None = None
    launch: Launch | None = None
    """The buffers that it was made on, for as long as they may be needed again."""

    @property
    def raised(self) -> bool:
        return self.finding is not None and self.finding.verdict == Verdict.ERROR


@dataclass(frozen=True, eq=False)
class Trial:
    stimulus: Stimulus
    expected: Any
    call: Call
    report: Report
    arithmetic: Arithmetic
    statuses: dict[str, Array] = field(default_factory=dict)
    """Each output's `Status` codes."""
    stable: bool = True
    """Whether every call gave the same bits."""

    def failing(self, verdict: Verdict, message: str) -> "Trial":
        """The same trial, failed for a reason that the interval verdict does not cover."""
        report = replace(self.report, verdict=verdict, message=message)
        return replace(self, report=report, call=replace(self.call, finding=Finding(verdict, message)))


def placements(setup: Setup, stimulus: Stimulus) -> dict[str, Placement]:
    return {
        name: setup.placement(name, stimulus.arrays[name].shape) for name in setup.inputs
    } | stimulus.views


def contents(setup: Setup, stimulus: Stimulus) -> dict[str, Array]:
    """What the kernel's arguments hold, in its order."""
    arrays = {name: stimulus.arrays[name] for name in setup.inputs}
    for name, unused in stimulus.unused.items():
        arrays[name] = np.where(unused, poison((), arrays[name].dtype), arrays[name])
    return arrays


def launch(setup: Setup, framework: Framework, stimulus: Stimulus) -> Launch:
    """Fresh copies of the arrays, as the kernel is to find them."""
    laid = placements(setup, stimulus)
    return Launch(framework, contents(setup, stimulus), laid, stimulus.memory, stimulus.aliases)


def call(kernel: Kernel, setup: Setup, framework: Framework, stimulus: Stimulus, expected: Any) -> Call:
    """Runs the kernel on fresh copies of the arrays, after the calls that the stimulus wants first."""
    arguments = launch(setup, framework, stimulus)
    for earlier in stimulus.earlier:
        same = earlier.sizes == stimulus.sizes
        if same:
            arguments.refill(contents(setup, earlier))
        BEFORE_CALL.get()(setup, stimulus)
        try:
            (arguments if same else launch(setup, framework, earlier))(kernel)
        except (Exception, SystemExit) as error:
            return Call(finding=Finding(Verdict.ERROR, raised(error)))
    if stimulus.earlier:
        arguments.refill(contents(setup, stimulus))
    return call_on(kernel, setup, stimulus, arguments, expected)


def call_on(kernel: Kernel, setup: Setup, stimulus: Stimulus, arguments: Launch, expected: Any) -> Call:
    BEFORE_CALL.get()(setup, stimulus)
    try:
        returned = arguments(kernel)
    except (Exception, SystemExit) as error:
        return Call(finding=Finding(Verdict.ERROR, raised(error)))
    return collect(setup, arguments, returned, expected)


def collect(setup: Setup, arguments: Launch, returned: Any, expected: Any) -> Call:
    """What a call that has returned left behind."""
    try:
        out = _copied(outputs(setup, arguments, returned, expected))
    except UsageError as error:
        return Call(finding=Finding(Verdict.STRUCTURAL_MISMATCH, f"the output cannot be judged. {error}"))
    stray = arguments.stray_write([name for name, given in setup.inputs.items() if given.role == "in"])
    return Call(out, Finding(Verdict.MISMATCH, stray) if stray else None, arguments)


def outputs(setup: Setup, arguments: Launch, returned: Any, expected: Any) -> Any:
    """The buffers, after whatever else the kernel returned."""
    buffers = [arguments.given[name] for name, given in setup.inputs.items() if given.is_output]
    if not buffers:
        return returned
    described = expected if isinstance(expected, Mapping | tuple | list) else [expected]
    wanted = sum(part is not None for part in described)
    found = buffers
    if len(buffers) < wanted:
        parts = [part for part in leaves(returned) if is_array(part)]
        missing = [b for b in buffers if not any(shares_memory(native(b), native(part)) for part in parts)]
        if not missing:
            return returned
        found = parts + missing
    if isinstance(expected, Mapping) and len(found) == wanted:
        return dict(zip(expected, found, strict=True))
    return found[0] if len(found) == 1 and not isinstance(expected, tuple | list) else tuple(found)


def _copied(out: Any) -> Any:
    def copy(leaf: Any) -> Any:
        return (
            snapshot(native(leaf))
            if is_array(leaf)
            else np.asarray(leaf)
            if isinstance(leaf, int | float)
            else leaf
        )

    copied = map_leaves(copy, out)
    return type(out)(*copied) if hasattr(out, "_fields") else copied


def same_bits(first: Any, second: Any) -> bool:
    """Whether two calls' outputs agree bit for bit. One NaN is as good as another."""
    ones, others = named_leaves(first), named_leaves(second)
    if ones.keys() != others.keys() or not all(map(is_array, [*ones.values(), *others.values()])):
        return False
    return all(
        (one.shape, one.dtype) == (other.shape, other.dtype) and not differing(one, other).any()
        for one, other in zip(map(to_numpy, ones.values()), map(to_numpy, others.values()), strict=True)
    )


def differing(one: Array, other: Array) -> Array:
    """The elements of two NumPy arrays whose bits differ, unless both are NaN."""
    with np.errstate(all="ignore"):
        return np.asarray((bits(one) != bits(other)) & ((one == one) | (other == other)))


def failed(report: Report) -> bool:
    return report.verdict not in (Verdict.PASS, Verdict.UNCHECKED)


def assess(setup: Setup, stimulus: Stimulus, expected: Any, made: Call, *, explain: bool = True) -> Trial:
    """The verdict on what a call gave."""
    pause_timeout()
    statuses: dict[str, Array] = {}
    if finding := made.finding or _wrong_dtype(setup, made.out, expected):
        report = Report(verdict=finding.verdict, message=finding.message, worst_ratio=math.inf)
        made = replace(made, finding=finding)
    else:
        report = judge(
            made.out,
            expected,
            setup.arithmetic,
            min_certified=setup.min_certified,
            explain=explain,
            statuses=statuses,
        )
    report.name = stimulus.label
    report.details |= {"probe": stimulus.name, "sizes": stimulus.sizes, "seed": setup.seed}
    return Trial(stimulus, expected, made, report, setup.arithmetic, statuses)


def _wrong_dtype(setup: Setup, out: Any, expected: Any) -> Finding | None:
    declared = {} if isinstance(setup.out_dtype, str) else named_leaves(setup.out_dtype)
    of_buffers = {given.dtype for given in setup.inputs.values() if given.is_output}
    described = named_leaves(expected)
    for name, array in named_leaves(out).items():
        wanted = declared.get(name) or (setup.out_dtype if isinstance(setup.out_dtype, str) else None)
        # A spec that ends in a conversion has named its own type.
        converts = name in described and described[name].traits.converts
        own = described[name].params["format"] if converts else None
        allowed = {wanted or setup.dtype, *of_buffers, None if wanted else own}
        if is_array(array) and (found := dtype_name(array.dtype)) not in allowed:
            message = f"{name} is {found}, not {wanted or setup.dtype} (declare out_dtype if it should be)"
            return Finding(Verdict.STRUCTURAL_MISMATCH, message)
    return None
