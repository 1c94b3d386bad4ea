"""Python's declarations and arrays as Lean's values, for readings."""

from functools import cache

import numpy as np

from pybounds.rules.summation import Summation
from tests.meanings.terms import lean

_MOST_AXES = 5


def _boxed(x):
    if isinstance(x, np.ndarray):
        return x
    box = np.empty((), object)
    box[()] = x
    return box


def each(function, *arguments):
    """`function` at each element. Only arrays broadcast: a tuple is one of Lean's lists."""
    spread = np.broadcast(*map(_boxed, arguments), 0)
    result = np.empty(spread.shape, object)
    for index, (*one, _) in zip(np.ndindex(spread.shape), spread, strict=True):
        result[index] = function(*one)
    return result


def either(options):
    """A binder for which the meanings must hold at each of `options`."""
    return each(options.__getitem__, np.arange(len(options)).reshape(-1, *[1] * _MOST_AXES))


def places(count):
    return tuple(range(count))


def along(x, axis=-1):
    """Each row as a function of a place in it. The axis stays, with size 1."""
    x = np.moveaxis(np.asarray(x, object), axis, -1)
    rows = np.empty(x.shape[:-1], object)
    for index in np.ndindex(rows.shape):
        rows[index] = tuple(x[index]).__getitem__
    return np.expand_dims(rows, axis)


def places_where(mask):
    """For each row, the list of the places where `mask` holds."""
    return each(lambda holds: tuple(filter(holds, range(mask.shape[-1]))), along(mask))


def indices(count):
    """The place of each element of a row."""
    return np.array(range(count), object)


def format(given):
    return next(each for each in lean["PyBounds.Format.all"] if each["name"] == given.name)


@cache
def rounder(given):
    return given and {"format": format(given.format), "directed": given.directed, "flush": given.flush}


def summation(s: Summation):
    unit = s.unit
    return {
        "acc": rounder(s.acc),
        "unit": unit
        and {"blockSize": unit.block_size, "keptBits": unit.kept_bits, "resultBits": unit.result_bits},
        "partials": rounder(s.partials),
        "partialRoundings": s.passes,
        "depth": s.depth,
        "promotion": s.wide and {"interval": s.interval, "rounder": rounder(s.wide)},
    }
