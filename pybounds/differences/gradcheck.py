"""`gradcheck`: judge a backward kernel by central differences of its forward one."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic, declare
from pybounds.arithmetic.profiles import profile_of
from pybounds.arrays.convert import Array, is_array
from pybounds.differences.kernels import Kernel, Kernels, StrayWrite, real_places
from pybounds.differences.objective import Objective
from pybounds.differences.samples import Failed, InputCheck, Sampling
from pybounds.errors import UsageError
from pybounds.gradients.vjp import as_leaves
from pybounds.judge.cases import name_outputs
from pybounds.judge.compare import checked_share, judge
from pybounds.judge.report import Later, Report, combine
from pybounds.judge.verdict import Verdict
from pybounds.probes.setup import call_spec
from pybounds.probes.trial import same_bits
from pybounds.rules.operands import checked_integers
from pybounds.running.layouts import placement

_LAYOUTS = {
    "any": ("contiguous", "transposed", "sliced"),
    "contiguous": ("contiguous",),
    "strided": ("transposed", "sliced"),
}


def gradcheck(
    kernel: Kernel,
    spec: Callable[..., Any],
    inputs: Sequence[Any],
    *,
    backward: Kernel | None = None,
    wrt: int | Sequence[int] | None = None,
    step: float | None = None,
    samples: int | None = 32,
    grad_layout: str = "any",
    seed: int = 0,
    arithmetic: Arithmetic | None = None,
    min_certified: float = 0.5,
    **keywords: Any,
) -> Report:
    """Checks the gradients of `kernel(*inputs)` against central differences, with a proved allowance.

    `backward(*inputs, grad)` returns a gradient for each input, or for each of `wrt`; by default torch's
    or JAX's autograd gives them. `samples` elements of each input are checked, or all for None. `step`
    is chosen from the spec unless given. `grad_layout` is `"any"`, `"contiguous"` or `"strided"`.
    """
    inputs = [inputs] if is_array(inputs) else inputs
    places = _checked_places(kernel, spec, backward, inputs, wrt)
    _check_options(step, samples, grad_layout)
    kernels, declared = Kernels(kernel, backward, inputs), declare(arithmetic, keywords)
    if declared.profile is None:
        declared = replace(declared, profile=profile_of(kernels.framework.hardware))
    sampling = Sampling(step, samples, checked_share(min_certified), np.random.default_rng(seed))
    name = getattr(kernel, "__name__", type(kernel).__name__)
    try:
        with np.errstate(all="ignore"):
            report = _Run(kernels, spec, declared, places, sampling, grad_layout).report()
    except Failed as failed:
        report = failed.report
    except StrayWrite as stray:
        report = Report(verdict=Verdict.MISMATCH, message=str(stray), worst_ratio=math.inf)
    return replace(report, name=name, arithmetic=declared.to_dict())


def _checked_places(kernel: Any, spec: Any, backward: Any, inputs: Any, wrt: Any) -> list[int]:
    if not (callable(kernel) and callable(spec) and (backward is None or callable(backward))):
        raise UsageError("gradcheck takes a kernel, its spec and then its inputs; backward= is a kernel too.")
    if not isinstance(inputs, tuple | list) or not (real := real_places(inputs)):
        raise UsageError("gradcheck takes the inputs themselves, with a floating-point array among them.")
    places = real if wrt is None else list(checked_integers("The positions in wrt", wrt))
    if not places or not set(places) <= set(real):
        raise UsageError(f"wrt must name some of the floating-point inputs, {real}, not {wrt}.")
    return places


def _check_options(step: Any, samples: Any, grad_layout: Any) -> None:
    if step is not None and not (isinstance(step, Real) and 0 < float(step) < math.inf):
        raise UsageError(f"step must be a positive number, not {step!r}.")
    if samples is not None and not (isinstance(samples, Integral) and int(samples) > 0):
        raise UsageError(f"samples must be a positive integer or None, not {samples!r}.")
    if grad_layout not in _LAYOUTS:
        raise UsageError(f"grad_layout must be one of {', '.join(_LAYOUTS)}, not {grad_layout!r}.")


@dataclass
class _Run:
    kernels: Kernels
    spec: Callable[..., Any]
    arithmetic: Arithmetic
    places: list[int]
    sampling: Sampling
    grad_layout: str
    unstable: list[str] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)

    def report(self) -> Report:
        inputs = self.kernels.inputs
        for place in self.places:
            if not np.isfinite(inputs[place].astype(np.float64)).all():
                raise Failed.invalid("input", f"input {place} holds a NaN or an infinity")
        out, forward = self._forward()
        objective = Objective(self.spec, inputs, out, self.arithmetic, self.sampling.rng)
        analytic = self._backward(objective.weights)
        reachable = self.grad_layout != "strided" or any(name not in self.unreached for name in analytic)
        parts = [
            InputCheck(self.kernels, objective, place, self.sampling).report(
                {layout: arrays[place] for layout, arrays in analytic.items()}, reachable=reachable
            )
            for place in self.places
        ]
        counts = sum((Counter(part.details) for part in parts), Counter[str]())
        details: dict[str, Any] = {name: counts[name] for name in parts[0].details}
        details |= {"deterministic": not self.unstable, "unreachable_layouts": self.unreached}
        report = combine(
            parts,
            _parts=tuple(parts),
            details=details,
            _later=Later(notes=lambda: _notes(details, self.unstable)),
        )
        report.theorems = list(dict.fromkeys(report.theorems + forward.theorems))
        report.assumptions = list(dict.fromkeys(forward.assumptions + report.assumptions))
        return report

    def _forward(self) -> tuple[Any, Report]:
        inputs = self.kernels.inputs
        out = self.kernels.forward(inputs)
        report = judge(out, call_spec(self.spec, as_leaves(inputs)), self.arithmetic)
        if report.verdict == Verdict.STRUCTURAL_MISMATCH:
            raise Failed(report)
        if not real_places(outputs := list(name_outputs(out).values())):
            raise UsageError("The kernel has no floating-point output, so it has no gradient.")
        if report.verdict == Verdict.MISMATCH:
            raise Failed(replace(report, stage="forward", message="the forward output is outside its bound"))
        if report.verdict == Verdict.INVALID or not all(
            np.isfinite(y.astype(np.float64)).all() for y in outputs
        ):
            raise Failed.invalid("forward", "the forward output holds a NaN or an infinity, or should")
        self.unstable += ["forward"] * (not same_bits(out, self.kernels.forward(inputs)))
        return out, report

    def _backward(self, weights: list[Array]) -> dict[str, dict[int, Array]]:
        """For each layout of the upstream gradient, the gradient of each input."""
        found: dict[str, dict[int, Array]] = {}
        for layout in _LAYOUTS[self.grad_layout]:
            if layout == "transposed" and all(
                placement(w.shape, layout) == placement(w.shape, "") for w in weights
            ):
                continue
            given = self.kernels.backward(weights, layout)
            if not found and not same_bits(given.arrays, self.kernels.backward(weights, layout).arrays):
                self.unstable.append("backward")
            self.unreached += [layout] * (not given.reached)
            found[layout] = self._by_place(given.arrays)
        return found

    def _by_place(self, arrays: Any) -> dict[int, Array]:
        inputs = self.kernels.inputs
        choices = {len(each): each for each in (real_places(inputs), self.places, range(len(inputs)))}
        if not isinstance(arrays, tuple) or len(arrays) not in choices:
            raise Failed.structural(
                f"the backward kernel must give a gradient for each of {len(inputs)} inputs"
            )
        by_place = dict(zip(choices[len(arrays)], arrays, strict=True))
        for place in self.places:
            if not real_places([by_place[place]]) or by_place[place].shape != inputs[place].shape:
                raise Failed.structural(
                    f"the gradient of input {place} must be an array of shape {inputs[place].shape}"
                )
        return by_place


def _notes(details: dict[str, Any], unstable: list[str]) -> list[str]:
    notes = [f"Central differences checked {details['checked']:,} of {details['elements']:,} elements."]
    if unstable:
        notes.append(f"The {' and the '.join(unstable)} pass gave different bits when repeated.")
    if zeros := details["signed_zeros"]:
        notes.append(f"{zeros:,} zeros differ in sign from their difference quotient. That is not judged.")
    if layouts := details["unreachable_layouts"]:
        notes.append(
            f"The framework made a {' or '.join(layouts)} upstream gradient contiguous for the kernel."
        )
    return notes
