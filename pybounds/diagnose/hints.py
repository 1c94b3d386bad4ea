"""Explains a failure. Each hint is a hypothesis that was tested, or says what was seen."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arrays.backend import Backend
from pybounds.diagnose import mistakes, patterns, ranges, terms, transforms
from pybounds.diagnose.evidence import Evidence, Hint, Judged, Ordinary
from pybounds.diagnose.hypotheses import affordable, first_confirmed
from pybounds.diagnose.mixing import mixed_errors
from pybounds.diagnose.relaxations import (
    Relaxation,
    as_keywords,
    fits,
    is_of_precision,
    is_one_sided,
    relaxations,
    relaxed,
    store_error,
)
from pybounds.graph.description import Description

_MOST_HINTS = 2
_MANY_ZEROS = 16
_COST_OF_A_GRADIENT, _FEW = 4, 50


def explain(failing: Evidence, ordinary: Ordinary, declaration: Callable[[], Hint | None]) -> list[Hint]:
    """A wrong index or term is looked for first, so that no `declaration` is offered that would hide it."""
    with Backend().ieee():
        evidence = _clearest_first(failing, ordinary.draws)
        # Flushed values look like lost ones.
        flushing = failing.judge(failing.root, replace(failing.arithmetic, ftz=True))
        flushed = evidence[0] is failing and flushing and not flushing.wrong.any()
        if not flushed and (
            hint := mistake(failing, ordinary.draws) or next(mixed_errors(evidence[0]), None)
        ):
            return [hint]
    offered = declaration()
    with Backend().ieee():
        special = list(patterns.special_values(evidence[0]))
        if offered:
            return [*special, offered]
        seen = _seen(evidence, ordinary, dense=evidence[0] is not failing or not ordinary.draws)
        return list(islice(chain(special, seen), _MOST_HINTS))


def mistake(failing: Evidence, ordinary: Sequence[Evidence]) -> Hint | None:
    """One mistake in the spec that gives the kernel's outputs."""
    evidence = _clearest_first(failing, ordinary)
    first, allowed = evidence[0], affordable(failing)
    if not first.seen.wrong.any():
        return None
    if hint := next(
        chain(
            transforms.whole_output(evidence),
            patterns.unwritten(evidence) if not first.seen.wrong.all() else (),
        ),
        None,
    ):
        return hint
    # Nothing but zeros fits many mistakes, such as a logit that is set to zero and swamps its row.
    if first.seen.actual.size >= _MANY_ZEROS and not first.seen.actual.any():
        return None
    if (
        allowed < _FEW
        and (corner := first.corner())
        and (hint := first_confirmed(terms.wrong_terms(corner), [corner]))
    ):
        return hint._replace(text=hint.text.replace("The output", "Near its worst element, the output"))
    sources = dict.fromkeys([first, failing] if allowed >= _COST_OF_A_GRADIENT and _adds(first) else [])
    inputs, rows = mistakes.misread_inputs(first), [*map(terms.wrong_row_terms, sources)]
    hypotheses = chain(
        *map(terms.wrong_terms, sources),
        mistakes.wrong_steps(first),
        mistakes.wrong_numbers(first),
        terms.unmasked_padding(first),
        *([*rows, inputs] if any(patterns.by_row(first)) else [inputs, *rows]),
    )
    return first_confirmed(islice(hypotheses, allowed), evidence)


def _adds(evidence: Evidence) -> bool:
    """Whether any step does more than work element by element."""
    return any(node.inputs and node.primitive.error_model not in (None, "EM-ELEM") for node in evidence.nodes)


def _clearest_first(failing: Evidence, ordinary: Sequence[Evidence]) -> list[Evidence]:
    """Ordinary data, if it fails, fits fewer wrong hypotheses than a probe's special values do."""
    failed = [each for each in ordinary if each.seen.wrong.any()]
    return [*failed, failing, *(each for each in ordinary if each not in failed)]


def _seen(evidence: Sequence[Evidence], ordinary: Ordinary, *, dense: bool) -> Iterator[Hint]:
    first = evidence[0]
    if not first.seen.wrong.any():
        return
    yield from patterns.unwritten(evidence)
    if (
        _adds(first)
        and first.seen.wrong.mean() < 0.5
        and affordable(first) >= _COST_OF_A_GRADIENT
        and (dense or _is_exact(first))
    ):
        local = terms.in_part(list(terms.wrong_terms(first)), int(first.seen.wrong.sum()))
        yield from filter(None, [first_confirmed(local, evidence)])
    yield from patterns.rounded_twice(evidence)
    yield from islice(ranges.failing_range(first, ordinary_passes=not dense), 1)
    yield from patterns.flushed(first)
    yield from patterns.by_row(first)
    yield from patterns.location(first) if dense else ()
    yield from patterns.wrong_formula(ordinary)
    yield from patterns.error_size(first)


def _is_exact(evidence: Evidence) -> bool:
    seen = evidence.seen
    return bool((seen.exact[seen.wrong] % 1 == 0).all())


def offer(chosen: Sequence[Relaxation], claim: str) -> Hint:
    keywords = ", ".join(as_keywords(each.keywords) for each in chosen)
    cause = f" A common cause is {chosen[-1].cause}." if len(chosen) == 1 else ""
    return Hint("declaration", f"With {keywords}, {claim}.{cause}")


def explain_output(evidence: Evidence | None, others: Sequence[Evidence] = ()) -> list[Hint]:
    """For an output that cannot be made again. A declaration must explain the `others` beside it too."""
    if evidence is None:
        return []

    if not evidence.seen.wrong.any():
        with Backend().ieee():
            if hint := mistake(_sharpened(evidence), ()):
                return [hint]

    def declaration() -> Hint | None:
        with Backend().ieee():
            if any(mistake(other, ()) for other in others):
                return None
        strict = evidence.arithmetic
        for each in sorted(relaxations(evidence.nodes, [evidence.dtype]), key=lambda each: not each.of_op):
            if (weak := relaxed(strict, [each])) == strict or not _cures(evidence, each):
                continue
            if all(output.holds(output.root, weak) for output in (evidence, *others)):
                return offer(
                    [each], "the whole output is within its bound, and its error has the typical size"
                )
        return None

    return explain(evidence, Ordinary(), declaration)


def _sharpened(evidence: Evidence) -> Evidence:
    """For an atypical error, which the bound excuses: a hypothesis must account for nearly all of it."""
    stored = store_error(evidence)
    share = np.nan_to_num((abs(evidence.seen.error) - stored) / evidence.seen.allowance).max() / 16

    def judge(root: Description, arithmetic: Arithmetic) -> Judged | None:
        if (found := evidence.judge(root, arithmetic)) is None:
            return None
        allowance = stored + found.allowance * share
        return replace(
            found, allowance=allowance, wrong=abs(found.error) > allowance, sharp=np.isfinite(allowance)
        )

    return replace(evidence, judge=judge, corner=lambda: None)


def _cures(evidence: Evidence, relaxation: Relaxation) -> bool:
    weak = relaxed(evidence.arithmetic, [relaxation])
    after = evidence.judge(evidence.root, weak)
    if after is None or after.wrong.any() or (relaxation.field == "rounding" and not is_one_sided(evidence)):
        return False
    if relaxation.narrows:
        return all(test(evidence, evidence.arithmetic, weak) for test in (is_of_precision, fits))
    return bool((after.sharp & evidence.seen.wrong).any())
