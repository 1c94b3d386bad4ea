"""What the rules built on Model/Expansion.lean share: the units of a step, and its range."""

from typing import Any

from pybounds.arithmetic.formats import Format
from pybounds.arithmetic.machine import Machine
from pybounds.graph.step import Step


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
