"""Which dimensions of a call go together, and other sizes at which the reference still runs."""

import itertools
import logging
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import torch

from pybounds.errors import Refusal
from pybounds.opchecking.reference import Flat

Shapes = tuple[tuple[int, ...], ...]
"""The shape of each tensor of a call."""

_USUAL_BLOCK = 128
_MOST_TIED = 3


def other_shapes(
    flat: Flat, samples: Sequence[Any], free: Sequence[bool], runs: Callable[[Shapes], bool]
) -> list[Shapes]:
    """Each independent size alone at its least, at its neighbours, and past twice itself; then all moved.

    The tensors that are not `free` keep their shapes, and so does every dimension that is tied to them.
    """
    sizes, example = _symbolic(flat, samples, free)

    def shapes(changed: dict[Any, int]) -> Shapes:
        values = example | changed
        return tuple(tuple(n if isinstance(n, int) else int(n.subs(values)) for n in each) for each in sizes)

    # A given index may lie past the end of a smaller tensor.
    shrinks = all(x.is_floating_point() or each for x, each in zip(samples, free, strict=True))
    tried = []
    together: dict[Any, int] = {}
    for number, (group, size) in enumerate(_groups(example, together.keys())):
        steps = (step for step in _divisors(size) if runs(shapes(dict.fromkeys(group, size + step))))
        if step := next(steps, None):
            beyond = step * (max(2 * size, _USUAL_BLOCK) // step + 1)
            chosen = [size + step, *[size - step, step] * shrinks, beyond]
            tried += [dict.fromkeys(group, n) for n in chosen if n]
            together |= dict.fromkeys(group, size + step * (1 + 2 * (number % 4)))
    found = dict.fromkeys(map(shapes, [*tried, together]))
    return [each for each in found if each != shapes({}) and runs(each)]


def _groups(example: dict[Any, int], varied: Container[Any]) -> Iterator[tuple[tuple[Any, ...], int]]:
    """Each symbol alone; then, since tracing misses some ties, equal ones that are not yet `varied`."""
    for count in range(1, _MOST_TIED + 1):
        for group in itertools.combinations(example, count):
            if len({example[x] for x in group}) == 1 and not any(x in varied for x in group):
                yield group, example[group[0]]


def _divisors(size: int) -> Iterator[int]:
    return (step for step in range(1, size + 1) if size % step == 0)


def _symbolic(flat: Flat, samples: Sequence[Any], free: Sequence[bool]) -> tuple[Any, dict[Any, int]]:
    """Each size as a number or a SymPy expression, and the example's value of each symbol."""
    auto = torch.export.Dim.AUTO
    varying = tuple([auto] * x.ndim if each else None for x, each in zip(samples, free, strict=True))
    examples = tuple(x.contiguous() for x in samples)
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.export(flat, examples, dynamic_shapes=(varying,), strict=False)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise Refusal(
            f"PyTorch could not trace the reference with symbolic sizes ({type(error).__name__}: {cause}). "
            'Name the dimensions yourself: pass Input(("M", "N")) for each tensor, with sizes= or tiles=.'
        ) from error
    finally:
        logging.disable(before)
    nodes = program.graph.find_nodes(op="placeholder")[-len(samples) :]
    sizes = [[n if isinstance(n, int) else n.node.expr for n in node.meta["val"].shape] for node in nodes]
    example = {
        n: size
        for each, x in zip(sizes, samples, strict=True)
        for n, size in zip(each, x.shape, strict=True)
        if getattr(n, "is_Symbol", False)
    }
    return sizes, example


def by_names(
    table: Sequence[Shapes], known: Sequence[dict[str, int]]
) -> tuple[list[tuple[int | str, ...]], list[dict[str, int]]]:
    """Several calls' shapes as one list of shapes with names, and each call's sizes for the names.

    A dimension that always has the size of a name in `known` takes that name.
    """
    names = {tuple(sizes[name] for sizes in known): name for name in known[0]}

    def name(column: tuple[int, ...]) -> int | str:
        return column[0] if len(set(column)) == 1 else names.setdefault(column, f"d{len(names)}")

    shapes = [tuple(map(name, zip(*each, strict=True))) for each in zip(*table, strict=True)]
    return shapes, [{name: column[row] for column, name in names.items()} for row in range(len(table))]
