"""Makes an op from a theorem that a user's own Lake project proves."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.convert import Array
from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.evaluator import Evaluation
from pybounds.graph.primitive import Primitive
from pybounds.graph.probing import Probe, Site
from pybounds.graph.registry import FUNCTIONS, PRIMITIVES, function, register
from pybounds.graph.step import Step
from pybounds.graph.tiles import Tile
from pybounds.proofs.store import adopt
from pybounds.rules.draws import full_precision
from pybounds.rules.operands import as_read
from pybounds.rules.specials import unknown

_MOST_OPERANDS = 8
_REFERENCE = Arithmetic(profile="ieee", acc="float64")
_names: set[str] = set()


def proved_op(
    name: str,
    *,
    theorem: str,
    project: str | PathLike[str],
    exact: Callable[..., Description],
    variables: Callable[..., Mapping[str, Any]],
) -> Callable[..., Description]:
    """An op whose allowance is the bound of `theorem`, a `@[rule]` of the Lake project in `project`.

    Both callbacks take the op's operands. `exact` describes, with other ops, the result that the theorem
    measures from. `variables` gives each of the theorem's variables as a number, or as a description that
    broadcasts to the result; the latter is rounded up or down, as the theorem's hypothesis asks.
    `u` and `eta` are by default those of the declared accumulator.
    """
    if not (isinstance(name, str) and name.isidentifier()):
        raise UsageError(f"proved_op: the name must be an identifier, not {name!r}.")
    if name not in _names and (name in PRIMITIVES or name in FUNCTIONS):
        raise UsageError(f"proved_op: pybounds has an op named {name} already.")
    if not (isinstance(theorem, str) and callable(exact) and callable(variables)):
        raise UsageError("proved_op: theorem is a full Lean name, and exact and variables are functions.")
    adopt(Path(project), theorem)
    _names.add(name)
    binding = _Binding(name, theorem, exact, variables)
    register(
        Primitive(
            name,
            operands=range(1, _MOST_OPERANDS + 1),
            shape=lambda step: describe(exact(*step.inputs)).shape,
            enclose=binding.enclose,
            theorem=theorem,
            probes=_probes,
        )
    )

    def build(*operands: Any) -> Description:
        if not 1 <= len(operands) <= _MOST_OPERANDS:
            raise UsageError(f"{name} takes from 1 to {_MOST_OPERANDS} operands, not {len(operands)}.")
        return node(name, list(map(describe, operands)))

    build.__name__ = build.__qualname__ = name
    return function(build)


@dataclass(frozen=True)
class _Binding:
    name: str
    theorem: str
    exact: Callable[..., Description]
    variables: Callable[..., Mapping[str, Any]]

    def enclose(self, step: Step, tile: Tile) -> Enclosure:
        """The theorem speaks of the operands as the kernel holds them, and `exact` carries their errors."""
        rule, xp = step.rule(self.theorem), step.xp
        step.assume(
            f"The op {self.name} gives {self.theorem} its exact result and its variables as they are meant."
        )
        result, given = step.once("evaluations", lambda: self._evaluations(step))
        meanings = {variable["name"]: variable["meaning"] for variable in rule.theorem["variables"]}
        measured = {
            name: _measured(step, name, meanings.get(name, ""), each, tile)
            if isinstance(each, Evaluation)
            else each
            for name, each in given.items()
        }
        found = result.enclose(tile).without_overflow(xp)
        budget = step.total(rule.bound(**rule.taken(step.kernel.units) | measured), found.budget)
        # A theorem over the reals says nothing of a NaN or an infinity.
        return unknown(step, Enclosure(found.value, budget), ~xp.isfinite(found.value), 0.0)

    def _evaluations(self, step: Step) -> tuple[Evaluation, dict[str, Any]]:
        def held(index: int) -> Description:
            x = as_read(step, index, step.input(index))
            error = 0.0 if x.exact else step.xp.broadcast_to(step.array(x.budget), x.value.shape)
            return replace(describe(x.value), error=error)

        def evaluation(root: Description) -> Evaluation:
            return Evaluation(root, _REFERENCE, backend=step.backend, proofs=step.proofs)

        operands = [held(index) for index in range(len(step.node.inputs))]
        given, shape = dict(self.variables(*operands)), step.node.shape
        for name, each in given.items():
            if isinstance(each, Description):
                if each.ndim > len(shape) or any(
                    size not in (1, full) for size, full in zip(each.shape[::-1], shape[::-1], strict=False)
                ):
                    raise UsageError(
                        f"{self.name}: {name}, of shape {each.shape}, does not broadcast to {shape}."
                    )
                given[name] = evaluation(each)
        return evaluation(describe(self.exact(*operands))), given


def _measured(step: Step, name: str, meaning: str, measure: Evaluation, tile: Tile) -> Array:
    """The end of its enclosure that the theorem's hypothesis asks for. A NaN leaves the element unchecked."""
    xp = step.xp
    found = measure.enclose(tiles.unbroadcast(tile, measure.root.shape)).without_overflow(xp)
    low, high = found.ends(xp)
    if meaning.endswith(f" ≤ {name}"):
        return high
    if re.search(rf"(^|, ){re.escape(name)} ≤ ", meaning):
        return low
    return xp.where(low == high, low, math.nan)


def _probes(site: Site) -> Iterator[Probe]:
    """Nothing is known of where the bound is sharp, so these cover several sizes, and sparse operands."""
    floats = [index for index, format in site.formats.items() if format]
    for exponent in (0, -4, -12, 4):
        values = {index: full_precision(site.rng, site.shape(index)) * 2.0**exponent for index in floats}
        yield Probe(
            f"near-2^{exponent}", "a formula that is wrong at this size", values, "normal", core=not exponent
        )
    sparse = {
        index: full_precision(site.rng, site.shape(index)) * (site.rng.random(site.shape(index)) < 1 / 16)
        for index in floats
    }
    yield Probe("sparse", "a lost term, or a narrow format", sparse, "normal")
