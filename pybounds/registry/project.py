"""A project's settings, under `[tool.pybounds]`, and the Python files that register its kernels."""

import glob
import importlib
import importlib.util
import sys
import tomllib
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from pybounds.errors import Refusal, UsageError
from pybounds.registry.declaration import digest
from pybounds.registry.entries import Registration
from pybounds.running.frameworks import Absent

FRAMEWORKS = {"torch", "triton", "jax", "jaxlib", "cupy"}
_SETTINGS = {"kernels": list, "receipts": str, "require-bit-stable-cpu": bool}


@dataclass(frozen=True)
class Project:
    kernels: tuple[Path, ...] = ()
    """What `pybounds check` checks when it is given no path."""
    receipts: Path | None = None
    require_bit_stable_cpu: bool = False
    root: Path = field(default_factory=Path.cwd)
    matched: frozenset[Path] = frozenset()
    """Those of `kernels` that only a wildcard named."""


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
    kernels = tuple(path.parent / name for names in found for name in names)
    return Project(
        kernels,
        path.parent / str(receipts) if receipts else None,
        bool(settings.get("require-bit-stable-cpu")),
        path.parent,
        frozenset(kernels) - {path.parent / str(pattern) for pattern in patterns},
    )


def import_file(path: Path) -> dict[str, object]:
    """Runs a user's Python file, and gives its globals. Raises `Absent` if its framework is not installed."""
    path = path.resolve()
    try:
        return _import(path)
    except (Refusal, KeyboardInterrupt):
        raise
    except BaseException as error:
        if framework := absent_framework(error):
            raise Absent(f"{framework} is not installed") from None
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename) == path
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise UsageError(
            f"{place}: {'' if isinstance(error, UsageError) else type(error).__name__ + ': '}{error}"
        ) from error


def absent_framework(error: BaseException) -> str | None:
    """The framework whose absence is the error. A misspelt submodule or a broken install is no absence."""
    name = str(error.name).partition(".")[0] if isinstance(error, ModuleNotFoundError) else None
    if name not in FRAMEWORKS or sys.modules.get(name) is not None:
        return None
    return name if name in sys.modules or importlib.util.find_spec(name) is None else None


def belongs_to(entry: Registration, path: Path, namespace: dict[str, object]) -> bool:
    return path in (entry.file, *entry.importers) or any(x is entry.function for x in namespace.values())


def import_root(path: Path) -> Path:
    """The folder above the outermost package that holds the file."""
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    return root


def _import(path: Path) -> dict[str, object]:
    """Under the name that Python would give it, so that its own imports work and it runs only once."""
    root = import_root(path)
    parts = [*path.parent.relative_to(root).parts, *[path.stem] * (path.stem != "__init__")]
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
