"""Floating-point formats. Every constant comes from Lean, through `proofs/formats.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from typing import Any

from pybounds.arrays.dtypes import dtype_name
from pybounds.errors import Refusal, UsageError
from pybounds.proofs.scalars import parse_dyadic
from pybounds.proofs.store import Proofs, load


@dataclass(frozen=True)
class Format:
    name: str
    precision: int
    """Significand bits, the leading one included."""
    min_exponent: int
    max_exponent: int
    has_infinity: bool
    min_normal: float
    min_subnormal: float
    max_finite: float
    _units: Mapping[tuple[bool, bool], tuple[Fraction, Fraction]] = field(repr=False, compare=False)

    def rounder(self, *, directed: bool = False, flush: bool = False) -> "Rounder":
        return Rounder(self, directed, flush, *self._units[directed, flush])

    def holds(self, other: "Format") -> bool:
        """Whether every value of `other` is one of this format."""
        return (
            self.precision >= other.precision
            and self.min_subnormal <= other.min_subnormal
            and self.max_finite >= other.max_finite
        )


@dataclass(frozen=True)
class Rounder:
    """Lean's `Rounder`, with its unit roundoff and its underflow unit."""

    format: Format
    directed: bool
    flush: bool
    u: Fraction = field(hash=False)
    eta: Fraction = field(hash=False)


def get_format(dtype: Any, proofs: Proofs | None = None) -> Format:
    """A format, by any of its names."""
    return dtype if isinstance(dtype, Format) else _read(dtype_name(dtype), proofs or load())


@lru_cache(maxsize=64)
def _read(name: str, proofs: Proofs) -> Format:
    if name not in proofs.formats:
        if "int" in name or name == "bool":
            raise UsageError(f"{name} is not a floating-point format.")
        raise Refusal(f"proofs/ has no constants for the format {name}.")
    entry = proofs.formats[name]
    return Format(
        name=name,
        precision=entry["precision"],
        min_exponent=entry["min_exponent"],
        max_exponent=entry["max_exponent"],
        has_infinity=entry["has_infinity"],
        min_normal=float(parse_dyadic(entry["min_normal"])),
        min_subnormal=float(parse_dyadic(entry["min_subnormal"])),
        max_finite=float(parse_dyadic(entry["max_finite"])),
        _units={
            (r["directed"], r["flush"]): (parse_dyadic(r["u"]), parse_dyadic(r["eta"]))
            for r in entry["rounders"]
        },
    )
