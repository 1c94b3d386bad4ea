"""Receipts: a record that a kernel was checked, which holds for as long as nothing it depends on changes."""

import json
import platform
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from pybounds.arithmetic.profiles import PROFILES
from pybounds.errors import UsageError
from pybounds.files.atomic import write_atomically
from pybounds.judge.report import Report, strict_json
from pybounds.judge.verdict import Verdict
from pybounds.probes.frameworks import Framework
from pybounds.proofs.store import Proofs, load
from pybounds.registry.declaration import changes, declaration, digest
from pybounds.registry.entries import Registration
from pybounds.registry.sources import source_digests

VERSION = 1

_LIBRARIES = {"numpy": ("numpy", "ml_dtypes"), "torch": ("torch", "triton"), "jax": ("jax", "jaxlib")}


def write_receipt(folder: Path, entry: Registration, report: Report) -> Path:
    """One file for each kernel and device, so parallel runs do not meet. A failure replaces a pass."""
    device = _device_name(Framework(entry.setup.framework, entry.setup.device))
    profile = report.arithmetic.get("profile")
    key = _key(entry, report.theorems, profile if isinstance(profile, str) else None) | {"device": device}
    receipt = {
        "version": VERSION,
        "name": entry.name,
        "verdict": report.verdict,
        "worst_ratio": report.worst_ratio,
        "errors": report.details.get("errors"),
        "key": key,
    }
    receipt = strict_json(receipt)
    path = folder / f"{_stem(entry.name)}.{digest(device)[:8]}.json"
    write_atomically(path, json.dumps(receipt | {"digest": digest(receipt)}, indent=1).encode() + b"\n")
    return path


def read_receipt(path: Path) -> dict[str, Any]:
    try:
        receipt: dict[str, Any] = json.loads(path.read_bytes())
        if receipt["version"] != VERSION:
            raise UsageError(
                f"{path} has receipt version {receipt['version']}; this pybounds reads {VERSION}."
            )
        if receipt.pop("digest") != digest(receipt):
            raise UsageError(f"{path} was edited after it was written.")
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is not a readable receipt: {error!r}.") from None
    return receipt


def standing(folder: Path, entry: Registration) -> tuple[bool, str]:
    """Whether fresh receipts say that the kernel passes, and in words, why or why not."""
    passed, failed, stale = [], [], []
    for path in sorted(folder.glob(f"{_stem(entry.name)}.*.json")):
        try:
            receipt = read_receipt(path)
        except UsageError as error:
            stale.append(str(error).rstrip("."))
            continue
        recorded = dict(receipt["key"])
        device = recorded.pop("device")
        current = _key(entry, list(recorded["theorems"]), next(iter(recorded["profile"]), None))
        # A library that is absent here cannot have changed, and one that was absent there was not used.
        shared = recorded["libraries"].keys() & current["libraries"].keys()
        for key in (recorded, current):
            key["libraries"] = {name: key["libraries"][name] for name in shared}
        if changed := list(changes(recorded, current)):
            stale.append(f"its receipt from {device} is stale: {'; '.join(changed)}")
        elif receipt["verdict"] == Verdict.PASS:
            passed.append(device)
        else:
            failed.append(f"its receipt from {device} says {receipt['verdict']}")
    if passed and not failed:
        return True, f"a fresh receipt says that it passed on {', '.join(passed)}"
    return False, "; ".join(failed + stale) or f"there is no receipt for it in {folder}"


def _stem(name: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:80]}-{digest(name)[:6]}"


def _key(entry: Registration, theorems: list[str], profile: str | None) -> dict[str, Any]:
    proofs = load()
    key: dict[str, Any] = strict_json(
        {
            "source": source_digests(entry),
            "declaration": declaration(entry),
            "theorems": {name: _theorem_digest(proofs, name) for name in theorems},
            "profile": {profile: digest(asdict(PROFILES[profile]))} if profile in PROFILES else {},
            "libraries": dict(_versions("pybounds", *_LIBRARIES[entry.setup.framework])),
        }
    )
    return key


def _theorem_digest(proofs: Proofs, name: str) -> str | None:
    if name not in proofs.theorems:
        return None
    theorem = proofs.theorems[name]
    called: dict[str, Any] = {}
    pending = [theorem.get("bound"), theorem.get("conditions")]
    while pending:
        if isinstance(part := pending.pop(), list):
            if part[:1] == ["call"] and part[1] not in called:
                called[part[1]] = proofs.formulas[part[1]]["body"]
                pending.append(called[part[1]])
            pending += part
    models = [proofs.models[model]["definition"] for model in theorem.get("models", ())]
    return digest([theorem["statement"], theorem.get("bound"), theorem.get("conditions"), called, models])


def _versions(*names: str) -> Iterator[tuple[str, str]]:
    for name in names:
        try:
            # Without the build's tag, so that a CPU build in CI matches the CUDA build that ran.
            yield name, metadata.version(name).partition("+")[0]
        except metadata.PackageNotFoundError:
            continue


def _device_name(framework: Framework) -> str:
    device = framework.device
    if framework.name == "torch" and device.type != "cpu":
        return str(framework.module.cuda.get_device_name(device) if device.type == "cuda" else device.type)
    if framework.name == "jax" and device.platform != "cpu":
        return str(device.device_kind)
    return f"{platform.machine()} CPU"


def read_run(path: Path) -> dict[str, Mapping[str, Any]]:
    """Each kernel's verdict, declaration and errors, from a folder of receipts or a `--json` report."""
    if path.is_dir():
        receipts = [read_receipt(file) for file in sorted(path.glob("*.json"))]
        names = [receipt["name"] for receipt in receipts]
        return {
            receipt["name"]
            + (f" on {receipt['key']['device']}" if names.count(receipt["name"]) > 1 else ""): receipt
            | {"declaration": receipt["key"]["declaration"]}
            for receipt in receipts
        }
    try:
        report = json.loads(path.read_bytes())
        if report["schema"] != 1:
            raise ValueError(f"schema {report['schema']}")
        return {result["name"]: result | result["details"] for result in report["results"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is neither a folder of receipts nor a JSON report: {error!r}.") from None
