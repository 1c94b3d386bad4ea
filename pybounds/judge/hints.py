"""Which weaker declaration would explain a mismatch. A hint never changes the verdict."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from pybounds.arithmetic.declared import Arithmetic
from pybounds.errors import Refusal, UsageError
from pybounds.judge.comparison import Comparison
from pybounds.judge.mixing import mixed_errors
from pybounds.judge.tally import Tally
from pybounds.judge.verdict import Status

_MOST_HINTS = 3
_MOST_TILES = 8


@dataclass(frozen=True)
class Weaker:
    """A declaration to try, and what commonly makes a kernel need it."""

    keywords: dict[str, Any]
    cause: str
    dtypes: Collection[str] = ()
    """Tried only if an input or the output has one of these types; if empty, always."""
    last_resort: bool = False
    """So weak that it explains most of what the others do, so it is tried only if none of them did."""


def _narrow(dtype: str) -> list[Weaker]:
    return [
        Weaker(
            {"partials": dtype},
            f"{dtype} partial sums: PyTorch allows them in split-K products by default, "
            "and some kernels round before they add the bias",
            [dtype],
        ),
        Weaker({"intermediates": dtype}, f"inner values, such as a row's sum, rounded to {dtype}", [dtype]),
        Weaker(
            {"acc": dtype},
            f"a {dtype} accumulator" + ", as with PyTorch's allow_fp16_accumulation" * (dtype == "float16"),
            [dtype],
        ),
    ]


WEAKER = [
    Weaker({"ftz": True}, "subnormals flushed to zero, as by fast-math builds and CUDA's atomic add"),
    Weaker({"math": "fast"}, "fast functions and division, which Triton uses by default"),
    Weaker({"acc": "float32"}, "float32 arithmetic on float64 data", ["float64"]),
    Weaker(
        {"operands": "tf32"},
        "operands cut to TF32, which Triton's tl.dot and cuDNN's convolutions do by default",
        ["float32"],
    ),
    *_narrow("float16"),
    *_narrow("bfloat16"),
    Weaker({"rounding": "any"}, "a store or a sum that truncates"),
    Weaker(
        {"profile": "nvidia-sm90"},
        "an FP8 matrix unit that keeps 13 fraction bits, as on Ada and Hopper",
        ["e4m3fn", "e5m2"],
    ),
    *(
        Weaker({name: dtype}, cause.format(dtype), dtypes, last_resort=True)
        for name, cause, dtypes in [
            ("operands", "operands rounded to {}, as under autocast", ["float32", "float64"]),
            ("partials", "partial sums kept in {}", []),
            ("acc", "a {} accumulator", []),
        ]
        for dtype in ("float16", "bfloat16")
    ),
]
"""The likeliest first."""

DIAGNOSES: list[Callable[[Comparison, Tally], str | None]] = [mixed_errors]
"""Further explanations of a mismatch, which no declaration covers."""


def hints(comparison: Comparison, tally: Tally, lost: str | None = None) -> list[str]:
    """`lost` says which terms look missing. They may only have been flushed or cut, so it comes last."""
    found: list[str] = []
    for weaker in _candidates(comparison):
        wanted = not (found or lost) if weaker.last_resort else len(found) < _MOST_HINTS
        if wanted and _explains(comparison, tally, weaker):
            declaration = ", ".join(f"{name}={value!r}" for name, value in weaker.keywords.items())
            found.append(
                f"Declaring {declaration} would explain this output. A common cause is {weaker.cause}."
            )
    if lost:
        return [*found, lost]
    return found + [text for diagnose in DIAGNOSES if (text := diagnose(comparison, tally))]


def _candidates(comparison: Comparison) -> Iterator[Weaker]:
    dtypes = {comparison.dtype, *(node.dtype for node in comparison.evaluation.nodes)}
    declared = comparison.arithmetic.given()
    steps = comparison.evaluation.steps
    remedies = (each for x in steps if x.primitive.remedies for each in x.primitive.remedies(x.node))
    particular = {repr(each.keywords): Weaker(each.keywords, each.cause) for each in remedies}.values()
    for weaker in [*particular, *WEAKER]:
        if not weaker.keywords.items() <= declared.items() and (
            not weaker.dtypes or dtypes & {*weaker.dtypes}
        ):
            yield weaker


def _explains(comparison: Comparison, tally: Tally, weaker: Weaker) -> bool:
    try:
        retried = comparison.with_(arithmetic=comparison.arithmetic.overridden(Arithmetic(**weaker.keywords)))
        counts = retried.tally(tally.failing_tiles[:_MOST_TILES]).counts
    except (Refusal, UsageError):
        return False
    # A bound so wide that it admits anything explains nothing.
    telling = counts[Status.CERTIFIED] or counts[Status.AMBIGUOUS_AT_FLOOR]
    return bool(telling) and not (counts[Status.MISMATCH] or counts[Status.INVALID])
