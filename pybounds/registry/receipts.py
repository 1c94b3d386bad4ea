"""Receipts: a record that a kernel was checked, which holds for as long as nothing it depends on changes."""

import json
import os
import platform
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pybounds.arithmetic.profiles import PROFILES
from pybounds.errors import UsageError
from pybounds.files.atomic import write_atomically
from pybounds.judge.report import Report, strict_json
from pybounds.judge.verdict import Verdict, worst
from pybounds.proofs.store import Proofs, load
from pybounds.registry.declaration import changes, declaration, digest
from pybounds.registry.entries import Registration
from pybounds.registry.installed import versions
from pybounds.registry.loading import Loaded
from pybounds.registry.sources import file_digest
from pybounds.running.frameworks import Framework

VERSION = 1
PROBES_LOST = {
    "refused_probes": "have no bound",
    "declined_probes": "are declined",
    "reported_specials": "fail and are only reported",
}
"""The lists in a report's details of probes that counted for nothing, though no option names them."""

_LIBRARIES = {"numpy": ("numpy", "ml_dtypes"), "torch": ("torch", "triton"), "jax": ("jax", "jaxlib")}
_NO_FAULT = (Verdict.PASS, Verdict.UNCHECKED)


@dataclass(frozen=True)
class Standing:
    """What the fresh receipts of a kernel say."""

    verdict: Verdict | None
    """The worst of them; None if there is none."""
    why: str
    stale_failure: bool = False
    """A stale receipt records a failure. An edit may have mended it, but only a run can show that."""

    @property
    def failed(self) -> bool:
        return self.verdict is not None and self.verdict not in _NO_FAULT


def write_receipt(folder: Path, entry: Registration, report: Report, loaded: Loaded) -> Path:
    """One file for each kernel and device, so parallel runs do not meet. A failure replaces a pass."""
    assert loaded.loads
    device = _device_name(Framework(entry.setup.framework, entry.setup.device))
    profile = report.arithmetic.get("profile")
    files = {path: file_digest(path) for path in (entry.file, *entry.sources)} | loaded.loads.files
    if unread := [path for path in entry.sources if files[path] is None]:
        raise FileNotFoundError(f"its source {unread[0]} cannot be read")
    libraries = sorted({"pybounds", *_LIBRARIES[entry.setup.framework], *loaded.loads.packages()})
    key = _key(entry, report.theorems, profile if isinstance(profile, str) else None, libraries)
    source = {_relative(path, entry.file.parent): files[path] for path in sorted(files)}
    receipt = {
        "version": VERSION,
        "name": entry.name,
        "verdict": report.verdict,
        "worst_ratio": report.worst_ratio,
        "errors": report.details.get("errors"),
        "probes": {key: list(report.details[key]) for key in PROBES_LOST if key in report.details},
        "files": [_relative(path, loaded.root) for path in dict.fromkeys([entry.file, *entry.importers])],
        "key": {"source": source, **key, "device": device},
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
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is not a readable receipt: {error!r}.") from None
    return receipt


def standing(folder: Path, entry: Registration, loaded: Loaded, *, ran: bool) -> Standing:
    """`ran` says that the kernel has just been checked on this machine."""
    here = _device_name(Framework(entry.setup.framework, entry.setup.device)) if ran else None
    fresh: dict[Path, dict[str, Any]] = {}
    stale, stale_failure = [], False
    for path in sorted(folder.glob(f"{_stem(entry.name)}.*.json")):
        try:
            receipt = read_receipt(path)
        except UsageError as error:
            stale.append(str(error).rstrip("."))
            continue
        changed = list(_changes(receipt, entry, loaded))
        if "files" not in receipt and receipt["verdict"] in _NO_FAULT:
            changed.append("it is from a release that did not record every file loaded")
        device, failure = receipt["key"]["device"], receipt["verdict"] not in _NO_FAULT
        if failure and device != here:
            # Only an edit, or a new run on that device, answers a failure. Another NumPy here does not.
            changed = [change for change in changed if change.startswith(("source.", "it is for"))]
        if changed:
            said = f", which says {receipt['verdict']}," * failure
            advice = f" (run it there again with --write-receipts, or delete {path})" * failure
            stale.append(f"its receipt from {device}{said} is stale: {'; '.join(changed)}{advice}")
            stale_failure |= failure
        else:
            fresh[path] = receipt
    verdict = worst(Verdict(receipt["verdict"]) for receipt in fresh.values()) if fresh else None
    if verdict == Verdict.PASS:
        devices = ", ".join(receipt["key"]["device"] for receipt in fresh.values())
        return Standing(verdict, f"a fresh receipt says that it passed on {devices}")
    failed = [_says(path, receipt) for path, receipt in fresh.items() if receipt["verdict"] != Verdict.PASS]
    why = "; ".join(failed + stale) or f"there is no receipt for it in {folder}"
    return Standing(verdict, why, stale_failure)


def unanswered(folder: Path, root: Path, files: Iterable[Path], names: Collection[str]) -> Iterator[Report]:
    """Kernels that these files registered where their receipts were written, and did not register here."""
    resolved = {path.resolve() for path in files}
    for path in sorted(folder.glob("*.json")):
        try:
            receipt = read_receipt(path)
        except UsageError:
            continue
        own, source = [(root / name).resolve() for name in receipt.get("files", ())], receipt["key"]["source"]
        homes = (
            own[:1] if resolved.intersection(own) else [f for f in resolved if not own and f.name in source]
        )
        if receipt["name"] in names or not homes:
            continue
        unchanged = any(_digests(source, home.parent) == source for home in homes)
        if unchanged and receipt["verdict"] != Verdict.PASS:
            message = f"it is not registered here, and {_says(path, receipt)}"
            yield Report(verdict=Verdict(receipt["verdict"]), name=receipt["name"], message=message)
        elif own and not unchanged:
            failure = receipt["verdict"] not in _NO_FAULT
            said = f", which says {receipt['verdict']}," * failure
            yield Report(
                verdict=Verdict.NOT_RUN,
                name=receipt["name"],
                message=f"it is not registered here, and its receipt{said} is stale. "
                f"If it is gone, delete {path}",
                details={"stale_failure": failure},
            )


def ambiguous(names: Iterable[str]) -> list[str]:
    """A problem for each name that several kernels have. They would share one receipt."""
    return [
        f"{count} kernels are named {name}, and a receipt goes by name. Give each its own name=."
        for name, count in Counter(names).items()
        if count > 1
    ]


def _says(path: Path, receipt: Mapping[str, Any]) -> str:
    advice = f" (if the code was not the cause, delete {path})" * (receipt["verdict"] not in _NO_FAULT)
    return f"its receipt from {receipt['key']['device']} says {receipt['verdict']}{advice}"


def _changes(receipt: Mapping[str, Any], entry: Registration, loaded: Loaded) -> Iterator[str]:
    recorded = {name: value for name, value in receipt["key"].items() if name != "device"}
    profile = next(iter(recorded["profile"]), None)
    current = _key(entry, recorded["theorems"], profile, recorded["libraries"])
    # A library that is absent here cannot have changed.
    recorded["libraries"] = {name: recorded["libraries"][name] for name in current["libraries"]}
    # A file that is imported now and was not then may have taken another's place.
    imported = (file for path in entry.importers for file in loaded.imported.get(path, ()))
    needed = [_relative(path, entry.file.parent) for path in (entry.file, *entry.sources, *imported)]
    current["source"] = _digests([*recorded["source"], *needed], entry.file.parent)
    if "files" in receipt:
        own = [Path(name).name for name in receipt["files"]]
        if entry.importers[0].name not in own[:2]:
            yield f"it is for the kernel of that name in {own[0]}"
    else:
        current["declaration"] = _known_to(recorded["declaration"], current["declaration"])
    yield from changes(recorded, current)


def _known_to(old: Any, new: Any) -> Any:
    """`new`, without the fields that were added after `old` was written."""
    if not isinstance(old, Mapping) or not isinstance(new, Mapping):
        return new
    return {key: _known_to(old[key], value) for key, value in new.items() if key in old}


def _digests(names: Iterable[str], folder: Path) -> dict[str, str | None]:
    return {name: file_digest(folder / name) for name in dict.fromkeys(names)}


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def _stem(name: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:80]}-{digest(name)[:6]}"


def _key(
    entry: Registration, theorems: Iterable[str], profile: str | None, libraries: Iterable[str]
) -> dict[str, Any]:
    proofs = load()
    key: dict[str, Any] = strict_json(
        {
            "declaration": declaration(entry),
            "theorems": {name: _theorem_digest(proofs, name) for name in theorems},
            "profile": {profile: digest(asdict(PROFILES[profile]))} if profile in PROFILES else {},
            "libraries": dict(versions(*libraries)),
        }
    )
    return key


def _theorem_digest(proofs: Proofs, name: str) -> str | None:
    if name not in proofs.theorems:
        return None
    proofs = proofs.owner(name)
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


def _device_name(framework: Framework) -> str:
    device = framework.device
    if framework.name == "torch" and device.type != "cpu":
        return str(framework.module.cuda.get_device_name(device) if device.type == "cuda" else device.type)
    if framework.name == "jax" and device.platform != "cpu":
        return str(device.device_kind)
    return f"{platform.machine()} CPU"
