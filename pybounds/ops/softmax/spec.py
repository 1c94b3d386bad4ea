"""`softmax`, `log_softmax` and `logsumexp`."""

from collections.abc import Sequence
from typing import Any, Literal

from pybounds.errors import UsageError
from pybounds.graph import tiles
from pybounds.graph.description import Description, describe, node
from pybounds.graph.registry import function
from pybounds.graph.tiles import Shape


@function
def softmax(x: Any, axis: int = -1, *, masked_row: Literal["nan", "zero"] = "nan") -> Description:
    """`exp(x) / sum(exp(x))` along `axis`. A logit of -inf is masked; a row of them gives `masked_row`."""
    if masked_row not in ("nan", "zero"):
        raise UsageError(f"softmax: masked_row is 'nan' or 'zero', not {masked_row!r}.")
    x = describe(x)
    return node("softmax", [x], axes=_axes(x, axis), masked_row=masked_row)


@function
def log_softmax(x: Any, axis: int = -1) -> Description:
    """`x - logsumexp(x)` along `axis`. A logit of -inf is masked."""
    x = describe(x)
    return node("log_softmax", [x], axes=_axes(x, axis))


@function
def logsumexp(x: Any, axis: int | Sequence[int] | None = -1, *, keepdims: bool = False) -> Description:
    """`log(sum(exp(x)))` over one axis, several, or all for None. A logit of -inf is masked."""
    x = describe(x)
    axes = _axes(x, axis)
    return node("logsumexp", [x], tiles.reduced(x.shape, axes, keepdims), axes=axes)


def recovered(x: Description, axes: tuple[int, ...], *, logs: str | None, saved: str | None) -> Description:
    """The probabilities in a backward kernel: computed afresh, or as exponentials of log-probabilities.

    Those may be rounded to `saved`, and the values that they are formed from to `logs`; both also to a
    declared `intermediates`.
    """
    return node("softmax", [x], axes=axes, masked_row="nan", logs=logs, saved=saved)


def _axes(x: Description, axis: int | Sequence[int] | None) -> tuple[int, ...]:
    if not x.ndim:
        raise UsageError("A row of logits needs at least one dimension.")
    if not (axes := tiles.normal_axes(axis, x.ndim)):
        raise UsageError("A row of logits needs at least one axis.")
    return axes


def rows_shape(step: Description, *, reduced: bool = False) -> Shape:
    (x,), axes = step.inputs, step.params["axes"]
    if axes != _axes(x, axes):
        raise UsageError(f"{step.op}: the axes {axes} are not counted from zero, in order.")
    return tiles.reduced(x.shape, axes, keepdims=step.ndim == x.ndim) if reduced else x.shape
