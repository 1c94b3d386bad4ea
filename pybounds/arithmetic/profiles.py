"""What each kind of hardware may do. A profile is data: adding a GPU adds a row."""

import platform
from dataclasses import dataclass, replace
from typing import Any

from pybounds.arithmetic.libraries import LIBRARIES, FunctionAccuracy
from pybounds.arrays.convert import Device
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.errors import Refusal, UsageError
from pybounds.proofs.store import last_loaded

_MOST_BITS = 4096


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
        if max(self.kept_bits, self.result_bits) > _MOST_BITS:
            raise UsageError(f"A matrix unit keeps at most {_MOST_BITS} bits.")

    @property
    def precision(self) -> int:
        """Significand bits that survive both the alignment and the shortening."""
        return int(
            last_loaded().count("unitPrecision", kept_bits=self.kept_bits, result_bits=self.result_bits)
        )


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
    unmodelled_products: tuple[str, ...] = ()
    """Operand formats whose products its matrix unit adds in a way that no theorem covers."""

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
        for name in ("flushed_products", "flushed_stores", "saturating_stores", "unmodelled_products"):
            object.__setattr__(self, name, _format_names(getattr(self, name)))
        object.__setattr__(self, "architectures", tuple(self.architectures))


def _format_names(formats: tuple[str, ...] | str) -> tuple[str, ...]:
    return tuple(map(dtype_name, [formats] if isinstance(formats, str) else formats))


_HALF, _FP8, _TF32 = ("float16", "bfloat16"), ("e4m3fn", "e5m2"), ("tf32",)
_FNUZ = ("e4m3fnuz", "e5m2fnuz")
_MMA_SIM = "MMA-Sim, arXiv 2511.10909"
_MODELS = f"Khattak and Mikaitis, arXiv 2512.07004; {_MMA_SIM}"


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


def _assumed(name: str, architecture: str, relative: Profile) -> Profile:
    source = (
        f"no source gives its matrix unit, so that of {relative.name} is assumed; "
        "check that with `pybounds calibrate`"
    )
    return replace(relative, name=name, source=source, recorded=False, architectures=(architecture,))


def _amd(name: str, source: str, architectures: str, **facts: Any) -> Profile:
    return Profile(
        f"amd-{name}", source, functions="amd", architectures=tuple(architectures.split()), **facts
    )


_CPU = Profile(
    "cpu",
    "IEEE 754-2019; x86's AVX512-BF16 dot product and conversion flush subnormals",
    flushed_products=("bfloat16",),
    flushed_stores=("bfloat16",),
    functions="cpu",
)
_SM80 = _nvidia(("sm80", "sm86"), True, MatrixUnit(_HALF, 8, 24), MatrixUnit(_TF32, 4, 24))
_BLACKWELL = MatrixUnit(_HALF, 16, 25), MatrixUnit(_TF32, 8, 25), MatrixUnit(_FP8, 32, 25)
_SM100, _SM120 = (_nvidia((architecture,), False, *_BLACKWELL) for architecture in ("sm100", "sm120"))
_CDNA3 = _amd(
    "cdna3",
    _MODELS,
    "gfx942",
    units=(MatrixUnit(_HALF, 8, 24), MatrixUnit(_TF32, 4, 24), MatrixUnit(_FNUZ + _FP8, 16, 24)),
)
_ROCJITSU = "AMD's rocjitsu emulator, in ROCm/rocm-systems"

PROFILES = {
    profile.name: profile
    for profile in [
        Profile("ieee", "IEEE 754-2019"),
        _CPU,
        replace(
            _CPU,
            name="arm-cpu",
            source="IEEE 754-2019; the Arm architecture manual: BFDOT and BFMMLA round to odd and flush",
            # Rounding to odd loses less than one cut to 24 bits does.
            units=(MatrixUnit(("bfloat16",), 2, 23),),
        ),
        Profile(
            "xla-cpu",
            "IEEE 754-2019; JAX's Sharp Bits: XLA flushes subnormals on the CPU",
            ftz=True,
            functions="cpu",
        ),
        _nvidia(("sm70",), True, MatrixUnit(("float16",), 4, 23)),
        replace(_nvidia(("sm75",), False, MatrixUnit(("float16",), 8, 24)), source=_MMA_SIM),
        _SM80,
        _assumed("nvidia-sm87", "sm87", _SM80),
        _nvidia(
            ("sm89",), True, MatrixUnit(_HALF, 8, 24), MatrixUnit(_TF32, 4, 24), MatrixUnit(_FP8, 16, 13, 14)
        ),
        _nvidia(
            ("sm90",), True, MatrixUnit(_HALF, 16, 25), MatrixUnit(_TF32, 8, 25), MatrixUnit(_FP8, 32, 13, 14)
        ),
        _SM100,
        _assumed("nvidia-sm103", "sm103", _SM100),
        _assumed("nvidia-sm110", "sm110", _SM100),
        _SM120,
        _assumed("nvidia-sm121", "sm121", _SM120),
        # Its blocks are summed exactly and rounded once, which any plain sum's bound covers.
        _amd("cdna1", _MMA_SIM, "gfx908"),
        _amd("cdna2", _MODELS, "gfx90a", ftz=True),
        _CDNA3,
        _assumed("amd-cdna4", "gfx950", _CDNA3),
        # Its dot product negates a term by ones' complement, so even a sum of small integers is inexact.
        _amd(
            "rdna3",
            f"{_ROCJITSU}: gfx11_dot2.h",
            "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153",
            unmodelled_products=_HALF,
        ),
        _amd(
            "rdna4",
            f"{_ROCJITSU}: gfx12_dot.h",
            "gfx1200 gfx1201",
            units=(MatrixUnit(_HALF, 4, 24), MatrixUnit(_FP8, 8, 24)),
        ),
        Profile(
            "intel-xpu",
            "OpenCL C; no source gives its matrix unit, so plain additions are assumed; "
            "check that with `pybounds calibrate`",
            ftz=True,
            functions="opencl",
            architectures=("xpu",),
        ),
        Profile(
            "metal",
            "Metal Shading Language Specification, Numerical Compliance",
            ftz=True,
            directed=True,
            functions="metal",
            architectures=("mps", "METAL"),
            max_drops_nan=True,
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
    if device.kind == "cpu" and platform.machine().lower() in ("arm64", "aarch64"):
        return PROFILES["arm-cpu"]
    if device.kind in ("cpu", "xla-cpu"):
        return PROFILES[device.kind]
    for profile in PROFILES.values():
        if (device.architecture or device.kind) in profile.architectures:
            return profile
    raise Refusal(
        f"No profile is known for the device {device.kind} {device.architecture}".rstrip()
        + ". `pybounds calibrate --device DEVICE` measures it, and names or prints one to pass as profile=."
    )
