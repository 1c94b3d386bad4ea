"""Which elements of a row may stand at each rank, given the ends of their intervals."""

import math
import sys
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from pybounds.arrays.convert import Array
from pybounds.rules.intervals import Ends

_GREATEST = sys.float_info.max


class RankParams(TypedDict):
    count: int | None
    """How many ranks are kept. None for a running extreme: the first rank of each prefix."""
    descending: bool
    nan_first: bool
    stable: bool
    """Equal elements keep their order."""
    ordered: bool
    """If not, the kernel may list its choices in any order."""


def _keys(x: Array, params: RankParams) -> Array:
    """Ascending order of these is the order asked for. Infinities move inward, to make room for NaN."""
    keys = -x if params["descending"] else x
    if (abs(keys) < _GREATEST).all():
        return keys
    inside = math.nextafter(_GREATEST, 0)
    keys = np.where(np.isinf(keys), np.copysign(_GREATEST, keys), keys.clip(-inside, inside))
    return np.where(np.isnan(x), -math.inf if params["nan_first"] else math.inf, keys)


def _values(keys: Array, params: RankParams) -> Array:
    x = np.where(abs(keys) == _GREATEST, keys * math.inf, np.where(np.isinf(keys), math.nan, keys))
    return -x if params["descending"] else x


def _first_indices(keys: Array, count: int) -> Array:
    """Those of the `count` least keys, in order. A whole row is sorted stably."""
    if count >= keys.shape[-1]:
        return np.argsort(keys, axis=-1, kind="stable")
    least = np.argpartition(keys, count, axis=-1)[..., :count]
    return np.take_along_axis(least, np.argsort(np.take_along_axis(keys, least, axis=-1), axis=-1), axis=-1)


def _least_so_far(x: Array) -> Array:
    return np.minimum.accumulate(x, axis=-1)


def _shifted(x: Array, first: float) -> Array:
    return np.concatenate([np.full_like(x[..., :1], first), x[..., :-1]], axis=-1)


@dataclass(frozen=True)
class Ranking:
    """All but `order` and `sure` are keys."""

    params: RankParams
    low: Array
    """For each element, and so is `high`."""
    high: Array
    bottom: Array
    """For each rank, and so are the rest."""
    top: Array
    order: Array
    """The reference's own choice."""
    sure: Array
    """Whether no other element can stand there."""

    @staticmethod
    def of(x: Ends, params: RankParams) -> "Ranking":
        low = high = keys = _keys(x.value, params)
        if not x.exact:
            low, high = (_keys(end, params) for end in (x.low, x.high)[:: -1 if params["descending"] else 1])
            # An element of which nothing is known may be a NaN.
            unknown = (low == -_GREATEST) & (high == _GREATEST)
            low, high = np.where(unknown, -math.inf, low), np.where(unknown, math.inf, high)
        if (count := params["count"]) is None:
            bottom, top = _least_so_far(low), _least_so_far(high)
            leads = keys == _least_so_far(keys)
            order = np.maximum.accumulate(np.where(leads, np.arange(keys.shape[-1]), 0), axis=-1)
            sure = _least_so_far(np.maximum(low, _shifted(bottom, math.inf))) > top
            sure[..., :1] = True
            return Ranking(params, low, high, bottom, top, order, sure)
        order = _first_indices(keys, count + 1)
        bottom = np.take_along_axis(low, order if x.exact else _first_indices(low, count + 1), axis=-1)
        top = (
            bottom[..., :count] if x.exact else np.take_along_axis(high, _first_indices(high, count), axis=-1)
        )
        apart = np.ones(top.shape, bool)
        apart[..., : bottom.shape[-1] - 1] = bottom[..., 1:] > top[..., : bottom.shape[-1] - 1]
        sure = apart & _shifted(apart, True)
        if params["stable"]:
            sure |= (low == high).all(axis=-1, keepdims=True)
        return Ranking(params, low, high, bottom[..., :count], top, order[..., :count], sure)

    @property
    def ends(self) -> tuple[Array, Array]:
        """The least and the greatest value that may stand at each rank."""
        bottom, top = _values(self.bottom, self.params), _values(self.top, self.params)
        either = (self.bottom != self.top) & (np.isinf(self.bottom) | np.isinf(self.top))
        bottom, top = (top, bottom) if self.params["descending"] else (bottom, top)
        return np.where(either, -math.inf, bottom), np.where(either, math.inf, top)

    def ranks_of(self, values: Array) -> Array:
        """For values in any order, the rank of each among them."""
        return np.argsort(np.argsort(_keys(values, self.params), axis=-1, kind="stable"), axis=-1)

    def judged(self, answer: Array) -> tuple[Array, Array]:
        """The kernel's indices where valid, and otherwise the reference's; and where that certifies them."""
        running, length = self.params["count"] is None, self.low.shape[-1]
        valid = (answer >= 0) & (answer <= (np.arange(length) if running else length - 1))
        chosen = np.where(valid & (answer == np.floor(answer)), answer, 0).astype(np.int64)
        low, high = (np.take_along_axis(end, chosen, axis=-1) for end in (self.low, self.high))
        if not self.params["ordered"]:
            low, high = np.sort(low, axis=-1), np.sort(high, axis=-1)
        valid &= (chosen == answer) & (running or ~_repeated(chosen))
        valid &= (low <= self.top) & (self.bottom <= high)
        # As for values, a rank whose interval spans over a factor of two vouches for nothing.
        narrow = (self.bottom == self.top) | (
            self.top - self.bottom <= np.minimum(abs(self.bottom), abs(self.top))
        )
        telling = self.sure | (narrow & ((self.bottom == self.top) | np.isfinite(self.top - self.bottom)))
        if self.params["ordered"]:
            valid &= ~self.sure | (answer == self.order)
        else:
            valid, telling = (
                np.broadcast_to(x.all(axis=-1, keepdims=True), x.shape) for x in (valid, telling)
            )
        return np.where(valid, chosen, self.order), telling | ~valid


def _repeated(indices: Array) -> Array:
    order = np.argsort(indices, axis=-1)
    same = np.diff(np.take_along_axis(indices, order, axis=-1), axis=-1) == 0
    edge = np.zeros((*same.shape[:-1], 1), bool)
    repeated = np.empty(indices.shape, bool)
    np.put_along_axis(
        repeated, order, np.concatenate([same, edge], -1) | np.concatenate([edge, same], -1), -1
    )
    return repeated
