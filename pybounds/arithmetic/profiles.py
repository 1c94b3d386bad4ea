"""What each kind of hardware may do. A profile is data: adding a GPU adds a row."""

from dataclasses import dataclass

from pybounds.arithmetic.libraries import LIBRARIES, FunctionAccuracy
from pybounds.arrays.convert import Device
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.errors import Refusal, UsageError


@dataclass(frozen=True)
class MatrixUnit:
    """Lean's `MatrixUnit`, for products whose operands have one of the formats `operands`."""

    operands: tuple[str, ...]
    block_size: int
    """The most products that one block holds."""
    kept_bits: int
    """Fraction bits kept below the largest exponent in a block."""
    result_bits: int = 24
    """Significand bits to which a block's total is cut."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "operands", _format_names(self.operands))
        if not self.operands or not all(map(is_float, self.operands)):
            raise UsageError("A matrix unit's operands must be one or more floating-point formats.")
        for name in ("block_size", "kept_bits", "result_bits"):
            if not isinstance(getattr(self, name), int) or getattr(self, name) < 1:
                raise UsageError(f"A matrix unit's {name} must be a positive integer.")

    @property
    def precision(self) -> int:
        """Significand bits that survive both the alignment and the shortening."""
        return min(self.kept_bits + 1, self.result_bits)


@dataclass(frozen=True)
class Profile:
    """The arithmetic that a device may use. One with matrix units admits its plain FMA units too."""

    name: str
    source: str
    """Where these facts come from. Reports cite it."""
    recorded: bool = False
    """Whether outputs recorded on such hardware back it."""
    units: tuple[MatrixUnit, ...] = ()
    ftz: bool = False
    flushed_products: tuple[str, ...] = ()
    """Operand formats whose products flush subnormal inputs and results, even without `ftz`."""
    directed: bool = False
    """No rounding direction is fixed, in the store either."""
    functions: str = "ieee"
    """The table that gives the accuracy of its math library."""
    architectures: tuple[str, ...] = ()
    """The devices that pick this profile by themselves."""
    accuracies: tuple[FunctionAccuracy, ...] = ()
    """Rows of its own, which replace that table's for the same function, format and `math`."""
    max_drops_nan: bool = False
    """A maximum or a minimum may ignore a NaN, as `fmax` does."""
    flushed_stores: tuple[str, ...] = ()
    """Formats to which a conversion may flush a subnormal result, even without `ftz`."""
    saturating_stores: tuple[str, ...] = ()
    """Formats with an infinity to which a conversion may give the greatest finite number instead."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and isinstance(self.source, str) and self.source):
            raise UsageError("A profile needs a name, and a source for its facts.")
        units = tuple(MatrixUnit(**unit) if isinstance(unit, dict) else unit for unit in self.units)
        if not all(isinstance(unit, MatrixUnit) for unit in units):
            raise UsageError("A profile's units must each be a pybounds.MatrixUnit.")
        object.__setattr__(self, "units", units)
        if self.functions not in LIBRARIES:
            raise UsageError(f"functions must be one of {', '.join(LIBRARIES)}, not {self.functions!r}.")
        rows = tuple(FunctionAccuracy(**row) if isinstance(row, dict) else row for row in self.accuracies)
        if not all(isinstance(row, FunctionAccuracy) for row in rows):
            raise UsageError("A profile's accuracies must each be a pybounds.FunctionAccuracy.")
        object.__setattr__(self, "accuracies", rows)
        for name in ("flushed_products", "flushed_stores", "saturating_stores"):
            object.__setattr__(self, name, _format_names(getattr(self, name)))
        object.__setattr__(self, "architectures", tuple(self.architectures))


def _format_names(formats: tuple[str, ...] | str) -> tuple[str, ...]:
    return tuple(map(dtype_name, [formats] if isinstance(formats, str) else formats))


_HALF, _FP8, _TF32 = ("float16", "bfloat16"), ("e4m3fn", "e5m2"), ("tf32",)
_FNUZ = ("e4m3fnuz", "e5m2fnuz")
_MODELS = "Khattak and Mikaitis, arXiv 2512.07004; MMA-Sim, arXiv 2511.10909"


def _nvidia(architectures: tuple[str, ...], recorded: bool, *units: MatrixUnit) -> Profile:
    name = f"nvidia-{architectures[0]}"
    # PTX converts to FP8 only with .satfinite.
    return Profile(
        name,
        _MODELS,
        recorded,
        units,
        functions="cuda",
        architectures=architectures,
        saturating_stores=("e5m2",),
    )


PROFILES = {
    profile.name: profile
    for profile in [
        Profile("ieee", "IEEE 754-2019"),
        Profile(
            "cpu",
            "IEEE 754-2019; x86's AVX512-BF16 dot product and conversion flush subnormals",
            flushed_products=("bfloat16",),
            flushed_stores=("bfloat16",),
            functions="cpu",
        ),
        Profile(
            "xla-cpu",
            "IEEE 754-2019; JAX's Sharp Bits: XLA flushes subnormals on the CPU",
            ftz=True,
            functions="cpu",
        ),
        _nvidia(("sm70",), True, MatrixUnit(("float16",), 4, 23)),
        _nvidia(("sm80", "sm86"), True, MatrixUnit(_HALF, 8, 24), MatrixUnit(_TF32, 4, 24)),
        _nvidia(
            ("sm89",), True, MatrixUnit(_HALF, 8, 24), MatrixUnit(_TF32, 4, 24), MatrixUnit(_FP8, 16, 13, 14)
        ),
        _nvidia(
            ("sm90",), True, MatrixUnit(_HALF, 16, 25), MatrixUnit(_TF32, 8, 25), MatrixUnit(_FP8, 32, 13, 14)
        ),
        _nvidia(
            ("sm100",), False, MatrixUnit(_HALF, 16, 25), MatrixUnit(_TF32, 8, 25), MatrixUnit(_FP8, 32, 25)
        ),
        Profile("amd-cdna2", _MODELS, ftz=True, functions="amd", architectures=("gfx90a",)),
        Profile(
            "amd-cdna3",
            _MODELS,
            units=(MatrixUnit(_HALF, 8, 24), MatrixUnit(_TF32, 4, 24), MatrixUnit(_FNUZ + _FP8, 16, 24)),
            functions="amd",
            architectures=("gfx942",),
        ),
        Profile(
            "webgpu",
            "WGSL, Floating Point Evaluation",
            ftz=True,
            directed=True,
            functions="webgpu",
            max_drops_nan=True,
        ),
    ]
}


def get_profile(profile: Profile | str) -> Profile:
    if isinstance(profile, Profile):
        return profile
    if profile not in PROFILES:
        raise Refusal(
            f"There is no profile named {profile!r}. Use one of {', '.join(PROFILES)}, "
            "or describe the hardware with pybounds.Profile."
        )
    return PROFILES[profile]


def cpu_profile(framework: str) -> str:
    """The name of the profile that a framework's CPU arrays pick."""
    return "xla-cpu" if framework == "jax" else "cpu"


def profile_of(device: Device) -> Profile:
    """The profile that a device picks. An unknown device is refused, never guessed."""
    if device.kind in ("cpu", "xla-cpu"):
        return PROFILES[device.kind]
    for profile in PROFILES.values():
        if device.architecture in profile.architectures:
            return profile
    raise Refusal(
        f"No profile is known for the device {device.kind} {device.architecture}".rstrip()
        + f". If one of {', '.join(PROFILES)} describes it, pass that as profile=; "
        "otherwise describe it with pybounds.Profile."
    )
