"""One output beside one description, judged tile by tile."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.resolved import resolve
from pybounds.arrays.backend import Backend
from pybounds.arrays.convert import Array, to_numpy
from pybounds.arrays.dtypes import dtype_name, is_float
from pybounds.arrays.reads import read
from pybounds.diagnose.cancellation import size_of_terms
from pybounds.diagnose.estimate import Screen
from pybounds.errors import Refusal, UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, walk
from pybounds.graph.enclosure import Enclosure, least_positive
from pybounds.graph.evaluator import Evaluation, Evaluator
from pybounds.graph.passes import before_store, declared_for, rewritten
from pybounds.graph.tiles import Tile
from pybounds.judge.interval import Elements, Store, examine
from pybounds.judge.quick import quick_ratios, quick_theorem
from pybounds.judge.selection import Selection, select
from pybounds.judge.tally import Tally
from pybounds.judge.verdict import Status
from pybounds.proofs.store import Proofs

_MOST_AT_ONCE = 2**18
_RESOLUTION_STRIDE = 61
"""A long output's resolution is taken from a sample."""
_NEARLY_ALL, _AS_ZERO = 0.9, 2.0**-20
"""The second is the share of its allowance that the float64 reference of an exact zero stays below."""

ON_PROGRESS: ContextVar[Callable[[float], None] | None] = ContextVar("on_progress", default=None)
"""Is told the share of an output that has been judged."""


class TooRough(Exception):
    """An element may be outside the budget that a step's shortcut stood in for."""


class Comparison:
    """`out` is a native array of the description's shape, and `arithmetic` names a profile."""

    def __init__(
        self,
        out: Array,
        root: Description,
        arithmetic: Arithmetic,
        proofs: Proofs,
        shared: Evaluator | None = None,
    ) -> None:
        self.dtype = dtype_name(out.dtype)
        self._spec, root = root, before_store(rewritten(root, arithmetic), self.dtype)
        self.out, self.root, self.arithmetic, self.proofs = out, root, arithmetic, proofs
        self.backend = shared.backend if shared else Backend.of([out, *(node.array for node in walk(root))])
        self.evaluation = Evaluation(root, arithmetic, backend=self.backend, proofs=proofs, evaluator=shared)
        last = resolve(declared_for(root, arithmetic), proofs)
        self.profile, self._ftz, self.store = last.profile, last.ftz, Store.of(self.dtype, last, proofs)
        for name in self.store.theorems:
            proofs.theorem(name, "EM-FLT")

    def with_(self, *, root: Description | None = None, arithmetic: Arithmetic | None = None) -> "Comparison":
        """The same output, beside another description or under another declaration."""
        return Comparison(
            self.out, self._spec if root is None else root, arithmetic or self.arithmetic, self.proofs
        )

    def tally(
        self, only: Iterable[Tile] | None = None, statuses: Array | None = None, screen: Screen | None = None
    ) -> Tally:
        """Judges the output, or `only` some regions of it. Fills `statuses`, a NumPy array, if given."""
        tally, on_progress = Tally(), ON_PROGRESS.get()
        with self.evaluation.running():
            try:
                for tile, enclosure in self._pieces(only):
                    self._judge(tile, enclosure, tally, statuses, screen)
                    if on_progress and only is None and statuses is None:
                        on_progress(tally.counts.total() / self.root.size)
            finally:
                self._forget()
        return tally

    def screen(self) -> Screen:
        """For `tally` to show each tile to, if an atypical error is to be noticed."""
        format, xp = self.store.format, self.backend.xp
        flushed = format.min_normal if format and self.store.flush else 0.0
        unit = float(format.rounder(directed=self.store.directed).u) if format else 0.0
        greatest = format.max_finite if format else math.inf

        def store_error(size: Array) -> Array:
            return xp.where(size > greatest, math.inf, self.store.rounding_error(size, xp) + flushed)

        return Screen(self.evaluation, store_error, unit)

    def examined(self, only: Iterable[Tile] | None = None) -> Iterator[tuple[Tile, Elements]]:
        """Every element's record, a tile at a time, as flat NumPy arrays."""
        with self.evaluation.running():
            for tile, enclosure in self._pieces(only):
                flat = self._flat(enclosure)
                elements = self._examine(
                    tile, flat, Selection(slice(None), self._actual(tile), flat, self.backend)
                )
                yield tile, Elements(**{name: to_numpy(array) for name, array in vars(elements).items()})
        self._forget()
        self.evaluation.evaluator.forget()

    def records(self) -> Elements:
        whole = {field.name: np.empty(self.root.shape) for field in fields(Elements)}
        whole["status"] = np.empty(self.root.shape, np.int8)
        for tile, elements in self.examined():
            for name, array in whole.items():
                array[tile] = getattr(elements, name).reshape(tiles.extent(tile))
        return Elements(**whole)

    def _forget(self) -> None:
        self.evaluation.forget()
        if strict := self.__dict__.pop("_without_underflow", None):
            strict.forget()

    def _pieces(self, only: Iterable[Tile] | None) -> Iterator[tuple[Tile, Enclosure]]:
        """An op's tile may suit its arithmetic and be too large for a cache, so it is cut again."""
        xp = self.backend.xp
        for tile in self.evaluation.tiles() if only is None else only:
            enclosure, shape = self.evaluation.enclose_promptly(tile), tiles.extent(tile)
            if xp is not np or math.prod(shape) <= _MOST_AT_ONCE:
                yield tile, enclosure
                continue
            for part in tiles.grid(shape, tiles.tile_shape(shape, elements=_MOST_AT_ONCE)):
                placed = tuple(
                    slice(t.start + p.start, t.start + p.stop) for t, p in zip(tile, part, strict=True)
                )
                yield placed, enclosure.map(lambda array: array[part], xp)  # noqa: B023

    def _actual(self, tile: Tile) -> Array:
        return self.backend.widen(self.out[tile]).reshape(-1)

    def _flat(self, enclosure: Enclosure) -> Enclosure:
        return enclosure.map(lambda array: array.reshape(-1), self.backend.xp)

    def _judge(
        self, tile: Tile, enclosure: Enclosure, tally: Tally, statuses: Array | None, screen: Screen | None
    ) -> None:
        xp, actual, flat = self.backend.xp, self._actual(tile), self._flat(enclosure)
        resolution, least_budget = self._measure(tally, flat)
        theorem, ratio, chosen, worst = quick_theorem(self.store), None, None, 0.0
        if theorem is None or self._near_floor(least_budget):
            chosen = Selection(slice(None), actual, flat, self.backend)
        else:
            self.evaluation.rule(theorem)
            ratio, places = quick_ratios(actual, flat, self.store, xp, self.evaluation.looseness)
            if len(places) < len(actual):
                # The cleared element that is closest to its bound may be the one to report.
                closest = xp.argmax(ratio).reshape(1)
                if len(places) or xp is not np or (worst := float(ratio[closest[0]])) > tally.worst_ratio:
                    places = xp.concat([closest, places])
            tally.counts[Status.CERTIFIED] += len(actual) - len(places)
            if len(places):
                chosen = select(places, actual, flat, self.backend)

        found = np.full(len(actual) if statuses is not None else 0, Status.CERTIFIED, np.int8)
        if chosen:
            self._require_sharp_enough(chosen)
            elements = self._examine(tile, flat, chosen)
            worst = max(worst, tally.add(tile, chosen.indices, elements, chosen.backend.xp))
            if statuses is not None:
                found[to_numpy(chosen.indices)] = to_numpy(elements.status)
        if statuses is not None:
            statuses[tile] = found.reshape(tiles.extent(tile))
        if screen and not tally.failing_tiles:
            screen.look(tile, actual, flat, resolution, worst, ratio)

    def _require_sharp_enough(self, chosen: Selection) -> None:
        if (looseness := self.evaluation.looseness) == 1:
            return
        xp, rough = chosen.backend.xp, chosen.enclosure
        status = examine(
            chosen.actual, replace(rough, budget=rough.budget / looseness), self.store, xp
        ).status
        # An overflow that is excused, or a bound that is missing, may be the shortcut's doing too.
        if rough.overflow is not None or xp.any(
            (status >= Status.MISMATCH.value) | (rough.budget == math.inf)
        ):
            raise TooRough

    def _measure(self, tally: Tally, flat: Enclosure) -> tuple[float, float]:
        """The tile's resolution, which is infinite if part of it has no bound, and its least budget."""
        xp = self.backend.xp
        stride = _RESOLUTION_STRIDE if self.root.size > 2 * tiles.ELEMENTS else 1
        sample = flat.map(lambda array: array[::stride], xp)
        size = abs(sample.value)
        allowance = sample.budget + self.store.rounding_error(size, xp)
        *sums, least_budget = read(allowance.sum(), size.sum(), least_positive(flat.budget, xp))
        bounded = math.isfinite(sum(sums))
        if not bounded:
            known = xp.isfinite(allowance + size)
            sums = read(allowance[known].sum(), size[known].sum())
        tally.allowance_sum += sums[0]
        tally.exact_sum += sums[1]
        return sums[0] / sums[1] if bounded and sums[1] else math.inf, least_budget

    def _examine(self, tile: Tile, flat: Enclosure, chosen: Selection) -> Elements:
        xp = chosen.backend.xp
        elements = examine(chosen.actual, chosen.enclosure, self.store, xp)
        status = elements.status
        open_ = (status == Status.CERTIFIED.value) | (status == Status.BELOW_RESOLUTION.value)
        near_floor = self._ftz or self._near_floor(float(least_positive(chosen.enclosure.budget, xp)))
        if (near_floor or self._store_may_flush(chosen)) and xp.any(open_):
            strict = self._flat(self._without_underflow.enclose(tile)).map(chosen.of, self.backend.xp)
            without = examine(chosen.actual, strict, replace(self.store, flush=False), xp).status
            needed = without >= Status.MISMATCH.value
            widened = (without <= Status.ZERO.value) & (status != Status.CERTIFIED.value)
            status[open_ & (needed | widened)] = Status.AMBIGUOUS_AT_FLOOR.value
        self._find_cancelled(tile, flat, chosen, elements)
        return elements

    def _store_may_flush(self, chosen: Selection) -> bool:
        format = self.store.format
        return bool(
            self.store.flush
            and format
            and least_positive(abs(chosen.enclosure.value), chosen.backend.xp) < format.min_normal
        )

    def _find_cancelled(self, tile: Tile, flat: Enclosure, chosen: Selection, elements: Elements) -> None:
        """Where terms cancel exactly in nearly all of a tile, a bound that is small beside them is sharp."""
        xp, status, least = chosen.backend.xp, elements.status, _NEARLY_ALL * len(flat.value)
        if len(status) < least:
            return
        blunt = status == Status.BELOW_RESOLUTION.value
        cancelled = blunt & (abs(elements.exact) < elements.allowance * _AS_ZERO)
        if xp.any(cancelled) and int(xp.count_nonzero(cancelled | (status == Status.ZERO.value))) >= least:
            with suppress(Refusal, UsageError):
                terms = chosen.of(size_of_terms(self.evaluation, tile, flat.value))
                # One draw measures each element's terms only roughly, so the tile is judged as a whole.
                sharp = int(xp.count_nonzero(cancelled & (3 * elements.allowance <= terms)))
                if 2 * sharp >= int(xp.count_nonzero(cancelled)):
                    status[cancelled & (terms > 0)] = Status.ZERO.value

    @cached_property
    def _without_underflow(self) -> Evaluation:
        return Evaluation(
            self.root,
            self.arithmetic,
            backend=self.backend,
            proofs=self.proofs,
            underflow=False,
            latest=self.evaluation.evaluator.latest,
        )

    def _near_floor(self, least_budget: float) -> bool:
        """Whether the underflow allowance can be a visible share of a budget. It never decides a mismatch."""
        rounders = self.evaluation.rounders
        if not rounders:
            return False
        least = min(self.evaluation.least_budget, least_budget)
        if least < math.sqrt(max(rounder.format.min_normal for rounder in rounders)):
            return True
        return any(rounder.flush for rounder in rounders) and self._has_subnormal_input

    @cached_property
    def _has_subnormal_input(self) -> bool:
        for node in self.evaluation.nodes:
            if node.array is not None and node.dtype and is_float(node.dtype):
                least = get_format(node.dtype, self.proofs).min_normal
                for tile in tiles.grid(node.shape, self.evaluation.tile_shape(node)):
                    if (
                        float(least_positive(abs(self.backend.widen(node.array[tile])), self.backend.xp))
                        < least
                    ):
                        return True
        return False
