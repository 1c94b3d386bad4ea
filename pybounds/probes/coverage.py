"""What the probes of a fused spec could see of each step. These are estimates, and decide no verdict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pybounds.arrays.convert import Array, Values
from pybounds.errors import Refusal, UsageError
from pybounds.graph.description import Description
from pybounds.judge.report import Report
from pybounds.probes.influence import influences
from pybounds.probes.nodes import applied, typical, without_bias
from pybounds.probes.solver import Solver

_NEGLIGIBLE = 2.0**-8
"""A factor this far below its operand's usual size gives a term that does not count as live."""
_WORTH_A_NOTE = 2.0**-10
_LISTED = 12


@dataclass(frozen=True)
class Watch:
    """The steps that one probe is meant to show, by name, and the values that it gives the graph."""

    solver: Solver
    steps: dict[str, Description]
    share: str | None = None
    """Names a share of a product's terms. Probes with different names have different terms live."""


@dataclass
class _Step:
    resolution: float = math.inf
    shares: dict[str, Array] = field(default_factory=dict)
    """For each result, the part of its terms whose loss would have shown."""

    @property
    def seen(self) -> Array:
        return np.minimum(sum(self.shares.values()), 1)


class Coverage:
    def __init__(self) -> None:
        self._steps: dict[str, _Step] = {}

    def add(self, watch: Watch, report: Report) -> None:
        """`report` is on a call that did not fail."""
        steps = {name: self._steps.setdefault(name, _Step()) for name in watch.steps}
        try:
            with np.errstate(all="ignore"):
                found = influences(
                    watch.solver, list(watch.steps.values()), _allowances(watch.solver, report)
                )
                for name, node in watch.steps.items():
                    _record(steps[name], watch, node, found.get(id(node), np.zeros(())))
        except (Refusal, UsageError):
            pass  # A step that has no value on these inputs was not seen on them.

    def details(self) -> dict[str, Any]:
        steps = [
            {"step": name, "resolution": step.resolution if step.resolution < math.inf else None}
            | ({"terms_seen": float(step.seen.mean())} if step.shares else {})
            for name, step in self._steps.items()
        ]
        return {"steps": steps} if steps else {}

    def notes(self) -> list[str]:
        seen = {name: step for name, step in self._steps.items() if step.resolution < 1}
        bluntest = sorted(seen, key=lambda name: -seen[name].resolution)[:_LISTED]
        listed = ", ".join(f"{name} {seen[name].resolution:.1g}" for name in seen if name in bluntest)
        which = "each step" if len(seen) <= _LISTED else f"the bluntest {_LISTED} of {len(seen)} steps"
        notes = [f"The resolution at {which}, by estimate: {listed}."] * bool(seen)
        if unseen := [name for name in self._steps if name not in seen]:
            notes.append(f"No probe could see a fault in {', '.join(unseen)}.")
        gaps = [
            _gap(name, step.seen)
            for name, step in seen.items()
            if step.shares and step.seen.mean() < 1 - _WORTH_A_NOTE
        ]
        if gaps:
            more = f"; and more in {len(gaps) - _LISTED} steps" * (len(gaps) > _LISTED)
            notes.append(f"The loss of one term could go unseen for {'; '.join(gaps[:_LISTED])}{more}.")
        return notes


def _allowances(solver: Solver, report: Report) -> Iterator[Values]:
    """Each output's resolution, times the size of each element or their mean size, whichever is more."""
    roots, parts = solver.feeds.roots, _outputs(report)
    for root, part in zip(roots, parts if len(parts) == len(roots) else [report] * len(roots), strict=True):
        sizes = np.nan_to_num(abs(solver.value(root)), posinf=0)
        yield np.maximum(sizes, sizes.mean()) * part.resolution if part.resolution and sizes.any() else np.inf


def _outputs(report: Report) -> Sequence[Report]:
    return [each for part in report.parts for each in _outputs(part)] or [report]


def _record(step: _Step, watch: Watch, node: Description, influence: Array) -> None:
    if shown := np.nan_to_num(influence * abs(watch.solver.value(node)), posinf=0).max(initial=0):
        step.resolution = min(step.resolution, float(1 / shown))
    if watch.share is None:
        return

    def total(*factors: Values) -> Array:
        return applied(node, [*factors, *without_bias(node)[2:]])

    sizes = [np.nan_to_num(abs(watch.solver.value(x))) for x in node.inputs[:2]]
    live = total(*((size > _NEGLIGIBLE * typical(size)) * 1.0 for size in sizes))
    length = watch.solver.wiring.once(node, "terms", lambda: total(*(np.ones(size.shape) for size in sizes)))
    share = np.where(total(*sizes) * influence > live, live / length, length == 0).astype(np.float32)
    step.shares[watch.share] = np.maximum(share, step.shares.get(watch.share, 0))


def _gap(name: str, seen: Array) -> str:
    """Names the least box that holds nearly all of what is missing."""
    box = []
    for axis, size in enumerate(seen.shape):
        missing = (1 - seen).sum(tuple(other for other in range(seen.ndim) if other != axis))
        first, last = np.flatnonzero(missing > missing.max() / 16)[[0, -1]]
        box.append(
            ":" if last - first == size - 1 else f"{first}" if first == last else f"{first}:{last + 1}"
        )
    where = f", in its results [{', '.join(box)}]" if set(box) - {":"} else ""
    return f"{1 - seen.mean():.1%} of the terms of {name}{where}"
