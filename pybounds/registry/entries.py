"""The `kernel` decorator, and the list of what it has registered."""

import inspect
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from os import PathLike
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

from pybounds.arithmetic.profiles import cpu_profile
from pybounds.errors import UsageError
from pybounds.opchecking.checks import name_of
from pybounds.probes.setup import Setup
from pybounds.probes.trial import Kernel
from pybounds.registry.guarantees import Claim, Guarantee, Unaudited, checked_guarantee, dimension_names
from pybounds.registry.posing import Posed, from_example, from_spec
from pybounds.registry.scenes import Guard

K = TypeVar("K", bound=Kernel)
Reference = Kernel | str
"""A registered kernel: its function, or its name."""


class Risk(StrEnum):
    """How a fast path may differ from the kernel that it replaces."""

    BITWISE_EQUIVALENT = "bitwise_equivalent"
    FLOATING_POINT_REORDER = "floating_point_reorder"
    APPROXIMATE_WITH_TOLERANCE = "approximate_with_tolerance"
    SEMANTICS_CHANGED = "semantics_changed"


OPT_IN = (Risk.APPROXIMATE_WITH_TOLERANCE, Risk.SEMANTICS_CHANGED)


@dataclass(eq=False)
class Registration:
    name: str
    function: Kernel
    setup: Setup
    theorems: tuple[str, ...]
    guarantee: Guarantee
    replaces: Reference | None
    risk: Risk | None
    default: bool
    """Whether dispatch takes this fast path without being asked to."""
    guards: tuple[Guard, ...]
    fallback: Reference | None
    approval: str | None
    sources: tuple[Path, ...]
    file: Path
    """Where it was registered."""
    importers: tuple[Path, ...]
    """The files whose import registered it, innermost first. A shared decorator's file is not one."""
    scope: dict[str, Any]
    """The globals of the first of those. New ones show that it has been imported again."""
    call: tuple[CodeType, int] | None
    """The instruction in `file` that called `kernel`."""
    posed: Posed
    cited_with: tuple[Setup, ...]
    """The other direction of a kernel with a backward pass. One list cites the theorems of both."""

    @property
    def probed(self) -> Kernel:
        return self.posed.adapter or self.function

    def __repr__(self) -> str:
        return f"<registration of {self.name}>"

    def related(self, reference: Reference) -> "Registration":
        """The kernel that this one names. Of several, the one in the same file and dtype."""
        found = find_all(reference)
        if not found:
            raise UsageError(f"{self.name} names {_spelt(reference)}, which is not registered.")
        return max(found, key=lambda other: (other.setup.dtype == self.setup.dtype, other.file == self.file))


REGISTERED: list[Registration] = []
VERSION: Counter[str] = Counter()
"""Counts registrations, so that a dispatcher can tell when to look again."""


def kernel(
    *,
    spec: Callable[..., Any] | None = None,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
    args: Sequence[Any] | None = None,
    theorems: Sequence[str] | str = (),
    name: str | None = None,
    dtype: Any = None,
    guarantee: Guarantee | None = None,
    replaces: Reference | None = None,
    risk: str | None = None,
    default: bool | None = None,
    guards: Sequence[Guard] = (),
    fallback: Reference | None = None,
    approval: str | None = None,
    sources: Sequence[str | PathLike[str]] = (),
    **options: Any,
) -> Callable[[K], K]:
    """Registers a kernel for `pybounds check`, `pybounds lint` and pytest, and returns it unchanged.

    It takes `spec` and `inputs`, with the options of `probe`; or a PyTorch `reference` and example `args`,
    with those of `opcheck`. `theorems` cites the theorem of each op. A list of dtypes registers the kernel
    once for each. `sources` names files, such as CUDA sources, that a receipt also depends on.
    """
    frame = inspect.currentframe()
    caller = frame.f_back.f_globals if frame and frame.f_back else {}
    file, call = _file_of(caller), frame and frame.f_back and (frame.f_back.f_code, frame.f_back.f_lasti)
    forms = [[part is not None for part in form] for form in ((spec, inputs), (reference, args))]
    if sorted(forms) != [[False, False], [True, True]]:
        raise UsageError("A registration takes either spec= and inputs=, or reference= and args=.")
    if reference is not None and (guards or replaces or fallback):
        raise UsageError("Guards and dispatch work on flat arrays, so a fast path takes spec= and inputs=.")
    if risk is not None and risk not in list(Risk):
        raise UsageError(f"risk is one of {', '.join(Risk)}, not {risk!r}.")
    cited = _listed(theorems)
    if not all(isinstance(theorem, str) for theorem in cited):
        raise UsageError('theorems lists names, such as ["PyBounds.dot_any_order"].')
    if not isinstance(guards, Sequence) or not all(isinstance(guard, Guard) for guard in guards):
        raise UsageError("guards is a list of the conditions in pybounds.guards.")
    if not isinstance(approval, str | None):
        raise UsageError(f"approval is text that says who approved the change and where, not {approval!r}.")
    if isinstance(guarantee, Claim) and guarantee.invariant:
        both = [*dimension_names(options.get("invariant")), *guarantee.invariant]
        options["invariant"] = tuple(dict.fromkeys(both))
    several = isinstance(dtype, list | tuple)
    dtypes = dtype if several else [dtype]
    if not dtypes:
        raise UsageError("dtype lists no type.")
    stated = [] if spec is None else [from_spec(spec, inputs, each, options) for each in dtypes]
    for guard in guards:
        guard.check(stated[0][0].setup)
    files = _listed(sources)
    if not all(isinstance(source, str | PathLike) for source in files):
        raise UsageError(f"sources lists the paths of files, not {sources!r}.")

    def register(function: K) -> K:
        if not callable(function):
            raise UsageError(f"A kernel is a function, not {type(function).__name__}.")
        scopes = _importing() or [caller]
        importers, scope = tuple(map(_file_of, scopes)), scopes[0]
        REGISTERED[:] = [e for e in REGISTERED if e.scope is scope or e.importers[0] != importers[0]]
        groups = stated
        if reference is not None and args is not None:
            groups = [from_example(function, reference, args, each, options) for each in dtypes]
        for posed, group in ((one, both) for both in groups for one in both):
            setup, label = posed.setup, name or _spelt(function)
            again = name is None and any(
                e.function is function and e.setup.dtype != setup.dtype for e in REGISTERED
            )
            tags = [setup.dtype] * (several or again) + ["backward"] * posed.backward
            entry = Registration(
                name=f"{label}[{', '.join(tags)}]" if tags else label,
                function=function,
                setup=setup,
                theorems=cited,
                guarantee=Unaudited() if guarantee is None else checked_guarantee(guarantee),
                replaces=replaces,
                risk=None if risk is None else Risk(risk),
                default=risk is not None and risk not in OPT_IN if default is None else default,
                guards=tuple(guards),
                fallback=fallback,
                approval=approval,
                sources=tuple(file.parent / source for source in files),
                file=file,
                importers=importers,
                scope=scope,
                call=call,
                posed=posed,
                cited_with=tuple(other.setup for other in group if other is not posed),
            )
            REGISTERED.append(entry)
            VERSION["registrations"] += 1
        return function

    return register


def kernels() -> list[Registration]:
    """Every kernel that has been registered, in order."""
    return list(REGISTERED)


def default_guarantee(guarantee: Guarantee) -> list[Registration]:
    """Gives `guarantee` to the kernels registered so far that are unaudited, and returns those."""
    checked_guarantee(guarantee)
    if isinstance(guarantee, Claim) and guarantee.invariant:
        raise UsageError("invariant names one kernel's dimensions, so give it in that kernel's registration.")
    unaudited = [entry for entry in REGISTERED if isinstance(entry.guarantee, Unaudited)]
    for entry in unaudited:
        entry.guarantee = guarantee
    return unaudited


def find_all(reference: Reference | Registration) -> list[Registration]:
    if isinstance(reference, Registration):
        return [reference]
    if isinstance(reference, str):
        return [entry for entry in REGISTERED if reference in (entry.name, entry.name.partition("[")[0])]
    return [
        entry
        for entry in REGISTERED
        if entry.function is reference or _same_method(entry.function, reference)
    ]


def find(reference: Reference | Registration) -> Registration:
    found = find_all(reference)
    if len(found) != 1:
        known = ", ".join(entry.name for entry in found or REGISTERED) or "none"
        problem = "names several kernels" if found else "is not a registered kernel. Those registered"
        raise UsageError(f"{_spelt(reference)} {problem}: {known}.")
    return found[0]


def admitted(entry: Registration) -> Setup:
    """The kernel's setup, narrowed to what its guards let through."""
    setup = entry.setup
    for guard in entry.guards:
        setup = guard.admit(setup)
    return setup


def portable(setup: Setup) -> Setup:
    """The setup with a profile, for the questions whose answer needs no device."""
    if setup.arithmetic.profile is not None:
        return setup
    profile = cpu_profile(setup.framework) if (setup.device or "cpu") == "cpu" else "ieee"
    return replace(setup, arithmetic=replace(setup.arithmetic, profile=profile))


def _importing() -> list[dict[str, Any]]:
    """The globals of each module that is being imported now, innermost first."""
    frames = (
        frame
        for frame, _ in traceback.walk_stack(inspect.currentframe())
        if frame.f_code.co_name == "<module>"
    )
    scopes = (frame.f_globals for frame in frames if "__file__" in frame.f_globals)
    return [scope for scope in scopes if scope.get("__name__") != "__main__"]


def _file_of(scope: Mapping[str, Any]) -> Path:
    return Path(scope.get("__file__") or "<interactive>").resolve()


def _same_method(first: Any, second: Any) -> bool:
    """Each reading of `Function.apply` gives a new object."""
    return inspect.ismethod(first) and first == second


def _listed(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _spelt(reference: Any) -> str:
    return reference if isinstance(reference, str) else name_of(reference)
