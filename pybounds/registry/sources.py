"""Records what users' code loads, as it loads it: the project's files by content, and packages by name."""

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pybounds.proofs.store import default_root
from pybounds.registry.declaration import digest
from pybounds.registry.installed import distribution_of, is_installed

CHANGED = "changed during the run"

_LIBRARIES = (".so", ".pyd", ".dll", ".dylib")
_COMPILED_ELSEWHERE = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".cl", ".metal", ".wgsl", ".comp")
_CACHES = (".cache", ".triton", "torchinductor", "torch_extensions", "__pycache__")
_OWN = ("proofs", "lean", "lakefile.lean", "lean-toolchain")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC

_watchers: list["Loads"] = []
_thread = threading.local()


def file_digest(path: Path) -> str | None:
    """None if it cannot be read. A checkout's line endings make no difference."""
    try:
        return digest(path.read_bytes().replace(b"\r\n", b"\n"))
    except OSError:
        return None


class Loads:
    """Python's audit events see every import and every `open`, however it was made."""

    def __init__(self, roots: Sequence[Path], ignored: Sequence[Path] = ()) -> None:
        self.files: dict[Path, str | None] = {}
        self._roots = [root for root in roots if root != root.parent]
        self._ignored = [*(path.resolve() for path in ignored), *(default_root() / name for name in _OWN)]
        self._written: set[Path] = set()
        self._began = time.time()
        self._modules = set(sys.modules)
        self._packages: set[str] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen()
        _watchers.append(self)
        try:
            yield
        finally:
            _watchers.remove(self)

    def add(self, path: Path) -> None:
        """A file that is loaded twice, with different contents, matches neither."""
        now = file_digest(path)
        self.files[path] = now if self.files.get(path, now) == now else CHANGED

    def add_imported(self, since: float) -> None:
        """For a process that imported users' code unwatched, after the time `since`."""
        self._modules = {name for name in self._modules if name.partition(".")[0] in ("pytest", "_pytest")}
        for module in list(sys.modules.values()):
            if (path := _file_of(module)) and path.is_file() and self._counts(path):
                self.files.setdefault(path, CHANGED if path.stat().st_mtime > since else file_digest(path))

    def packages(self) -> set[str]:
        """The installed packages that have been imported since this was made."""
        for name in sys.modules.keys() - self._modules:
            self._modules.add(name)
            if (path := _file_of(sys.modules.get(name))) and (package := distribution_of(path)):
                self._packages.add(package)
        return self._packages

    def _counts(self, path: Path) -> bool:
        """Code counts wherever it is. Other files count in the project's folders."""
        if any(map(path.is_relative_to, self._ignored)) or is_installed(path):
            return False
        inside = [path.relative_to(root).parts for root in self._roots if path.is_relative_to(root)]
        parts = min(inside, key=len, default=path.parts)
        if any(part.startswith(_CACHES) for part in parts[:-1]):
            return False
        if path.suffix in (".py", ".pyc"):
            return bool(inside) or path not in self._written
        if path.suffix in _LIBRARIES:
            return bool(inside) and path.stat().st_mtime < self._began  # Or else this run built it.
        listed = any(part.endswith((".dist-info", ".egg-info")) for part in parts)
        hidden = any(part.startswith(".") for part in parts[:-1])
        return bool(inside) and not (listed or hidden or path in self._written)

    def _saw(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen":
            words = arguments[1] if isinstance(arguments[1], list | tuple) else [arguments[1]]
            names = [part for word in words for part in [str(word), *str(word).split()]]
            names = [os.path.join(arguments[2] or "", n) for n in names if n.endswith(_COMPILED_ELSEWHERE)]
        else:
            names = [arguments[event == "import"]]
        for name in names:
            if not isinstance(name, str | bytes | os.PathLike):
                continue
            given = Path(os.fsdecode(name))
            path = given.parent.resolve() / given.name
            if event == "open" and arguments[2] & _WRITING:
                self._written.add(path)
            elif path.suffix == ".pyc" and path.parent.name == "__pycache__":
                if self._counts(path.parent.with_name(f"{path.name.partition('.')[0]}.py")):
                    # Python trusts cached bytecode by size and second, so it may not be the source's.
                    raise FileNotFoundError(name)
            elif os.path.isfile(path) and self._counts(path):
                self.add(path)


def _file_of(module: Any) -> Path | None:
    name = getattr(module, "__dict__", {}).get("__file__")
    return Path(name).resolve() if isinstance(name, str) else None


@cache
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _watchers and event in events and not getattr(_thread, "inside", False):
            _thread.inside = True
            try:
                _watchers[-1]._saw(event, arguments)
            finally:
                _thread.inside = False

    events = {"open", "import", "ctypes.dlopen", "subprocess.Popen"}
    sys.addaudithook(hook)
