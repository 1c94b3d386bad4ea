"""What sets the inputs that fail apart from those that pass."""

import math
from collections.abc import Iterator

import numpy as np

from pybounds.arithmetic.formats import get_format
from pybounds.arrays.convert import Array
from pybounds.arrays.dtypes import is_float
from pybounds.diagnose.evidence import Evidence, Hint

_LARGE, _TINY, _OFF_CENTRE = 10.0, 2.0**-6, 8.0


def failing_range(failing: Evidence, ordinary_passes: bool) -> Iterator[Hint]:
    """`ordinary_passes` says that the kernel was seen to pass on standard normal values."""
    floats = [at for at in failing.inputs if is_float(str(failing.nodes[at].dtype))]
    elementwise = len(floats) == 1 and failing.nodes[floats[0]].shape == failing.root.shape
    if elementwise and (hint := _of_arguments(failing, floats[0])):
        yield hint
    elif ordinary_passes:
        yield from filter(None, (_of_input(failing, at) for at in floats))
        yield from _of_masks(failing)


def _of_arguments(evidence: Evidence, at: int) -> Hint | None:
    """Where the wrong elements are just those whose own argument lies in some range."""
    seen, name = evidence.seen, evidence.inputs[at]
    x = evidence.values(at)[evidence.tile]
    bad, good = x[seen.wrong], x[~seen.wrong & seen.sharp & np.isfinite(x)]
    if not good.size or not np.isfinite(bad).all() or (x.ndim > 1 and seen.wrong.mean(-1).max() > 0.9):
        return None
    least, most = abs(bad).min(), abs(bad).max()
    if least > 2 and np.mean(abs(good) < least) > 0.1:
        side = f"{name} ≥ {least:.4g}" if bad.min() > 0 else f"{name} ≤ {-least:.4g}" if bad.max() < 0 else ""
        cause, why = _beyond(evidence)
        return Hint(cause, f"Elements are wrong only where {side or f'|{name}| ≥ {least:.4g}'}: {why}.")
    if most < 1 and np.mean(abs(good) > most) > 0.1:
        return Hint(
            "small_inputs",
            f"Elements are wrong only where |{name}| ≤ {most:.3g}: {_below(evidence, at, most)}.",
        )
    return None


def _beyond(evidence: Evidence) -> tuple[str, str]:
    actual, exact = evidence.seen.actual[evidence.seen.wrong], evidence.seen.exact[evidence.seen.wrong]
    if not np.isfinite(actual).all():
        return (
            "overflow",
            "an intermediate overflows or underflows, as an exp does with no maximum subtracted",
        )
    if len(np.unique(abs(actual))) <= 2 < len(np.unique(abs(exact))):
        return "large_inputs", f"the kernel gives {actual[0]:.6g} there, so it saturates or clamps"
    return (
        "large_inputs",
        "the formula loses accuracy there, or a cap, a clamp or a shift differs from the spec's",
    )


def _below(evidence: Evidence, at: int, most: float) -> str:
    if most < 4 * get_format(evidence.nodes[at].dtype).min_normal:
        return "those are subnormal or nearly so, but flushing them does not explain it; an epsilon may"
    return "an epsilon or a floor differs from the spec's, or small values cancel against 1"


def _of_input(evidence: Evidence, at: int) -> Hint | None:
    name, x = evidence.inputs[at], _behind_wrong(evidence, at)
    finite = x[np.isfinite(x)]
    if not finite.size:
        return None
    start, most = "Ordinary data passes. It fails where", float(abs(finite).max())
    overflows = not np.isfinite(evidence.seen.actual[evidence.seen.wrong]).all()
    if 0 < most < _TINY:
        return Hint("small_inputs", f"{start} |{name}| ≤ {most:.2g}: {_below(evidence, at, most)}.")
    if (
        x.ndim > 1
        and not overflows
        and _squares(evidence)
        and x.shape[-1] > 4
        and evidence.nodes[at].shape == evidence.root.shape
    ):
        ratios = np.nan_to_num(abs(x.mean(-1)) / x.std(-1), posinf=math.inf)
        if _OFF_CENTRE < (ratio := float(np.median(ratios))) < math.inf:
            return Hint(
                "cancellation",
                f"{start} the mean of a row of {name} is about {ratio:.0f} times its deviation: "
                "large values cancel, as in E[x²] - E[x]².",
            )
    if overflows and 2**12 < most <= get_format("float16").max_finite:
        return Hint(
            "overflow",
            f"{start} |{name}| reaches {most:.3g}: a sum or a product overflows, as it would in float16.",
        )
    if finite.max() < -_LARGE:
        return Hint(
            "large_inputs",
            f"{start} all of {name} is below {finite.max():.3g}: a maximum starts at 0 or at a "
            "padding value, and not at -inf, or none is subtracted.",
        )
    if most > _LARGE:
        cause, why = _beyond(evidence)
        return Hint(cause, f"{start} {name} spans {finite.min():.3g} to {finite.max():.3g}: {why}.")
    return None


def _squares(evidence: Evidence) -> bool:
    """Whether the spec may take a variance."""
    steps = [node for node in evidence.nodes if node.inputs]
    return any(
        node.primitive.error_model == "EM-NORM" or len(set(map(id, node.inputs))) < len(node.inputs)
        for node in steps
    )


def _behind_wrong(evidence: Evidence, at: int) -> Array:
    """The rows of an input that lie behind wrong elements, if its shape tells; otherwise all of it."""
    x, wrong = evidence.values(at), evidence.seen.wrong
    if evidence.is_whole and x.ndim > 1 and wrong.shape in (x.shape, x.shape[:-1]):
        return x[wrong.any(-1) if wrong.shape == x.shape else wrong]
    return x


def _of_masks(evidence: Evidence) -> Iterator[Hint]:
    wrong = evidence.seen.wrong
    for at, name in evidence.inputs.items():
        if evidence.nodes[at].dtype == "bool" and evidence.is_whole and wrong.ndim > 1:
            mask = evidence.values(at)
            try:
                rows = np.broadcast_to(mask, (*wrong.shape[:-1], mask.shape[-1]))[wrong.any(-1)]
            except (ValueError, IndexError):
                continue
            if not rows.any():
                yield Hint(
                    "masked", f"Only the rows in which {name} is all False are wrong: a fully masked row."
                )
            elif not rows[:, 0].any():
                yield Hint(
                    "masked", f"Only rows in which {name} starts with False are wrong: a masked first block."
                )
