"""`compare` and `assert_close`: judge outputs that a kernel has already produced."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pybounds.arithmetic.declared import Arithmetic, declare
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array, is_array, native
from pybounds.arrays.nested import leaves
from pybounds.diagnose.hints import explain_output
from pybounds.errors import UsageError
from pybounds.graph.answers import with_answers
from pybounds.graph.description import Description, walk
from pybounds.graph.evaluator import Evaluator
from pybounds.graph.passes import unreached_steps
from pybounds.judge.demands import Demands
from pybounds.judge.demands import checked_share as checked_share
from pybounds.judge.output import judge_output, structural
from pybounds.judge.report import Report, combine, evidence, set_hints
from pybounds.judge.verdict import ATYPICAL
from pybounds.proofs.freshness import checked_once
from pybounds.proofs.store import load


def compare(
    out: Any,
    expected: Any,
    *,
    arithmetic: Arithmetic | None = None,
    min_certified: float = 0.5,
    max_resolution: float | None = None,
    estimate: bool = True,
    **keywords: Any,
) -> Report:
    """Judges `out` against a description, or several outputs against a tuple or dict of descriptions.

    The keywords declare the kernel's arithmetic: see `Arithmetic`. The verdict is `unchecked` if the check
    is blunter than `max_resolution` or, unless `estimate` is False, if the bound excuses an error that is
    far above the typical one. Raises `Refusal` if no fresh theorem gives a bound.
    """
    demands: dict[str, Any] = {
        "min_certified": min_certified,
        "max_resolution": max_resolution,
        "estimate": estimate,
    }
    return judge(out, expected, declare(arithmetic, keywords), **demands)


def assert_close(
    out: Any,
    expected: Any,
    *,
    arithmetic: Arithmetic | None = None,
    min_certified: float = 0.5,
    **keywords: Any,
) -> Report:
    """As `compare`, but raises `AssertionError` unless the verdict is a pass."""
    __tracebackhide__ = True
    report = compare(out, expected, arithmetic=arithmetic, min_certified=min_certified, **keywords)
    for warning in report.assert_pass().warnings:
        warnings.warn(warning, stacklevel=2)
    return report


@checked_once()
def judge(
    out: Any,
    expected: Any,
    arithmetic: Arithmetic,
    *,
    explain: bool = True,
    statuses: dict[str, Array] | None = None,
    name: str = "",
    **demands: Any,
) -> Report:
    """`explain` asks for hints. `statuses` receives each output's `Status` codes, by name, for a caller that
    adds up several checks; an empty output is then no failure, and there is no estimate and no hint."""
    wanted, shared, expected = Demands(**demands), None, with_answers(expected, out)
    roots = [root for root in leaves(expected) if isinstance(root, Description)]
    if len(roots) > 1:
        arrays = [*map(native, filter(is_array, leaves(out))), *(node.array for node in walk(*roots))]
        shared = Evaluator(Backend.of(arrays), load(), outputs=roots)

    def one(array: Any, root: Description, name: str) -> Report:
        return judge_output(array, root, arithmetic, wanted, name=name, statuses=statuses, shared=shared)

    try:
        report = _judge_all(out, expected, name, one)
    finally:
        if shared:
            shared.forget()
    report.warnings = report.warnings + unreached_steps(roots, arithmetic)
    if explain and statuses is None:
        add_hints(report)
    return report


def add_hints(report: Report) -> None:
    """For recorded outputs, which no kernel is at hand to make again."""
    failing = [part for part in report.leaves if part.failures or ATYPICAL in part.unchecked]
    if (lead := next((part for part in failing if part.worst is report.worst), None)) is not None:
        others = [evidence(part) for part in failing if part is not lead]
        hints = explain_output(evidence(lead), list(filter(None, others)))
        set_hints(lead, hints)
        set_hints(report, hints)


def _judge_all(out: Any, expected: Any, name: str, one: Callable[[Any, Description, str], Report]) -> Report:
    if isinstance(out, Description):
        raise UsageError("The kernel's output comes first, and the description second.")
    if isinstance(expected, Description):
        return one(out, expected, name)
    if not isinstance(expected, Mapping | tuple | list):
        raise UsageError(
            f"Expected a description, such as pybounds.matmul(a, b), not {type(expected).__name__}. "
            "To demand just the values of an array, pass pybounds.tensor(array)."
        )

    keyed = isinstance(expected, Mapping)
    keys = list(expected if keyed else range(len(expected)))
    if not keyed:
        out = _in_place_of(out, expected)
    if keyed and isinstance(out, tuple) and hasattr(out, "_asdict"):
        out = out._asdict()
    given = (
        list(out)
        if isinstance(out, Mapping)
        else list(range(len(out)))
        if isinstance(out, tuple | list)
        else None
    )
    if not keys or given is None or set(given) != set(keys):
        found = f"one {type(out).__name__}" if given is None else f"the outputs {given}"
        return structural(name, f"the kernel gave {found}, and the spec gives {keys}")
    # A spec gives None for an output that does not exist, such as the gradient of an index.
    parts = {
        key: _judge_all(out[key], expected[key], f"{name or 'out'}.{key}", one)
        for key in keys
        if expected[key] is not None
    }
    if not parts:
        return structural(name, "there is nothing to compare")
    combined = combine(list(parts.values()), name=name, _parts=parts if keyed else tuple(parts.values()))
    return replace(combined, _later=replace(combined._later, records=None))


def _in_place_of(out: Any, expected: Any) -> Any:
    """A kernel may leave out the outputs that do not exist, and return a lone one bare."""
    parts = (out,) if is_array(out) else out
    if not isinstance(parts, tuple | list) or len(parts) != sum(part is not None for part in expected):
        return out
    given = iter(parts)
    return tuple(None if part is None else next(given) for part in expected)
