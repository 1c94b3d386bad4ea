"""Whether `proofs/` still describes the Lean sources beside it. Needs no Lean."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from pybounds.errors import Refusal

Fingerprint = tuple[tuple[str, int, int, int], ...]
_FINGERPRINTS: ContextVar[dict[Path, Fingerprint] | None] = ContextVar("fingerprints", default=None)


def advice(root: Path) -> str:
    """What to do about proofs under `root` that cannot be used."""
    if root.name == "_shipped":
        return "This installation is damaged: install pybounds again."
    return f"Run `pybounds export` in {root}, to prove and export again."


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _files_under(base: str, folder: str, suffix: str) -> Iterator[str]:
    # Plain strings, because this runs on every use.
    try:
        entries = list(os.scandir(f"{base}/{folder}"))
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _files_under(base, f"{folder}/{entry.name}", suffix)
        elif entry.name.endswith(suffix) and entry.name[0] != ".":
            yield f"{folder}/{entry.name}"


def source_files(root: Path) -> list[str]:
    """Every file that a proof depends on, relative to `root`."""
    names = [name for name in ("lakefile.lean", "lean-toolchain") if (root / name).is_file()]
    return sorted([*names, *_files_under(str(root), "lean", ".lean")])


def source_digests(root: Path) -> dict[str, str]:
    return {name: digest(root / name) for name in source_files(root)}


@contextmanager
def checked_once() -> Iterator[None]:
    """For one check, which reads the proofs hundreds of times: their files are looked at only once."""
    outer = _FINGERPRINTS.get()
    token = _FINGERPRINTS.set({} if outer is None else outer)
    try:
        yield
    finally:
        _FINGERPRINTS.reset(token)


def fingerprint(root: Path) -> Fingerprint:
    """Changes whenever a source or an artifact is written, and is cheaper than their digests."""
    if (known := _FINGERPRINTS.get()) is None:
        return _fingerprint(root)
    return known[root] if root in known else known.setdefault(root, _fingerprint(root))


def _fingerprint(root: Path) -> Fingerprint:
    base = str(root)
    names = source_files(root) + sorted(_files_under(base, "proofs", ".json"))
    stats = ((name, os.stat(f"{base}/{name}")) for name in names)
    return tuple((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats)


def require_fresh_sources(root: Path, recorded: Mapping[str, str]) -> None:
    current = source_digests(root)
    changes = [
        f"{name} {'is new' if name not in recorded else 'has changed' if name in current else 'is missing'}"
        for name in sorted({*recorded, *current})
        if recorded.get(name) != current.get(name)
    ]
    if changes:
        more = f", and {len(changes) - 5} more" if len(changes) > 5 else ""
        raise Refusal(f"The proofs are stale: {', '.join(changes[:5])}{more}. {advice(root)}")


def read_artifact(root: Path, name: str, recorded: str) -> bytes:
    try:
        content = (root / "proofs" / name).read_bytes()
    except OSError:
        raise Refusal(f"The proof artifact proofs/{name} is missing. {advice(root)}") from None
    if hashlib.sha256(content).hexdigest() != recorded:
        raise Refusal(f"The proof artifact proofs/{name} was altered after its export. {advice(root)}")
    return content
