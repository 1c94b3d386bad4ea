"""Tells installed packages, which count by version, from the files of a project, which count by content."""

import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

_SITES = {"site-packages", "dist-packages"}
_SYSTEM = (
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    Path(__file__).resolve().parents[1],
)


def is_installed(path: Path) -> bool:
    return (
        bool(_SITES.intersection(path.parts))
        or any(map(path.is_relative_to, _SYSTEM))
        or distribution_of(path / "__init__.py" if path.is_dir() else path) is not None
    )


def distribution_of(path: Path) -> str | None:
    """The package whose installer wrote this file. An editable install writes none of its sources."""
    for entry in sys.path:
        folder = _resolved(entry)
        if path.is_relative_to(folder) and (
            name := _records(folder).get(path.relative_to(folder).as_posix())
        ):
            return name
    return None


def _resolved(entry: str) -> Path:
    return _real(entry) if Path(entry).is_absolute() else Path(entry).resolve()


@cache
def _real(entry: str) -> Path:
    return Path(entry).resolve()


@cache
def _records(folder: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for distribution in metadata.distributions(path=[str(folder)]):
        if lines := (distribution.read_text("RECORD") or "").splitlines():
            name = str(distribution.name).lower().replace("-", "_")
            found |= dict.fromkeys((line.rsplit(",", 2)[0] for line in lines), name)
    return found


def versions(*names: str) -> Iterator[tuple[str, str]]:
    """Of those that are installed."""
    for name in names:
        try:
            # Without the build's tag, so that a CPU build in CI matches the CUDA build that ran.
            yield name, metadata.version(name).partition("+")[0]
        except metadata.PackageNotFoundError:
            continue
