"""Describes the kernels of the benchmark, and judges each cell of it."""

import importlib
import pkgutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pybounds import Report, Verdict
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import store
from pybounds.arrays.convert import to_numpy
from pybounds.graph.evaluator import Evaluation
from pybounds.judge.cases import name_outputs
from pybounds.probes.plan import Planner
from pybounds.probes.probe import on_machine, run
from pybounds.probes.setup import Setup, set_up
from pybounds.probes.trial import Kernel, call

DTYPES = ("float32", "float16", "bfloat16")
RIVALS = ("assert_close", "1e-2", "2× baseline", "NMSE")


@dataclass(frozen=True)
class Config:
    """What a kernel is built for. A fault draws its position from `rng`."""

    dtype: str
    size: int
    rng: np.random.Generator

    def store(self, values: Any) -> Any:
        """A correct store of NumPy values to the output."""
        return store(values, get_format(self.dtype))


@dataclass(frozen=True)
class Variant:
    name: str
    build: Callable[[Config], Kernel]
    excused: Callable[[Config], str | None] = lambda config: None
    """Where a fault does not count: "equivalent: why" or "admitted: why"."""
    options: Mapping[str, Any] | Callable[[Config], Mapping[str, Any]] = field(default_factory=dict)
    """Keywords for `probe`, beyond the subject's."""


@dataclass(frozen=True)
class Subject:
    name: str
    spec: Callable[..., Any]
    inputs: Callable[[Config], Sequence[Any]]
    correct: Sequence[Variant]
    """The first is the baseline, whose error one rival doubles."""
    faults: Sequence[Variant]
    sizes: Sequence[int] = (64, 1040, 4096, 16384)
    quick_size: int = 1040
    """The size that the tests run, in one format a kernel."""
    dtypes: Sequence[str] = DTYPES
    options: Mapping[str, Any] | Callable[[Config], Mapping[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Cell:
    subject: Subject
    variant: Variant
    dtype: str
    size: int
    seed: int

    def __str__(self) -> str:
        return f"{self.subject.name}: {self.variant.name}, {self.dtype}, size {self.size}, seed {self.seed}"

    @property
    def faulty(self) -> bool:
        return any(self.variant is fault for fault in self.subject.faults)

    @property
    def excuse(self) -> str | None:
        return self.variant.excused(self._config())

    def _config(self) -> Config:
        entropy = [self.seed, self.size, zlib.crc32(f"{self.variant.name} {self.dtype}".encode())]
        return Config(self.dtype, self.size, np.random.default_rng(entropy))

    def kernel(self) -> Kernel:
        return self.variant.build(self._config())

    def setup(self) -> Setup:
        options = {"dtype": self.dtype, "seed": self.seed, "repeat_seconds": 0}
        for given in (self.subject.options, self.variant.options):
            options |= given(self._config()) if callable(given) else given
        return set_up(self.subject.spec, self.subject.inputs(self._config()), **options)

    def probe(self, **options: Any) -> Report:
        return run(
            self.kernel(), self.setup(), name=self.variant.name, **{"save": False, "explain": False} | options
        )

    def as_expected(self, report: Report) -> bool:
        """A fault must be seen in what the kernel gives, and a correct kernel must pass outright."""
        return report.verdict in (Verdict.MISMATCH, Verdict.INVALID) if self.faulty else bool(report)

    def rivals(self) -> dict[str, bool]:
        """Whether each guessed tolerance flags the kernel, on normal inputs, against a float64 reference."""
        import torch

        setup, framework = on_machine(self.setup())
        stimulus = Planner(setup, setup.bindings[0]).ordinary()
        expected, _ = setup.expected(stimulus.arrays)
        baseline = replace(self, variant=self.subject.correct[0])
        base_setup, base_framework = on_machine(baseline.setup())
        outs = name_outputs(call(self.kernel(), setup, framework, stimulus, expected).out)
        base_kernel = baseline.variant.build(self._config())
        bases = name_outputs(call(base_kernel, base_setup, base_framework, stimulus, expected).out)
        flags = dict.fromkeys(RIVALS, False)
        for name, description in name_outputs(expected).items():
            evaluation = Evaluation(description, setup.arithmetic)
            with evaluation.running():
                exact = np.array(evaluation.enclose().value)
                out, base = (to_numpy(found[name]).astype(np.float64) for found in (outs, bases))
                # Outside a function's domain, no tolerance is at fault.
                out, base, exact = (array[np.isfinite(exact)] for array in (out, base, exact))
                kind = getattr(torch, self.dtype, torch.float32)
                try:
                    torch.testing.assert_close(torch.tensor(out).to(kind), torch.tensor(exact).to(kind))
                except AssertionError:
                    flags["assert_close"] = True
                flags["1e-2"] |= not np.allclose(out, exact, rtol=1e-2, atol=1e-2)
                flags["2× baseline"] |= not abs(out - exact).max() <= 2 * abs(base - exact).max()
                flags["NMSE"] |= not ((out - exact) ** 2).sum() <= 5e-4 * (exact**2).sum()
        return flags


def subjects() -> list[Subject]:
    names = [found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = [importlib.import_module(f"{__package__}.{name}") for name in names if name != "__main__"]
    return [subject for module in modules for subject in getattr(module, "SUBJECTS", ())]


def cells(subject: Subject, seed: int) -> Iterator[Cell]:
    for variant in [*subject.correct, *subject.faults]:
        for dtype in subject.dtypes:
            yield from (Cell(subject, variant, dtype, size, seed) for size in subject.sizes)


def rotated_cells(subject: Subject, seed: int) -> Iterator[Cell]:
    """Each kernel once. Over the seeds, it meets every format and size at which it counts."""
    counting = [cell for cell in cells(subject, seed) if not cell.excuse]
    for place, variant in enumerate([*subject.correct, *subject.faults]):
        if choices := [cell for cell in counting if cell.variant is variant]:
            yield choices[(7 * place + seed) % len(choices)]


def quick_cells(subject: Subject) -> Iterator[Cell]:
    """Each kernel once, with the formats taken in turn."""
    for place, variant in enumerate([*subject.correct, *subject.faults]):
        turn = [subject.dtypes[(place + step) % len(subject.dtypes)] for step in range(len(subject.dtypes))]
        choices = [Cell(subject, variant, dtype, subject.quick_size, 0) for dtype in turn]
        yield from [cell for cell in choices if not cell.excuse][:1]
