"""The files that a kernel's behaviour depends on, so far as Python can tell."""

import inspect
import os
import sys
import sysconfig
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from pybounds.errors import UsageError
from pybounds.registry.declaration import digest
from pybounds.registry.entries import Registration

_INSTALLED = (
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")),
    Path(__file__).resolve().parents[1],
)


def source_digests(entry: Registration) -> dict[str, str]:
    """Of the registering file, of the project's files that it imports, and of its `sources`."""
    files = {entry.file, *entry.sources}
    related = [entry.related(link) for link in (entry.replaces, entry.fallback) if link is not None]
    pending = [
        entry.function,
        entry.setup.spec,
        *entry.scope.values(),
        *(other.function for other in related),
    ]
    own = _module_of(entry.function)
    seen: set[str] = set()
    while pending:
        module = _module_of(pending.pop())
        if module is None or module.__name__ in seen:
            continue
        seen.add(module.__name__)
        path = Path(getattr(module, "__file__", None) or "").resolve()
        # A library is known by its version, unless the kernel itself is its Python code.
        installed = "site-packages" in path.parts or any(map(path.is_relative_to, _INSTALLED))
        if path.is_file() and not installed:
            files.add(path)
            pending += vars(module).values()
        elif (
            module is own
            and path.suffix == ".py"
            and module.__name__.partition(".")[0] == entry.scope.get("__package__")
        ):
            files.add(path)
    try:
        return {
            Path(os.path.relpath(path, entry.file.parent)).as_posix(): digest(
                path.read_bytes().replace(b"\r\n", b"\n")
            )
            for path in sorted(files)
        }
    except OSError as error:
        raise UsageError(f"A source of {entry.name} cannot be read: {error}.") from None


def _module_of(thing: Any) -> ModuleType | None:
    if isinstance(thing, ModuleType):
        return thing
    # Triton's and other compilers' wrappers keep the function that they were given.
    for wrapped in ("func" if isinstance(thing, partial) else "fn", "__wrapped__"):
        inner = inspect.getattr_static(thing, wrapped, None) if wrapped != "func" else thing.func
        if inspect.isfunction(inner):
            thing = inner
    name = thing.__module__ if inspect.isroutine(thing) or inspect.isclass(thing) else type(thing).__module__
    return sys.modules.get(name or "")
