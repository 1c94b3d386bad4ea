"""Chooses, for each call, the fastest kernel whose guards hold."""

from collections.abc import Sequence
from typing import Any

from pybounds.errors import UsageError
from pybounds.registry import guards
from pybounds.registry.entries import REGISTERED, VERSION, Reference, Registration, find, find_all
from pybounds.registry.fast_paths import broken_rules
from pybounds.registry.scenes import Arguments, Guard


def all_guards(entry: Registration) -> list[Guard]:
    """Its own; and if it has a kernel to turn to, what its inputs declare: it was checked on no more."""
    if entry.fallback is None and entry.replaces is None:
        return list(entry.guards)
    return [*guards.declared_by(entry.setup), *entry.guards]


class Dispatcher:
    """Call it as the kernel itself. `select` says which kernel a call would run."""

    def __init__(
        self, entries: Sequence[Registration], opt_in: Sequence[Registration], *, fast_paths: bool = True
    ) -> None:
        self._entries, self._opt_in, self._fast_paths = entries, opt_in, fast_paths
        self._version = -1
        self._guards: dict[Registration, list[Guard]] = {}
        self._paths: list[Registration] = []
        self._refresh()

    def _refresh(self) -> None:
        if self._version == VERSION["registrations"]:
            return
        paths = [
            e for e in REGISTERED if e.replaces is not None and set(find_all(e.replaces)) & set(self._entries)
        ]
        if stray := [entry.name for entry in self._opt_in if entry not in paths]:
            raise UsageError(f"{', '.join(stray)} does not replace {self._entries[0].name}.")
        self._paths = [*self._opt_in, *(entry for entry in paths if entry.default and self._fast_paths)]
        for entry in [*self._entries, *self._paths]:
            if broken := broken_rules(entry):
                raise UsageError(f"{entry.name} cannot be dispatched to: {broken[0]}.")
        self._version = VERSION["registrations"]

    def _admits(self, entry: Registration, arrays: Sequence[Any]) -> bool:
        if entry not in self._guards:
            self._guards[entry] = all_guards(entry)
        arguments = Arguments.of(entry.setup, arrays)
        return all(guard.holds(arguments) for guard in self._guards[entry])

    def select(self, *arrays: Any) -> Registration:
        self._refresh()
        for entry in self._paths:
            if self._admits(entry, arrays):
                return entry
        named = [entry.related(entry.fallback) for entry in self._paths if entry.fallback is not None]
        choices = named[:1] or list(self._entries)
        while not (able := [entry for entry in choices if self._admits(entry, arrays)]):
            if (next_one := choices[0].fallback or choices[0].replaces) is None:
                raise UsageError(f"A guard of {choices[0].name} fails, and it has no fallback.")
            choices = [choices[0].related(next_one)]
        return able[0]

    def __call__(self, *arrays: Any) -> Any:
        return self.select(*arrays).function(*arrays)


def dispatch(kernel: Reference | Registration, *, opt_in: Sequence[Reference] = ()) -> Dispatcher:
    """`kernel`, with its fast paths in front of it: those named in `opt_in`, then the default ones.

    The first whose guards hold runs. If none does, the fallback does.
    """
    wanted = [opt_in] if isinstance(opt_in, str) or callable(opt_in) else opt_in
    chosen = [entry for reference in wanted for entry in find_all(reference) or [find(reference)]]
    entries = find_all(kernel) or [find(kernel)]
    if entries[0].posed.adapter:
        raise UsageError(f"{entries[0].name} is registered by example, and dispatch works on flat arrays.")
    return Dispatcher(entries, chosen)
