"""The labels of an einsum equation."""

import re
from collections.abc import Sequence
from functools import lru_cache


@lru_cache(256)
def contraction(equation: str, shapes: Sequence[Sequence[int]]) -> list[str] | None:
    """The labels of each operand and then of the result, if the equation only multiplies and contracts.

    None if it also broadcasts, takes a diagonal, or sums an operand by itself.
    """
    text = equation.replace(" ", "")
    if not re.fullmatch(r"[a-zA-Z]+(,[a-zA-Z]+)+->[a-zA-Z]*", text):
        return None
    terms = re.split(r",|->", text)
    if list(map(len, terms[:-1])) != list(map(len, shapes)) or any(len({*x}) < len(x) for x in terms):
        return None
    sizes = {
        pair for term, shape in zip(terms, shapes, strict=False) for pair in zip(term, shape, strict=True)
    }
    shared = all(text.count(label) > 1 for label in "".join(terms))
    return terms if shared and len(sizes) == len({label for label, _ in sizes}) else None
