"""What the rules built on Model/Expansion.lean share: the units of a step, and where no rule applies."""

from typing import Any

from pybounds.arithmetic.formats import Format
from pybounds.arithmetic.machine import Machine
from pybounds.arrays.convert import Array
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.step import Step
from pybounds.rules.specials import may_overflow


def narrow_format(machine: Machine) -> Format | None:
    """The declared format of inner values, if it loses anything."""
    inner = machine.arithmetic.intermediates
    return None if inner is None or inner.holds(machine.arithmetic.acc) else inner


def expansion_units(machine: Machine, *, inner: bool = True) -> dict[str, Any]:
    """The variables `u`, `v` and `floor`. Without `inner`, those of a step that stays in `acc`."""
    narrow = narrow_format(machine) if inner else None
    rounders = [machine.acc, *([machine.rounder(narrow)] if narrow else [])]
    # The kernel's floor covers the checker's, whose magnitudes it is given.
    least = machine.format("float64").rounder(flush=True)
    floor = max(rounder.eta / rounder.u for rounder in (*rounders, least))
    return {"u": rounders[0].u, "v": rounders[-1].u if narrow else 0, "floor": floor}


def largest_inner(step: Step) -> float:
    """An inner value below this does not overflow."""
    return min(format.max_finite for format in (step.arithmetic.acc, narrow_format(step.kernel)) if format)


def safe_size(step: Step, limit: float) -> float:
    """An inner value of up to this exact size stays within `limit`, with room for its roundings."""
    return limit / float(step.proofs.formula("PyBounds.withHeadroom").bound(size=1))


def with_overflow(step: Step, result: Enclosure, size: Array) -> Enclosure:
    """Marks where a monomial or a partial product, of up to `size`, may overflow."""
    large = step.xp.asarray(size > safe_size(step, largest_inner(step)))
    return (
        may_overflow(step, result, large & step.xp.isfinite(result.value)) if step.xp.any(large) else result
    )
