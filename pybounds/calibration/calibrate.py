"""`calibrate`: measure a matrix product, and name or write its profile."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.profiles import PROFILES, Profile, get_profile, profile_of
from pybounds.arrays.convert import Array, to_torch
from pybounds.arrays.dtypes import dtype_name
from pybounds.calibration.fitting import Evidence, as_measured, as_python, matching, rejected
from pybounds.calibration.measure import Measured, measure
from pybounds.calibration.products import Bench
from pybounds.errors import Refusal, UsageError
from pybounds.judge.cases import SUFFIX, write_case
from pybounds.judge.text import WIDTH
from pybounds.running.frameworks import Absent, Framework
from pybounds.running.torch_precision import precision_restored

FORMATS = ("float32", "tf32", "float16", "bfloat16", "e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")


@dataclass(frozen=True)
class Calibration:
    """True if there is a profile whose bounds admit every product that was run."""

    evidence: Sequence[Evidence]
    skipped: dict[str, str]
    """Why each other format could not be multiplied."""
    profile: Profile | None
    """The best known one, or else a new one."""
    fits: list[str]
    """The names of all the known profiles that fit. These products cannot tell them apart."""
    remarks: list[str]

    @property
    def measured(self) -> dict[str, Measured]:
        return {each.measured.operands: each.measured for each in self.evidence}

    def __bool__(self) -> bool:
        return self.profile is not None

    def save(self, folder: str | PathLike[str]) -> int:
        """Writes each product as a case file, and counts them."""
        cases = {
            k: v for each in self.evidence for k, v in each.cases(self.profile or PROFILES["ieee"]).items()
        }
        for name, case in cases.items():
            write_case(Path(folder, name + SUFFIX), replace(case, notes={"recorder": "pybounds calibrate"}))
        return len(cases)

    def to_dict(self) -> dict[str, Any]:
        return {
            "measured": [asdict(each.measured) | {"declare": each.keywords} for each in self.evidence],
            "skipped": self.skipped,
            "profile": self.profile and asdict(self.profile),
            "fits": self.fits,
            "remarks": self.remarks,
        }

    def __str__(self) -> str:
        rows = [("operands", "block", "kept bits", "cut", "sum bits", "rounding", "flushes"), *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        skipped = [f"{name} is skipped: {reason}" for name, reason in self.skipped.items()]
        lines += [
            "",
            *(textwrap.fill(text, WIDTH, subsequent_indent="  ") for text in skipped + self.remarks),
        ]
        return "\n".join(lines + ([as_python(self.profile)] if self.profile and not self.fits else []))

    def _rows(self) -> Iterator[tuple[str, ...]]:
        for x in self.measured.values():
            flushed = ", ".join(["inputs"] * x.flushes_inputs + ["results"] * bool(x.flushes_results))
            cells = x.block_size, x.kept_bits, x.alignment, x.result_bits, x.rounding, flushed or "no"
            yield x.operands, *("-" if cell is None else str(cell) for cell in cells)


def calibrate(
    kernel: Callable[[Any, Any], Any] | None = None,
    *,
    dtypes: Any = None,
    framework: str | None = None,
    device: Any = None,
    like: Profile | str | None = None,
) -> Calibration:
    """Measures how `kernel(a, b)`, or else torch's own product on `device`, adds its terms.

    Without `dtypes`, each format that the kernel accepts is measured. `like` is the profile to try first, by
    default the device's own, and gives a new one all that products cannot show.
    """
    framework = framework or ("torch" if kernel is None or device is not None else "numpy")
    if framework not in (("torch",) if kernel is None else ("numpy", "torch", "jax")):
        raise UsageError(f"framework is numpy, torch or jax, and torch without a kernel; not {framework!r}.")
    try:
        machine = Framework(framework, None if device is None else str(device))
    except Absent as absent:
        raise UsageError(f"Nothing can be measured: {absent}.") from None
    own = None if like is None else get_profile(like)
    # A callable that takes host arrays may run anywhere.
    if own is None and (kernel is None or not machine.on_host):
        with suppress(Refusal):
            own = profile_of(machine.hardware)
    evidence, skipped = [], {}
    for name in _formats(dtypes, tf32=kernel is None and not machine.on_host):
        bench = Bench(partial(_multiply, kernel or partial(_torch_product, name), machine), get_format(name))
        try:
            found = measure(bench)
        except Exception as error:
            skipped[name] = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:160]}"
            if dtypes is not None:
                raise UsageError(f"The product fails on {name}. {skipped[name]}") from error
        else:
            evidence.append(Evidence(found, bench.recordings))
    if not evidence:
        raise UsageError(f"The product fails on every format. On float32: {skipped['float32']}")
    return Calibration(evidence, skipped, *_identify(evidence, own))


def _formats(dtypes: Any, *, tf32: bool) -> list[str]:
    if dtypes is None:
        return [name for name in FORMATS if tf32 or name != "tf32"]
    names = list(dict.fromkeys(map(dtype_name, dtypes if isinstance(dtypes, list | tuple) else [dtypes])))
    if not names or not set(names) <= set(FORMATS):
        raise UsageError(f"dtypes lists some of {', '.join(FORMATS)}, not {dtypes!r}.")
    return names


def _identify(
    evidence: Sequence[Evidence], own: Profile | None
) -> tuple[Profile | None, list[str], list[str]]:
    remarks = [
        f"For {each.measured.operands}, declare {', '.join(f'{k}={v!r}' for k, v in each.keywords.items())}."
        for each in evidence
        if each.keywords
    ]
    if fits := [profile for profile in matching(evidence, own) if not rejected(profile, evidence)]:
        first, *others = (profile.name for profile in fits)
        alike = f" So do {', '.join(others)}, which these products cannot tell from it." * bool(others)
        return fits[0], [first, *others], [*remarks, f"The profile {first} fits.{alike}"]
    if own:
        outside = rejected(own, evidence)
        admits = f"{outside} is outside its bounds" if outside else "its bounds admit every product"
        remarks.append(f"{own.name} states something else, and {admits}.")
    new = as_measured(evidence, "measured", own or PROFILES["ieee"])
    if outside := rejected(new, evidence):
        return None, [], [*remarks, f"No profile fits, not even a new one: {outside} is outside its bounds."]
    return new, [], [*remarks, "No known profile fits. This one does; pass it as profile=."]


def _multiply(kernel: Callable[[Any, Any], Any], machine: Framework, a: Array, b: Array) -> Any:
    if machine.name == "torch":
        return kernel(to_torch(a, machine.device), to_torch(b, machine.device))
    return kernel(
        *(machine.module.device_put(x, machine.device) if machine.name == "jax" else x for x in (a, b))
    )


def _torch_product(format: str, a: Any, b: Any) -> Any:
    """With a float32 result where torch offers one, since a narrow result invites narrow partial sums."""
    import torch

    if a.element_size() == 1:
        one = torch.ones((), device=a.device)
        if format == "e5m2" and a.is_cuda:
            raise UsageError("cuBLAS has no product of two e5m2 operands")
        return torch._scaled_mm(
            a, b.T.contiguous().T, one, one, out_dtype=torch.float32, use_fast_accum=a.is_cuda
        )
    if a.element_size() == 2:
        with suppress(NotImplementedError, RuntimeError, TypeError):
            return torch.mm(a, b, out_dtype=torch.float32)
        return a @ b
    with precision_restored(torch):
        torch.set_float32_matmul_precision("high" if format == "tf32" else "highest")
        return a @ b
