"""Reads by the host, each of which waits for a device: made together, or guessed and confirmed later."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from pybounds.arrays.convert import Values

T = TypeVar("T")


def on_host(x: Values) -> bool:
    return isinstance(x, np.ndarray | np.generic | float | int)


def read(*scalars: Values) -> list[float]:
    """Numbers and arrays of no dimensions, in at most one read."""
    remote = [x for x in scalars if not on_host(x)]
    if not remote:
        return list(map(float, scalars))
    import torch

    fetched = iter(torch.stack(remote).cpu().tolist())
    return [float(x if on_host(x) else next(fetched)) for x in scalars]


class Guesses:
    """Tests of tensors that are taken to hold until `confirmed` is asked."""

    def __init__(self) -> None:
        self._found: list[Any] = []
        self._ranges: list[tuple[float, float]] = []

    def within(self, x: Any, low: float, high: float) -> None:
        if x.numel():
            self._found += x.aminmax()
            self._ranges += [(low, high)] * 2

    def everywhere(self, mask: Any) -> None:
        self._found.append(mask.all())
        self._ranges.append((1, 1))

    def confirmed(self) -> bool:
        pairs = zip(read(*self._found), self._ranges, strict=True)
        return all(low <= found <= high for found, (low, high) in pairs)


GUESSES: ContextVar[Guesses | None] = ContextVar("guesses", default=None)


def usually(mask: Values) -> bool:
    """Whether all of `mask` holds, as it does on ordinary data. Inside `guessing`, a device is not asked."""
    if not on_host(mask) and (guesses := GUESSES.get()):
        guesses.everywhere(mask)
        return True
    return mask if isinstance(mask, bool) else bool(mask.all())


def usually_within(x: Values, low: float, high: float) -> bool:
    """As `usually`, for whether all of `x` lies from `low` to `high`, which a NaN does not."""
    if isinstance(x, float | int):
        return low <= x <= high
    if on_host(x):
        return not x.size or bool((low == -math.inf or x.min() >= low) and x.max() <= high)
    guesses = GUESSES.get() or Guesses()
    guesses.within(x, low, high)
    return guesses is GUESSES.get() or guesses.confirmed()


def guessing(compute: Callable[[], T]) -> T | None:
    """The result, or None if a guess was wrong. Whatever `compute` has cached is then wrong too."""
    token = GUESSES.set(guesses := Guesses())
    try:
        result = compute()
    except Exception:
        if guesses.confirmed():
            raise
        return None
    finally:
        GUESSES.reset(token)
    return result if guesses.confirmed() else None
