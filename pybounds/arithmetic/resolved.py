"""A declaration with its defaults filled in, as one step of a kernel sees it."""

from dataclasses import dataclass

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.formats import Format, get_format
from pybounds.arithmetic.profiles import Profile, get_profile
from pybounds.arrays.dtypes import is_float
from pybounds.errors import Refusal, UsageError
from pybounds.proofs.store import Proofs


@dataclass(frozen=True)
class Resolved:
    declared: Arithmetic
    profile: Profile
    acc: Format
    """An integer accumulator is named by `declared.acc`. This is then the format of any other work."""
    operands: Format | None
    partials: Format | None
    partial_roundings: int
    """Zero without `partials`."""
    intermediates: Format | None
    order: str
    depth: int | None
    promote_every: int | None
    directed: bool
    ftz: bool
    fast: bool
    regroup: bool
    max_drops_nan: bool


def resolve(declared: Arithmetic, proofs: Proofs, *, wide: bool = False) -> Resolved:
    """`wide` says that the step has a float64 input."""
    if declared.profile is None:
        raise UsageError("No profile is declared, and there is no device to take one from.")
    if declared.partial_roundings and not declared.partials:
        raise UsageError("partial_roundings counts roundings to `partials`, so declare that format too.")
    if declared.order in ("winograd", "fft"):
        raise Refusal(
            f"order={declared.order!r} has no proved bound. Winograd and FFT convolutions mix neighbouring "
            "inputs before they multiply, so Σ|x||w| over an output's own window does not bound its error. "
            "Select a direct or an implicit-GEMM algorithm, and check that."
        )
    profile = get_profile(declared.profile)
    acc = declared.acc if declared.acc and is_float(declared.acc) else "float64" if wide else "float32"

    def optional(name: str | None) -> Format | None:
        return None if name is None else get_format(name, proofs)

    return Resolved(
        declared=declared,
        profile=profile,
        acc=get_format(acc, proofs),
        operands=optional(declared.operands),
        partials=optional(declared.partials),
        partial_roundings=(declared.partial_roundings or 1) if declared.partials else 0,
        intermediates=optional(declared.intermediates),
        order=declared.order or "any",
        depth=declared.depth,
        promote_every=declared.promote_every,
        directed=profile.directed if declared.rounding is None else declared.rounding != "nearest",
        ftz=profile.ftz if declared.ftz is None else declared.ftz,
        fast=declared.math == "fast",
        regroup=bool(declared.regroup),
        max_drops_nan=profile.max_drops_nan if declared.max_drops_nan is None else declared.max_drops_nan,
    )
