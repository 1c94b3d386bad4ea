"""`infer`: find the arithmetic that a kernel really uses."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pybounds.arithmetic.declared import Arithmetic
from pybounds.diagnose.relaxations import SEARCHED, Relaxation, as_keywords, relaxed
from pybounds.diagnose.search import Search
from pybounds.errors import UsageError
from pybounds.judge.report import Report, set_hints
from pybounds.judge.text import WIDTH
from pybounds.judge.verdict import Verdict
from pybounds.probes import explain
from pybounds.probes.probe import on_machine, rerun, run_session
from pybounds.probes.session import Session
from pybounds.probes.setup import Setup, set_up
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import Kernel, Trial
from pybounds.proofs.freshness import checked_once
from pybounds.running.frameworks import Absent

_MOST_RUNS = 12


@dataclass(frozen=True)
class Need:
    """One relaxation of the default arithmetic."""

    keywords: dict[str, Any]
    probe: str
    """One that fails without it, or has no bound."""
    cause: str


@dataclass(frozen=True, repr=False)
class Inference:
    """True if a declaration was found. It prints as keywords to paste."""

    arithmetic: Arithmetic | None
    """The strictest under which every probe passes, or None if there is none."""
    report: Report
    """Of probing under it or, if there is none, under the default."""
    needs: list[Need] = field(default_factory=list)

    @property
    def keywords(self) -> dict[str, Any] | None:
        return None if self.arithmetic is None else self.arithmetic.to_dict()

    def __bool__(self) -> bool:
        return self.arithmetic is not None

    def to_dict(self) -> dict[str, Any]:
        needs = [vars(need) for need in self.needs]
        return {
            "name": self.report.name,
            "arithmetic": self.keywords,
            "needs": needs,
            "report": self.report.to_dict(),
        }

    def __str__(self) -> str:
        if self.keywords is None:
            return f"# No declaration was found under which every probe passes.\n{self.report}"
        lines = [as_keywords(self.keywords)] if self.keywords else []
        remarks = [
            f"{as_keywords(need.keywords)}: needed by the probe {need.probe}. Often {need.cause}."
            for need in self.needs
        ]
        for remark in remarks or ["The default arithmetic passes every probe."]:
            lines += textwrap.wrap(remark, WIDTH, initial_indent="# ", subsequent_indent="#   ")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Inference {self.arithmetic!r}>"


def infer(
    kernel: Kernel, spec: Callable[..., Any], inputs: Sequence[Any] | Mapping[str, Any], **options: Any
) -> Inference:
    """Finds the strictest declaration under which `kernel` passes every probe. It is never applied.

    The arguments are those of `probe`. A declared profile or order is kept, and any other declaration is
    found afresh.
    """
    if not callable(kernel):
        raise UsageError("infer takes the kernel itself, since it must call it on inputs of its own choice.")
    options.pop("save", None)
    return infer_for(
        kernel, set_up(spec, inputs, **options), getattr(kernel, "__name__", type(kernel).__name__)
    )


@checked_once()
def infer_for(
    kernel: Kernel, setup: Setup, name: str, admits: Callable[[Stimulus], bool] = lambda stimulus: True
) -> Inference:
    """The kernel sees only the probes that `admits` lets through."""
    kept = Arithmetic(
        **{key: value for key, value in setup.arithmetic.given().items() if key not in SEARCHED}
    )
    try:
        setup, framework = on_machine(replace(setup, arithmetic=kept, keep_going=False))
    except Absent as absent:
        return Inference(None, Report(verdict=Verdict.NOT_RUN, name=name, message=str(absent)))
    session = Session(kernel, setup, framework, admits=admits)
    report, failure = run_session(session, name), session.summary.failure
    if failure is None:
        return Inference(kept if report else None, report)
    passes = []

    def recording(changed: Setup) -> tuple[Report, Trial | None]:
        found = rerun(session, name, None, changed)
        passes.extend([found[0]] * bool(found[0]))
        return found

    needs = []

    def find(search: Search) -> list[Relaxation] | None:
        if chosen := search.strictest():
            chosen = search.with_depth(search.by_step(chosen))
        for each in chosen or ():
            probes = (found.probe for found in search.needed_by(each, chosen or ()))
            needs.append(Need(dict(each.keywords), next(probes, "normal"), each.cause))
        return chosen

    found, chosen = explain.explain(session, failure, recording, _MOST_RUNS, find)
    if not chosen:
        set_hints(report, found)
        return Inference(None, report)
    declared = relaxed(setup.arithmetic, chosen).to_dict()
    return Inference(
        relaxed(kept, chosen), next(each for each in passes if each.arithmetic == declared), needs
    )
