"""A project's settings, under `[tool.pybounds]`, and the Python files that register its kernels."""

import glob
import importlib
import importlib.util
import re
import sys
import tomllib
import traceback
from dataclasses import dataclass
from pathlib import Path

from pybounds.errors import Refusal, UsageError
from pybounds.probes.frameworks import Absent
from pybounds.registry.declaration import digest
from pybounds.registry.entries import REGISTERED, Registration

_FRAMEWORKS = {"torch", "triton", "jax", "jaxlib", "cupy"}
_SETTINGS = {"kernels": list, "receipts": str, "require-bit-stable-cpu": bool}


@dataclass(frozen=True)
class Project:
    kernels: tuple[Path, ...] = ()
    """What `pybounds check` checks when it is given no path."""
    receipts: Path | None = None
    require_bit_stable_cpu: bool = False


def find_project(start: Path) -> Project:
    """The settings in the nearest pyproject.toml that has any."""
    for folder in (start.resolve(), *start.resolve().parents):
        path = folder / "pyproject.toml"
        if not path.is_file():
            continue
        try:
            tools = tomllib.loads(path.read_text("utf-8-sig")).get("tool")
        except (OSError, ValueError) as error:
            raise UsageError(f"{path} cannot be read: {error}") from None
        if isinstance(tools, dict) and "pybounds" in tools:
            return _project(path, tools["pybounds"])
    return Project()


def _project(path: Path, settings: object) -> Project:
    if not isinstance(settings, dict):
        raise UsageError(f"{path}: tool.pybounds must be a table.")
    if isinstance(settings.get("kernels"), str):
        settings["kernels"] = [settings["kernels"]]
    for name, value in settings.items():
        if name not in _SETTINGS:
            raise UsageError(
                f"{path}: [tool.pybounds] has no setting {name!r}. It has {', '.join(_SETTINGS)}."
            )
        if not isinstance(value, _SETTINGS[name]):
            raise UsageError(f"{path}: {name} under [tool.pybounds] must be a {_SETTINGS[name].__name__}.")
    patterns, receipts = settings.get("kernels", []), settings.get("receipts")
    assert isinstance(patterns, list)
    # A pattern that matches nothing stays as it is, to be reported as a missing file.
    found = (sorted(glob.glob(str(p), root_dir=path.parent, recursive=True)) or [str(p)] for p in patterns)
    return Project(
        tuple(path.parent / name for names in found for name in names),
        path.parent / str(receipts) if receipts else None,
        bool(settings.get("require-bit-stable-cpu")),
    )


def registers_kernels(path: Path) -> bool:
    """Whether a file that was only found in a folder is worth importing."""
    text = path.read_text("utf-8", errors="replace")
    return "pybounds" in text and re.search(r"(?<!def )\bkernel\(", text) is not None


def load_kernels(path: Path) -> list[Registration]:
    """Imports a Python file, and gives the kernels that it registers or imports.

    Raises `Absent` if it needs a framework that is not installed.
    """
    path, before = path.resolve(), list(REGISTERED)
    namespace = import_file(path)
    return [entry for entry in REGISTERED if entry not in before or belongs_to(entry, path, namespace)]


def import_file(path: Path) -> dict[str, object]:
    """Runs a user's Python file, and gives its globals."""
    path = path.resolve()
    try:
        return _import(path)
    except Refusal:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and str(error.name).partition(".")[0] in _FRAMEWORKS:
            raise Absent(f"{error.name} is not installed") from None
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename) == path
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise UsageError(
            f"{place}: {'' if isinstance(error, UsageError) else type(error).__name__ + ': '}{error}"
        ) from error


def belongs_to(entry: Registration, path: Path, namespace: dict[str, object]) -> bool:
    return entry.file == path or any(value is entry.function for value in namespace.values())


def _import(path: Path) -> dict[str, object]:
    """Under the name that Python would give it, so that its own imports work and it runs only once."""
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    importlib.invalidate_caches()
    name = ".".join(parts)
    try:
        found = importlib.util.find_spec(name) if all(part.isidentifier() for part in parts) else None
    except (ImportError, ValueError):
        found = None
    if found and found.origin and Path(found.origin).resolve() == path:
        return vars(importlib.import_module(name))
    name = f"_pybounds_{digest(str(path))[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return vars(sys.modules[name])
