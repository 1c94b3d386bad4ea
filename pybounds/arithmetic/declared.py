"""The arithmetic that a user declares for a kernel."""

import difflib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from numbers import Integral
from typing import Any

from pybounds.arithmetic.profiles import PROFILES, Profile
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.errors import UsageError

CHOICES = {
    "order": ("any", "sequential", "winograd", "fft"),
    "rounding": ("nearest", "toward_zero", "up", "down", "any"),
    "math": ("precise", "fast"),
}
FORMAT_FIELDS = ("acc", "operands", "partials", "intermediates")
COUNT_FIELDS = ("partial_roundings", "depth", "promote_every")
FLAG_FIELDS = ("ftz", "regroup", "max_drops_nan")

_SPELLINGS = {"nearest_even": "nearest", "truncate": "toward_zero", "zero": "toward_zero", "directed": "any"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Arithmetic:
    """What is known of how a kernel computes. A field left as None takes its default."""

    profile: Profile | str | None = None
    """The hardware. By default, that of the output's device."""
    acc: Any = None
    """The format of the accumulator and of intermediate values: float32, or float64 for float64 inputs."""
    operands: Any = None
    """A format that a product's operands are cut to first, such as `"tf32"`."""
    partials: Any = None
    """A format that each term of a sum passes through, at most `partial_roundings` times."""
    partial_roundings: int | None = None
    intermediates: Any = None
    """A format that an op's inner values, such as a row's sum, may be rounded to."""
    order: str | None = None
    """`"sequential"`: sums run in index order, without FMA. By default, any order."""
    depth: int | None = None
    """The most additions that any term meets."""
    promote_every: int | None = None
    """The running sum moves to a float32 accumulator after this many terms."""
    rounding: str | None = None
    """`"nearest"`, `"toward_zero"`, `"up"`, `"down"` or `"any"`. By default, from the profile."""
    ftz: bool | None = None
    """Subnormal inputs and results may become zero. By default, from the profile."""
    math: str | None = None
    """`"precise"` (the default) or `"fast"` functions and division."""
    regroup: bool | None = None
    """The kernel may reassociate and distribute the spec's sums and products."""
    max_drops_nan: bool | None = None
    """A maximum or a minimum may ignore a NaN, as `fmax` does. By default, from the profile."""
    steps: Any = None
    """Declarations for just the steps of some ops, such as `{"conv2d": {"operands": "tf32"}}`."""

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            object.__setattr__(self, name, _checked(name, value))

    def __repr__(self) -> str:
        return f"Arithmetic({', '.join(f'{name}={value!r}' for name, value in self.given().items())})"

    def given(self) -> dict[str, Any]:
        """The fields that were declared."""
        return {name: value for name in KEYWORDS if (value := getattr(self, name)) is not None}

    def overridden(self, other: "Arithmetic | None") -> "Arithmetic":
        return self if other is None else replace(self, **other.given())

    def at(self, op: str) -> "Arithmetic":
        """What holds for a step of `op`."""
        return self.overridden(dict(self.steps or ()).get(op))

    def to_dict(self) -> dict[str, Any]:
        """The declared fields as JSON data, which `declare` reads back."""
        given = self.given()
        if self.steps is not None:
            given["steps"] = {op: declared.to_dict() for op, declared in self.steps}
        if isinstance(self.profile, Profile):
            built_in = PROFILES.get(self.profile.name) == self.profile
            given["profile"] = self.profile.name if built_in else asdict(self.profile)
        return given


KEYWORDS = tuple(field.name for field in fields(Arithmetic))


def declare(arithmetic: Arithmetic | None = None, keywords: Mapping[str, Any] | None = None) -> Arithmetic:
    """One declaration from `arithmetic=` and from keywords, which take precedence."""
    if arithmetic is not None and not isinstance(arithmetic, Arithmetic):
        raise UsageError(f"arithmetic= takes a pybounds.Arithmetic, not {type(arithmetic).__name__}.")
    for name in keywords or {}:
        if name in ("atol", "rtol"):
            raise UsageError(
                f"There is no {name}: the allowance comes from a theorem. Declare the arithmetic."
            )
        if name not in KEYWORDS:
            close = difflib.get_close_matches(name, KEYWORDS, n=1)
            advice = f"Did you mean {close[0]}?" if close else f"The arithmetic takes {', '.join(KEYWORDS)}."
            raise UsageError(f"Unknown keyword {name!r}. {advice}")
    return (arithmetic or Arithmetic()).overridden(Arithmetic(**keywords or {}))


def _checked(name: str, value: Any) -> Any:
    if name in FORMAT_FIELDS:
        format = dtype_name(value)
        if not is_float(format) and (name, format) not in [("acc", "int32"), ("acc", "int64")]:
            raise UsageError(f"{name} must be a floating-point format, not {format}.")
        return format
    if name in COUNT_FIELDS:
        if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
            raise UsageError(f"{name} must be a positive integer, not {value!r}.")
        return int(value)
    if name in CHOICES:
        spelt = str(value).strip().lower().replace("-", "_")
        if (choice := _SPELLINGS.get(spelt, spelt)) not in CHOICES[name]:
            raise UsageError(f"{name} must be one of {', '.join(CHOICES[name])}, not {value!r}.")
        return choice
    if name == "steps":
        return _checked_steps(value)
    if name in FLAG_FIELDS and not isinstance(value, bool):
        raise UsageError(f"{name} must be True or False, not {value!r}.")
    if name == "profile" and isinstance(value, Mapping):
        try:
            return Profile(**value)
        except TypeError as error:
            raise UsageError(f"The profile is malformed: {error}.") from None
    if name == "profile" and not isinstance(value, Profile | str):
        raise UsageError(f"profile must be a name or a pybounds.Profile, not {value!r}.")
    return value


def _checked_steps(steps: Any) -> tuple[tuple[str, Arithmetic], ...]:
    """As pairs, so that a declaration can be hashed."""
    try:
        pairs = dict(steps).items()
        return tuple(
            (op, own if isinstance(own, Arithmetic) else declare(None, {**own})) for op, own in pairs
        )
    except UsageError:
        raise
    except (TypeError, ValueError):
        example = '{"conv2d": {"operands": "tf32"}}'
        raise UsageError(f"steps maps the names of ops to declarations, as {example} does.") from None
