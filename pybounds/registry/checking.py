"""Checks one registration: its citations, its probes, its claim, its risk class and its guards."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from pybounds.errors import Refusal
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.opchecking import combined
from pybounds.probes.probe import Save, on_machine, run
from pybounds.probes.setup import Setup
from pybounds.probes.stimulus import Stimulus
from pybounds.probes.trial import Trial, call, failed, launch, same_bits
from pybounds.registry.both_sides import probe_guards, wanted_modes
from pybounds.registry.citations import check_citations
from pybounds.registry.claims import broken_limit, limits_of, too_narrow
from pybounds.registry.declaration import declaration
from pybounds.registry.entries import Reference, Registration, Risk, admitted, find, find_all
from pybounds.registry.errors import ErrorLog
from pybounds.registry.fast_paths import broken_rules
from pybounds.registry.guarantees import Claim
from pybounds.registry.modes import modes
from pybounds.registry.scenes import Arguments
from pybounds.running.frameworks import Absent, Framework


def check(
    kernel: Reference | Registration, *, seed: int | None = None, errors: bool = False, save: Save = True
) -> Report:
    """Checks a registered kernel, as `pybounds check` does. Raises `Refusal` if it has no bound.

    `report.details` has its `declaration`, its `limits` and its measured `errors`. With `errors`, the
    differences in special values are counted on every probe.
    """
    found = find_all(kernel)
    if len(found) != 2 or found[1].setup not in found[0].cited_with:
        return check_entry(find(kernel), seed=seed, errors=errors, save=save)
    reports = (check_entry(entry, seed=seed, errors=errors, save=save) for entry in found)
    return combined(found[0].name, dict(zip(("forward", "backward"), reports, strict=True)))


def check_entry(
    entry: Registration,
    *,
    seed: int | None = None,
    errors: bool = False,
    save: Save = True,
    only: Stimulus | None = None,
) -> Report:
    """With `only`, the kernel is run on that input and no other."""
    check_citations(entry)
    if broken := [*broken_rules(entry), *filter(None, [too_narrow(entry)])]:
        raise Refusal(f"The registration breaks a rule: {broken[0]}.")
    details: dict[str, Any] = {"declaration": declaration(entry), "limits": limits_of(entry)}
    setup = admitted(entry)
    setup = replace(
        setup, seed=setup.seed if seed is None else seed, bindings=[only.sizes] if only else setup.bindings
    )
    try:
        checker = _Checker(entry, *on_machine(setup), details["limits"], thorough=errors)
    except Absent as absent:
        return Report(verdict=Verdict.NOT_RUN, name=entry.name, message=str(absent), details=details)
    with modes(**wanted_modes(entry)):
        report = checker.probe(only, save)
    if only is None and not failed(report):
        report = checker.finish(report, save)
    report.details |= details | checker.measured()
    own = report._later.notes
    report._later = replace(report._later, notes=lambda: [*own(), *entry.posed.notes])
    return report


def guards_admit(entry: Registration, setup: Setup, framework: Framework, stimulus: Stimulus) -> bool:
    if not entry.guards:
        return True
    arguments = Arguments.of(setup, list(launch(setup, framework, stimulus).given.values()))
    return all(guard.holds(arguments) for guard in entry.guards)


class _Checker:
    def __init__(
        self,
        entry: Registration,
        setup: Setup,
        framework: Framework,
        limits: dict[str, Any],
        *,
        thorough: bool,
    ) -> None:
        self.entry, self.setup, self.framework, self.limits = entry, setup, framework, limits
        self.stable = isinstance(entry.guarantee, Claim) and entry.guarantee.bit_stable_on_same_hardware
        self.exact_log = ErrorLog("exact", thorough)
        self.replaced = None if entry.replaces is None else entry.related(entry.replaces)
        self.replaced_log = ErrorLog(self.replaced.name if self.replaced else "", thorough)
        if self.replaced:
            theirs = self.replaced.setup
            self.their_framework = Framework(theirs.framework, theirs.device)

    def probe(self, only: Stimulus | None, save: Save) -> Report:
        return run(
            self.entry.probed,
            self.setup,
            name=self.entry.name,
            save=save,
            plan=None if only is None else lambda _: [only],
            admits=partial(guards_admit, self.entry, self.setup, self.framework),
            review=self._review,
            least_calls=2 if self.stable else 1,
        )

    def _review(self, trial: Trial) -> Trial:
        self.exact_log.add(trial)
        if failed(trial.report):
            return trial
        problem = (
            "it claims bit stability, and repeats gave different bits"
            if self.stable and not trial.stable
            else None
        )
        problem = problem or broken_limit(trial, self.limits) or self._differs_from_replaced(trial)
        return trial.failing(Verdict.MISMATCH, problem) if problem else trial

    def _differs_from_replaced(self, trial: Trial) -> str | None:
        if self.replaced is None:
            return None
        # The replaced kernel gets the same values, laid out as it declares.
        names = dict(zip(self.setup.inputs, self.replaced.setup.inputs, strict=True))
        viewable = {old: new for old, new in names.items() if self.replaced.setup.inputs[new].layout == "any"}
        stimulus = replace(
            trial.stimulus.plain,
            arrays={names[name]: array for name, array in trial.stimulus.arrays.items()},
            views={viewable[name]: view for name, view in trial.stimulus.views.items() if name in viewable},
        )
        theirs = call(
            self.replaced.function, self.replaced.setup, self.their_framework, stimulus, trial.expected
        )
        if theirs.raised and trial.stimulus.declinable:
            return None
        if theirs.finding is None:
            self.replaced_log.add(trial, theirs.out)
        if self.entry.risk == Risk.BITWISE_EQUIVALENT and not same_bits(trial.call.out, theirs.out):
            reason = f": there, {theirs.finding.message}" if theirs.finding else ""
            return f"it is declared bitwise_equivalent, and differs from {self.replaced.name}{reason}"
        return None

    def finish(self, report: Report, save: Save) -> Report:
        """What can be asked only once the kernel's own probes have passed."""
        if self.entry.risk == Risk.FLOATING_POINT_REORDER and self.entry.default:
            bias = self.replaced_log.bias()
            if bias["direction"] != "none":
                message = (
                    f"a default reordering may show no bias, and this one leans {bias['direction']} from "
                    f"{self.replaced_log.against} by {bias['standard_deviations']:.0f} standard deviations"
                )
                return replace(report, verdict=Verdict.MISMATCH, message=message)
        sides = list(probe_guards(self.entry, self.setup, self.framework, save))
        if sides:
            report.details["guards"] = [
                {"side": s.name, "verdict": s.verdict, "message": s.message} for s in sides
            ]
        for side in filter(failed, sides):
            ratio = side.worst_ratio or math.inf
            return replace(
                side,
                name=f"{report.name}, {side.name}",
                worst_ratio=ratio,
                details=side.details | report.details,
            )
        return report

    def measured(self) -> dict[str, Any]:
        logs = {"errors": self.exact_log, "errors_against_replaced": self.replaced_log}
        return {name: figures for name, log in logs.items() if (figures := log.to_dict())}
