"""A negative control: shows that a check which passes could also have failed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pybounds.arrays.convert import to_numpy
from pybounds.arrays.nested import map_leaves
from pybounds.errors import UsageError
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.probes.probe import run
from pybounds.probes.setup import set_up
from pybounds.probes.trial import Kernel, Trial, assess, failed


def negative_control(
    kernel: Kernel,
    spec: Callable[..., Any],
    inputs: Sequence[Any] | Mapping[str, Any],
    *,
    relative: float = 2**-6,
    **options: Any,
) -> Report:
    """Probes `kernel` with one element of each output made larger by the share `relative`.

    It passes if the kernel passes as it is and fails with that fault. It is `unchecked` if the fault
    goes unseen. The other arguments are those of `probe`.
    """
    if not (isinstance(relative, int | float) and np.isfinite(relative)):
        raise UsageError(f"relative must be a finite number, not {relative!r}.")
    setup = set_up(spec, inputs, **options)
    name = getattr(kernel, "__name__", type(kernel).__name__)
    position = np.random.default_rng(setup.seed).random()
    caught: list[str] = []

    def perturb(out: Any) -> Any:
        wrong = to_numpy(out).copy()
        if wrong.size:
            with np.errstate(all="ignore"):
                wrong.flat[int(position * wrong.size)] = float(wrong.flat[int(position * wrong.size)]) * (
                    1 + relative
                )
        return wrong

    def review(trial: Trial) -> Trial:
        if not caught and not failed(trial.report):
            declared = replace(setup, arithmetic=trial.arithmetic)
            wrong = replace(trial.call, out=map_leaves(perturb, trial.call.out))
            if failed(assess(declared, trial.stimulus, trial.expected, wrong, explain=False).report):
                caught.append(trial.stimulus.label)
        return trial

    report = run(kernel, setup, name=name, save=False, review=review)
    fault = f"one element off by {relative:.3g} of its value"
    if report and caught:
        report.message = f"the probe {caught[0]} caught {fault}"
    elif report:
        report.verdict, report.message = Verdict.UNCHECKED, f"no probe caught {fault}"
    return report
