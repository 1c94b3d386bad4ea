"""The ops that exist: public functions, which build descriptions, and the primitives that they build."""

import difflib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pybounds.errors import Refusal, UsageError
from pybounds.graph.primitive import Primitive

Builder = TypeVar("Builder", bound=Callable[..., Any])


PRIMITIVES: dict[str, Primitive] = {}
FUNCTIONS: dict[str, Callable[..., Any]] = {}


REWRITES: list[Callable[[Any, Any], Any]] = []
"""Each takes an output's description and the declaration, and gives the description to judge it by."""


def register(*primitives: Primitive) -> None:
    PRIMITIVES.update((primitive.name, primitive) for primitive in primitives)


def function(builder: Builder) -> Builder:
    """Lets case files, the command line and a description's operators call `builder` by its name."""
    FUNCTIONS[builder.__name__.rstrip("_")] = builder
    return builder


def find_function(name: str) -> Callable[..., Any]:
    if name not in FUNCTIONS:
        close = difflib.get_close_matches(name, FUNCTIONS, n=2)
        advice = (
            f"Did you mean {' or '.join(close)}?" if close else f"There are {', '.join(sorted(FUNCTIONS))}."
        )
        raise UsageError(f"There is no op named {name!r}. {advice}")
    return FUNCTIONS[name]


def find_primitive(name: str) -> Primitive:
    if name not in PRIMITIVES:
        raise unknown_op(name)
    return PRIMITIVES[name]


def unknown_op(name: str) -> Refusal:
    """For an op that a file names."""
    return Refusal(
        f"The op {name!r} has no theorem in this version of pybounds. Upgrade it; or, if the op is your "
        "own, also give the Python file that defines it."
    )


def require_step_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in PRIMITIVES:
            computing = sorted(known for known, found in PRIMITIVES.items() if found.theorem)
            raise UsageError(f"steps names {name!r}, which is no step. There are {', '.join(computing)}.")
