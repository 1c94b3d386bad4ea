"""The arithmetic that a step is evaluated in: the kernel's as declared, or the checker's own float64.

A rule writes its variables once, as a function of a machine, and its theorem is applied to both.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import lru_cache
from typing import Any, TypeVar, cast

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.formats import Format, Rounder, get_format
from pybounds.arithmetic.resolved import Resolved, resolve
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array, Values
from pybounds.proofs.evaluate import Rule
from pybounds.proofs.store import Proofs

T = TypeVar("T")

_CHECKER = Arithmetic(profile="ieee", acc="float64", ftz=True)
"""A library's worker threads may flush."""


@dataclass
class Usage:
    """What a step's bound has relied on so far."""

    theorems: dict[str, None] = field(default_factory=dict)
    assumptions: dict[str, None] = field(default_factory=dict)
    rounders: set[Rounder] = field(default_factory=set)
    """The kernel's rounding modes. The judge needs them to tell whether underflow matters."""
    least_budgets: list[Values] = field(default_factory=list)
    """The least budget above zero of each tile, for the same purpose. The judge reads them all at once."""
    looseness: float = 1
    """Above 1 if the step has taken a shortcut, which makes a budget up to so many times as great."""


class Machine:
    """With `underflow=False`, nothing underflows or is flushed, which shows what needed that allowance."""

    def __init__(
        self,
        arithmetic: Resolved,
        proofs: Proofs,
        backend: Backend,
        usage: Usage,
        *,
        underflow: bool = True,
        is_checker: bool = False,
    ) -> None:
        self.arithmetic = arithmetic if underflow else replace(arithmetic, ftz=False)
        self.proofs, self.backend, self.usage = proofs, backend, usage
        self.underflow, self.is_checker = underflow, is_checker
        self._known: dict[Hashable, Any] = {}

    def checker(self) -> "Machine":
        """The machine that computes the float64 reference of the same step."""
        return Machine(resolve(_CHECKER, self.proofs), self.proofs, self.backend, self.usage, is_checker=True)

    def format(self, dtype: Any) -> Format:
        return get_format(dtype, self.proofs)

    def rounder(
        self, format: Any = None, *, directed: bool | None = None, flush: bool | None = None
    ) -> Rounder:
        """How it rounds to `format`; by default to `acc`, and as declared."""
        if self.is_checker:
            return self.arithmetic.acc.rounder(flush=True)
        rounder = self.format(format or self.arithmetic.acc).rounder(
            directed=self.arithmetic.directed if directed is None else directed,
            flush=self.underflow and (self.arithmetic.ftz if flush is None else flush),
        )
        self.usage.rounders.add(rounder)
        return rounder if self.underflow else replace(rounder, eta=Fraction(0))

    @property
    def acc(self) -> Rounder:
        return self.rounder()

    @property
    def inner(self) -> Rounder | None:
        """The rounding to `intermediates`, if that is declared."""
        return self.rounder(self.arithmetic.intermediates) if self.arithmetic.intermediates else None

    @property
    def units(self) -> dict[str, Any]:
        """The variables `u` and `eta`."""
        acc = self.acc
        return {"u": acc.u, "eta": acc.eta}

    def carried(self, error: Array) -> Values:
        """An error in the kernel's operands. The checker starts from the float64 values themselves."""
        return 0 if self.is_checker else error

    def rule(self, name: str) -> Rule:
        """An exported theorem. The report will list it."""
        self.usage.theorems[name] = None
        return self.proofs.rule(name)

    def assume(self, text: str) -> None:
        """Names, in the report, something that the bound takes on trust."""
        self.usage.assumptions[text] = None

    def constant(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """`compute(machine, *arguments)`, which has no arrays in it, and is shared by all equal machines."""
        flags = {"underflow": self.underflow, "is_checker": self.is_checker}
        result, usage = self.once(
            (compute, arguments), lambda: _recorded(compute, arguments, self.arithmetic, self.proofs, **flags)
        )
        self.usage.theorems |= usage.theorems
        self.usage.assumptions |= usage.assumptions
        self.usage.rounders |= usage.rounders
        return cast(T, result)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Keeps a result for as long as this machine lasts."""
        if key not in self._known:
            self._known[key] = compute()
        known: T = self._known[key]
        return known


@lru_cache(maxsize=1024)
def _recorded(
    compute: Callable[..., T],
    arguments: tuple[Hashable, ...],
    arithmetic: Resolved,
    proofs: Proofs,
    **flags: bool,
) -> tuple[T, Usage]:
    machine = Machine(arithmetic, proofs, Backend(), Usage(), **flags)
    return compute(machine, *arguments), machine.usage
