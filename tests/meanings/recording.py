"""Records the variables that the ops hand to each rule while a description is enclosed."""

import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np

import pybounds
from pybounds.graph.evaluator import Evaluation, Evaluator
from pybounds.graph.step import Step
from pybounds.proofs import evaluate

_PLUMBING = tuple(str(Path(pybounds.__file__).parent / part) for part in ("proofs", "graph/step.py"))


@dataclass(frozen=True)
class Use:
    """One evaluation of a rule."""

    rule: str
    given: dict
    """Each variable, as a number or an array."""
    step: Step
    callers: dict
    """The local variables of each function that led to it, by its name, from the innermost."""


def _callers():
    """Those between the step that is being enclosed and the evaluation, and that step."""
    found, frame = {}, sys._getframe(2)
    while frame and frame.f_code is not Evaluator._apply.__code__:
        if not frame.f_code.co_filename.startswith(_PLUMBING):
            found.setdefault(frame.f_code.co_name, dict(frame.f_locals))
        frame = frame.f_back
    return found, frame and frame.f_locals["step"]


def recorded(evaluation: Evaluation, op: str) -> list[Use]:
    """The uses by the steps of one op. Call it inside `evaluation.running()`."""
    found, start = [], evaluate._Run.__init__

    def recording(run, uses, outer, *, bounded):
        start(run, uses, outer, bounded=bounded)
        callers, step = _callers()
        if step is None or step.node.op != op:
            return

        def value(given):
            if isinstance(given, evaluate.BoundOf):
                with patch.object(evaluate._Run, "__init__", start):
                    return evaluate.combined_bound(uses[: given.index + 1])
            given = given() if callable(given) else given
            return given.copy() if isinstance(given, np.ndarray) else given

        for rule, variables in uses:
            if rule.name in evaluation.proofs.theorems:
                found.append(Use(rule.name, {name: value(x) for name, x in variables.items()}, step, callers))

    with patch.object(evaluate._Run, "__init__", recording):
        evaluation.enclose()
    return found
