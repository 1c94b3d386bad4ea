"""The weaker declarations that kernels commonly need, from the strictest to the weakest."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from pybounds.arithmetic.declared import Arithmetic
from pybounds.arithmetic.formats import get_format
from pybounds.arithmetic.rounding import ulp
from pybounds.arrays.convert import Array, to_numpy
from pybounds.arrays.dtypes import is_float
from pybounds.diagnose.evidence import Evidence
from pybounds.diagnose.shadow import typical_errors
from pybounds.errors import Refusal, UsageError
from pybounds.graph.description import Description
from pybounds.graph.evaluator import Evaluation

SEARCHED = {"acc", "operands", "partials", "partial_roundings", "intermediates", "depth", "steps"}
SEARCHED |= {"ftz", "math", "rounding", "regroup", "max_drops_nan"}

_HALVES = "float16", "bfloat16"
_COUNTS = 2, 4, 8, 16, 32
_NOTICEABLE, _LARGEST, _WIDESPREAD = 1 / 512, 1 / 128, 0.02
"""Shares of the typical error that many errors must reach, and that one must; and how many are many."""
_FAINT, _FEWEST = 2.0**-11, 8


@dataclass(frozen=True, eq=False)
class Relaxation:
    keywords: Mapping[str, Any]
    cause: str
    """What commonly makes a kernel need it."""
    narrows: str | None = None
    """The narrower format that it brings in, if any."""
    of_op: bool = False
    """Stock kernels for one of the spec's ops are known to need just this."""

    @property
    def field(self) -> str:
        return next(iter(self.keywords))


SWITCHES = [
    Relaxation({"ftz": True}, "subnormals flushed to zero, as by fast-math builds and CUDA's atomic add"),
    Relaxation({"max_drops_nan": True}, "a maximum that drops a NaN, as fmax does"),
    Relaxation({"math": "fast"}, "fast functions and division, which Triton uses by default"),
    Relaxation({"regroup": True}, "sums and products that are grouped otherwise than in the spec"),
    Relaxation({"rounding": "any"}, "a store or a sum that truncates"),
]


def relaxations(nodes: Sequence[Description], dtypes: Iterable[str]) -> list[Relaxation]:
    """For a spec of `nodes`, whose outputs have `dtypes`."""
    held = {*dtypes, *(node.dtype for node in nodes)}
    found = list(SWITCHES)
    if "float64" in held:
        found.append(Relaxation({"acc": "float32"}, "float32 arithmetic on float64 data", "float32"))
    multiplies = any(node.traits.product for node in nodes)
    cuts = bool(held & {"float32", "float64"})
    if cuts:
        cause = "operands cut to TF32, which Triton's tl.dot and cuDNN's convolutions do by default"
        found.append(Relaxation({"operands": "tf32"}, cause, "tf32"))
    if held & {"e4m3fn", "e5m2"}:
        cause = "an FP8 matrix unit that keeps 13 fraction bits, as on Ada and Hopper"
        found.append(Relaxation({"profile": "nvidia-sm90"}, cause))
    for dtype in _HALVES if cuts else ():
        found.append(
            Relaxation({"operands": dtype}, f"operands rounded to {dtype}, as under autocast", dtype)
        )
    # A kernel most often rounds to the format of its own data. Many roundings to float16 admit one to
    # bfloat16, so they come after it: a kernel that does use float16 shows that by its range.
    narrow = [each for dtype in _HALVES for each in _narrow(nodes, dtype, multiplies)]
    found += sorted(
        narrow, key=lambda each: (each.narrows not in held, len(each.keywords) > 1 or each.field == "acc")
    )
    return found


def _narrow(nodes: Sequence[Description], dtype: str, multiplies: bool) -> Iterator[Relaxation]:
    cause = f"{dtype} partial sums, as in split-K, or a rounding before the bias"
    partials = Relaxation({"partials": dtype}, cause, dtype)
    inner = Relaxation(
        {"intermediates": dtype}, f"inner values, such as a row's sum, rounded to {dtype}", dtype
    )
    remedies = (
        remedy
        for node in nodes
        if node.inputs and node.primitive.remedies
        for remedy in node.primitive.remedies(node)
    )
    own = {str(remedy.keywords): remedy for remedy in remedies if repr(dtype) in str(remedy.keywords)}
    yield from (partials, inner) if multiplies else (inner, partials)
    yield from (Relaxation(remedy.keywords, remedy.cause, dtype, of_op=True) for remedy in own.values())
    cause = (
        f"a running sum kept in {dtype} between blocks, as by split-K in place: declare one rounding for each"
    )
    yield from (Relaxation({"partials": dtype, "partial_roundings": n}, cause, dtype) for n in _COUNTS)
    yield Relaxation({"acc": dtype}, f"a {dtype} accumulator", dtype)


def relaxed(start: Arithmetic, chosen: Iterable[Relaxation]) -> Arithmetic:
    for each in chosen:
        steps = dict(start.steps or ())
        for op, own in each.keywords.get("steps", {}).items():
            steps[op] = steps.get(op, Arithmetic()).overridden(Arithmetic(**own))
        start = start.overridden(Arithmetic(**{**each.keywords, "steps": steps or None}))
    return start


def as_keywords(keywords: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in keywords.items())


def is_one_sided(evidence: Evidence) -> bool:
    """False if the errors go both ways, as those of a truncation do not."""
    seen = evidence.seen
    narrow = is_float(evidence.dtype) and get_format(evidence.dtype).precision < 24
    beyond = seen.error != 0 if narrow else _beyond_store(evidence) > 0
    signs = np.sign(seen.error)[beyond]
    return len(signs) < _FEWEST or max(
        abs(signs.mean()), abs((signs * np.sign(seen.exact[beyond])).mean())
    ) > (0.9 if narrow else 0.5)


def is_of_precision(evidence: Evidence, strict: Arithmetic, weak: Arithmetic) -> bool:
    """False if it is only the narrower range of `weak` that excuses the failure, as it would many."""
    before, after = (evidence.judge(evidence.root, each) for each in (strict, weak))
    return not (before and after and before.wrong.any() and after.extreme[before.wrong].all())


def fits(evidence: Evidence, strict: Arithmetic, weak: Arithmetic) -> bool:
    """Whether the errors have the size that `weak` typically gives, and not just one that it admits."""
    if (found := _errors_beside_typical(evidence, strict, weak)) is None:
        return False
    shares = found[0] / found[1]
    return bool(shares.size and shares.max() >= _LARGEST and np.mean(shares >= _NOTICEABLE) >= _WIDESPREAD)


def refutes(ordinary: Sequence[Evidence], strict: Arithmetic, weak: Arithmetic) -> bool:
    """Whether `weak` would leave errors in these outputs that are not there."""
    found = list(filter(None, (_errors_beside_typical(each, strict, weak) for each in ordinary)))
    if not found:
        return False
    error, typical, stored = map(np.concatenate, zip(*found, strict=True))
    telling = np.count_nonzero(typical > 4 * stored) >= min(4 * _FEWEST, max(4, len(error)))
    return bool(telling and np.mean(error >= typical * _FAINT) < _WIDESPREAD)


def store_error(evidence: Evidence) -> Array:
    actual = evidence.seen.actual
    return ulp(actual, get_format(evidence.dtype)) / 2 if is_float(evidence.dtype) else np.zeros_like(actual)


def _beyond_store(evidence: Evidence) -> Array:
    return np.maximum(abs(evidence.seen.error) - store_error(evidence), 0)


def _errors_beside_typical(
    evidence: Evidence, strict: Arithmetic, weak: Arithmetic
) -> tuple[Array, Array, Array] | None:
    """Where `weak` widens the bound: the error beyond the store's, the typical one, and the store's."""
    before, after = (evidence.judge(evidence.root, each) for each in (strict, weak))
    if after is None:
        return None
    evaluation = Evaluation(evidence.root, weak)
    try:
        with evaluation.running():
            estimates = typical_errors(evaluation, evidence.tile, evaluation.backend.widen(after.exact))
            *_, typical = map(to_numpy, islice(estimates, 2))
    except (Refusal, UsageError):
        return None
    widened = (
        (typical > 0) & ~after.extreme & (True if before is None else after.allowance > before.allowance)
    )
    return _beyond_store(evidence)[widened], typical[widened], store_error(evidence)[widened]
