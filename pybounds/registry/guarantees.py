"""The three states that a registration can be in."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from pybounds.arrays.dtypes import dtype_name
from pybounds.errors import UsageError

LIMITS = ("max_ulp", "max_relative", "max_absolute")


@dataclass(frozen=True)
class Unaudited:
    """Nobody has said what this kernel promises. `pybounds lint` fails on it."""


@dataclass(frozen=True)
class NoStaticBound:
    """Audited, and found to promise no fixed limit."""

    reason: str

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str) or not self.reason.strip():
            raise UsageError("NoStaticBound needs a reason.")


@dataclass(frozen=True, kw_only=True)
class Claim:
    """What a kernel promises beyond its theorem. A limit can fail a kernel, and never widens a bound."""

    bit_stable_on_same_hardware: bool
    max_ulp: int | None = None
    """Steps of the output's format from the correctly rounded value."""
    max_relative: float | None = None
    max_absolute: float | Literal["derived"] | None = None
    """`"derived"` takes the limit that the cited theorem gives over the inputs' declared ranges."""
    accumulates_in: Any = None
    """A format that the declared `acc` and `partials` must be at least as wide as."""
    invariant: str | tuple[str, ...] = ()
    """Dimensions whose size, and whose other rows, make no difference to an element's bits."""
    notes: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.bit_stable_on_same_hardware, bool):
            raise UsageError("bit_stable_on_same_hardware must be True or False.")
        for name in LIMITS:
            limit = getattr(self, name)
            if limit is None or (name, limit) == ("max_absolute", "derived"):
                continue
            if isinstance(limit, bool) or not isinstance(limit, Real) or not 0 <= float(limit) < math.inf:
                raise UsageError(f"{name} must be a finite number of 0 or more, not {limit!r}.")
            if name == "max_ulp" and float(limit) % 1:
                raise UsageError("max_ulp counts whole steps from the correctly rounded value.")
            object.__setattr__(self, name, int(float(limit)) if name == "max_ulp" else float(limit))
        object.__setattr__(self, "invariant", dimension_names(self.invariant))
        if self.accumulates_in is not None:
            object.__setattr__(self, "accumulates_in", dtype_name(self.accumulates_in))

    @staticmethod
    def reference() -> "Claim":
        """For the kernel that others are compared with."""
        return Claim(bit_stable_on_same_hardware=True, notes="A reference kernel.")

    @staticmethod
    def deterministic_cpu() -> "Claim":
        """For a CPU primitive with a fixed order, which accumulates 16-bit inputs in float32."""
        notes = "A deterministic CPU primitive. It accumulates 16-bit inputs in float32."
        return Claim(bit_stable_on_same_hardware=True, accumulates_in="float32", notes=notes)


Guarantee = Unaudited | NoStaticBound | Claim


def dimension_names(given: Any) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else () if given is None else given
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        raise UsageError(f'invariant names one dimension or several, such as "M", not {given!r}.')
    return tuple(names)


def checked_guarantee(guarantee: Any) -> Guarantee:
    if not isinstance(guarantee, Unaudited | NoStaticBound | Claim):
        raise UsageError(f"A guarantee is a Claim, a NoStaticBound or Unaudited(), not {guarantee!r}.")
    return guarantee
