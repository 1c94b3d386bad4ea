"""Finds the strictest declaration that a kernel meets, guided by the probes that it has failed so far.

Judging a failed probe again is cheap, so the kernel is probed afresh only under a declaration that
accounts for all of them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.formats import get_format
from pybounds.diagnose.evidence import Evidence, Ordinary
from pybounds.diagnose.relaxations import (
    SWITCHES,
    Relaxation,
    fits,
    is_of_precision,
    is_one_sided,
    refutes,
    relaxations,
    relaxed,
)

_BY_STEP = "operands", "partials", "intermediates", "acc", "math"
_DEPTHS = 16, 32, 64, 128, 256, 512, 1024


@dataclass(frozen=True, eq=False)
class Counterexample:
    probe: str
    outputs: Sequence[Evidence]


@dataclass(frozen=True)
class Outcome:
    """Of probing a kernel under one declaration."""

    passed: bool
    counterexample: Counterexample | None = None
    """None if no declaration could mend the failure."""
    refused: bool = False
    """Some probes had no bound."""


@dataclass
class Search:
    start: Arithmetic
    probe: Callable[[Arithmetic], Outcome]
    counterexamples: list[Counterexample]
    ordinary: Ordinary
    runs_left: int
    _known: dict[tuple[int, Arithmetic], bool | None] = field(default_factory=dict)
    _refused: bool = False

    def __post_init__(self) -> None:
        outputs = self.ordinary.outputs or self.counterexamples[0].outputs
        self._nodes = [node for output in outputs for node in output.nodes]
        every = relaxations(self._nodes, [output.dtype for output in outputs])
        if not all(map(is_one_sided, self.ordinary.draws)):
            every = [each for each in every if each.field != "rounding"]
        self._candidates = [each for each in every if relaxed(self.start, [each]) != self.start]

    def strictest(self) -> list[Relaxation] | None:
        """None if there is no declaration, or none was found in so many runs."""
        chosen: list[Relaxation] | None = []
        while chosen is not None and (chosen := self._accounting_for_all(chosen)) is not None:
            if (passed := self._passes(chosen)) is not False:
                return chosen if passed else None
        return None

    def by_step(self, chosen: list[Relaxation]) -> list[Relaxation]:
        """The same, each for just the ops that need it, if that makes a difference."""
        ops = list(dict.fromkeys(node.op for node in self._nodes if node.inputs and node.primitive.theorem))
        while (narrowed := self._narrowed(chosen, ops)) != chosen:
            if (passed := self._passes(narrowed)) is not False:
                return narrowed if passed else chosen
        return chosen

    def with_depth(self, chosen: list[Relaxation]) -> list[Relaxation]:
        """The same, with the least depth that passes, where long sums have no bound without one."""
        for depth in _DEPTHS if self._refused else ():
            deeper = [*chosen, Relaxation({"depth": depth}, "a sum that is added up in blocks or as a tree")]
            verdicts = [self._verdict(each, relaxed(self.start, deeper)) for each in self.counterexamples]
            if False not in verdicts and (passed := self._passes(deeper)) is not False:
                return deeper if passed and not self._refused else chosen
        return chosen

    def needed_by(self, relaxation: Relaxation, chosen: Sequence[Relaxation]) -> list[Counterexample]:
        without = relaxed(self.start, [each for each in chosen if each is not relaxation])
        return [each for each in self.counterexamples if self._verdict(each, without) is False]

    def _passes(self, chosen: Sequence[Relaxation]) -> bool | None:
        """False if there is now another counterexample, and None if the search can go no further."""
        if self.runs_left == 0:
            return None
        self.runs_left -= 1
        outcome = self.probe(relaxed(self.start, chosen))
        if outcome.counterexample:
            self.counterexamples.append(outcome.counterexample)
            return False
        self._refused = outcome.refused if outcome.passed else self._refused
        return outcome.passed or None

    def _verdict(self, counterexample: Counterexample, arithmetic: Arithmetic) -> bool | None:
        """Whether it would pass. None if it would have no bound."""
        if (key := (id(counterexample), arithmetic)) not in self._known:
            judged = [each.judge(each.root, arithmetic) for each in counterexample.outputs]
            bounded = [each for each in judged if each is not None]
            wrong = any(each.wrong.any() for each in bounded)
            self._known[key] = False if wrong else True if len(bounded) == len(judged) else None
        return self._known[key]

    def _excuses(self, chosen: Sequence[Relaxation]) -> bool:
        """A narrow accumulator leaves a long sum with no bound, and then its own probes must decide."""
        arithmetic, lenient = relaxed(self.start, chosen), any(map(_is_accumulator, chosen))
        verdicts = (self._verdict(each, arithmetic) for each in reversed(self.counterexamples))
        return all(verdict or (verdict is None and lenient) for verdict in verdicts)

    def _accounting_for_all(self, last: list[Relaxation]) -> list[Relaxation] | None:
        for chosen in self._sets(last):
            if self._excuses(chosen):
                for each in reversed(chosen):
                    if self._excuses(fewer := [other for other in chosen if other is not each]):
                        chosen = fewer
                if all(self._fits(each, chosen) for each in chosen if each.narrows and each not in last):
                    return chosen
        return None

    def _sets(self, last: list[Relaxation]) -> Iterator[list[Relaxation]]:
        """One alone or added to the `last` set. Failing that, one probe may need two new ones at once."""
        for each in self._candidates:
            yield [each]
            if last and each not in last and each.field != "rounding":
                yield [*(other for other in last if other.field != each.field), each]
        flags = [each for each in SWITCHES if each in self._candidates and each not in last]
        yield [*flags, *last]
        for each in self._candidates:
            if each.narrows and len(each.keywords) == 1 and each not in last:
                yield [*flags, *last, each]

    def _fits(self, relaxation: Relaxation, chosen: Sequence[Relaxation]) -> bool:
        strict = relaxed(self.start, [each for each in chosen if each is not relaxation])
        weak = relaxed(self.start, chosen)
        if refutes(self.ordinary.draws, strict, weak):
            return False
        nearby = self.ordinary.nearby
        if (
            nearby
            and (judged := nearby.judge(nearby.root, weak))
            and self.ordinary.is_systematic(judged.allowance)
        ):
            return False
        outputs = [each for found in self.needed_by(relaxation, chosen) for each in found.outputs]
        if not any(is_of_precision(each, strict, weak) for each in outputs):
            return False
        # A long sum has a typical error, even where it is too long to have a bound.
        deep = replace(weak, depth=2 ** (get_format(relaxation.narrows).precision - 2))
        return any(
            fits(each, strict, weak if each.judge(each.root, weak) else deep)
            for each in [*self.ordinary.draws[:1], *outputs]
        )

    def _narrowed(self, chosen: list[Relaxation], ops: Sequence[str]) -> list[Relaxation]:
        found = list(chosen)
        for at, each in enumerate(chosen):
            if each.field not in _BY_STEP or len(ops) < 2:
                continue

            def only(names: Sequence[str]) -> list[Relaxation]:
                own = replace(each, keywords={"steps": dict.fromkeys(names, each.keywords)})  # noqa: B023
                return [*found[:at], own, *found[at + 1 :]]  # noqa: B023

            needing = list(ops)
            for op in reversed(ops):
                if len(needing) > 1 and self._excuses(
                    only(fewer := [name for name in needing if name != op])
                ):
                    needing = fewer
            if self._is_sharper(only(needing), found):
                found = only(needing)
        return found

    def _is_sharper(self, first: Sequence[Relaxation], second: Sequence[Relaxation]) -> bool:
        for output in [*self.ordinary.outputs, *self.counterexamples[0].outputs]:
            one, other = (output.judge(output.root, relaxed(self.start, each)) for each in (first, second))
            if one and (other is None or (one.allowance * 1.01 < other.allowance).any()):
                return True
        return False


def _is_accumulator(relaxation: Relaxation) -> bool:
    return "acc" in relaxation.keywords or any(
        "acc" in own for own in relaxation.keywords.get("steps", {}).values()
    )
