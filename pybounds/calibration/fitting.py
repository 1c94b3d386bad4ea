"""From measurements to a profile. One fits only if its theorems admit every product that was recorded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from pybounds.arithmetic.declared import Arithmetic, declare
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.profiles import PROFILES, MatrixUnit, Profile
from pybounds.calibration.measure import Measured
from pybounds.calibration.products import Recording
from pybounds.errors import Refusal
from pybounds.judge.cases import Case, call_op
from pybounds.judge.verdict import Verdict

_NARROW = {11: "float16", 8: "bfloat16"}


@dataclass(frozen=True)
class Evidence:
    measured: Measured
    recordings: Sequence[Recording]

    @property
    def keywords(self) -> dict[str, str]:
        """What is the kernel's own choice, and so is declared and not part of a profile."""
        found = self.measured
        cut = {11: "tf32", 8: "bfloat16"}.get(found.operand_bits)
        narrowed = found.operand_bits < get_format(found.operands).precision or found.operands == "tf32"
        acc = _NARROW.get(found.result_bits) if found.rounding == "nearest" else None
        return {name: value for name, value in {"operands": narrowed and cut, "acc": acc}.items() if value}

    @property
    def format(self) -> str:
        return self.keywords.get("operands", self.measured.operands)

    @property
    def flushes(self) -> bool:
        return bool(self.measured.flushes_inputs or self.measured.flushes_results)

    @property
    def directed(self) -> bool:
        return self.measured.rounding not in ("nearest", None)

    @property
    def unit(self) -> MatrixUnit | None:
        found = self.measured
        bits = 24 if "acc" in self.keywords else found.result_bits
        if found.block_size and found.kept_bits:
            return MatrixUnit((self.format,), found.block_size, found.kept_bits, bits)
        # An addition that rounds in some other way loses no more than a cut does.
        odd_one_out = bits < 24 or (self.directed and self.format != "float32")
        return MatrixUnit((self.format,), 2, bits - 1, bits) if odd_one_out else None

    def cases(self, profile: Profile) -> dict[str, Case]:
        arithmetic: Arithmetic = declare(None, {"profile": profile, **self.keywords})
        found = {}
        for each in self.recordings:
            inputs = {"a": each.a, "b": each.b}
            name = f"matmul.{self.measured.operands}.{each.name}"
            found[name] = Case(inputs, call_op("matmul", inputs, {}), each.out, arithmetic)
        return found


def rejected(profile: Profile, evidence: Sequence[Evidence]) -> str | None:
    """The first recording that lies outside the profile's bounds."""
    for name, case in (item for each in evidence for item in each.cases(profile).items()):
        try:
            if case.judge().verdict not in (Verdict.PASS, Verdict.UNCHECKED):
                return name
        except Refusal:
            return name
    return None


def matching(evidence: Sequence[Evidence], own: Profile | None) -> list[Profile]:
    """The known profiles that state what was measured: the device's own, and then the strictest first."""
    flushed = {each.format for each in evidence if each.flushes}
    found = [profile for profile in PROFILES.values() if all(_states(profile, each) for each in evidence)]

    def slack(profile: Profile) -> tuple[Any, ...]:
        unseen = set(profile.flushed_products) - flushed
        return (
            profile is not own,
            profile.directed,
            profile.ftz,
            len(unseen),
            -len(flushed & set(profile.flushed_products)),
        )

    return sorted(found, key=slack)


def _states(profile: Profile, evidence: Evidence) -> bool:
    if evidence.flushes and not (profile.ftz or evidence.format in profile.flushed_products):
        return False
    stated = next((unit for unit in profile.units if evidence.format in unit.operands), None)
    seen = evidence.unit
    if stated is None:
        blockless = evidence.measured.block_size is None and (seen is None or seen.precision == 24)
        return blockless and (profile.directed or not evidence.directed)
    return seen is not None and replace(stated, operands=seen.operands) == seen


def as_measured(evidence: Sequence[Evidence], name: str, like: Profile) -> Profile:
    """A new profile. What products cannot show, such as the accuracy of functions, is that of `like`."""
    formats: dict[tuple[int, int, int], list[str]] = {}
    for unit in filter(None, (each.unit for each in evidence)):
        formats.setdefault((unit.block_size, unit.kept_bits, unit.result_bits), []).extend(unit.operands)
    units = [MatrixUnit(tuple(dict.fromkeys(names)), *shape) for shape, names in formats.items()]
    covered = {each.format for each in evidence}
    for unit in like.units:
        if rest := tuple(format for format in unit.operands if format not in covered):
            units.append(replace(unit, operands=rest))
    plain = [each for each in evidence if each.format == "float32"]
    flushed = [each.format for each in evidence if each.flushes]
    return replace(
        like,
        name=name,
        source=f"measured by pybounds calibrate for {', '.join(sorted(covered))}; the rest as in {like.name}",
        recorded=True,
        units=tuple(units),
        ftz=like.ftz or any(each.flushes for each in plain),
        flushed_products=tuple(dict.fromkeys([*like.flushed_products, *flushed])),
        directed=like.directed or any(each.directed for each in plain),
        architectures=(),
    )


def as_python(profile: Profile) -> str:
    """Source text that builds it."""
    given: Mapping[str, Any] = {
        field.name: value
        for field in fields(profile)
        if (value := getattr(profile, field.name)) != field.default
    }
    units = "".join(f"        pb.MatrixUnit{tuple(vars(unit).values())!r},\n" for unit in profile.units)
    lines = (
        f"    {name}=(\n{units}    ),\n" if name == "units" else f"    {name}={value!r},\n"
        for name, value in given.items()
    )
    return f"pb.Profile(\n{''.join(lines)})"
