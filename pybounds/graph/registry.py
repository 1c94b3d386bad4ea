"""The ops that exist: public functions, which build descriptions, and the primitives that they build."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from pybounds.errors import Refusal, UsageError
from pybounds.graph.enclosure import Enclosure
from pybounds.graph.tiles import Shape, Tile

Enclose = TypeVar("Enclose", bound=Callable[[Any, Tile], Enclosure])
Builder = TypeVar("Builder", bound=Callable[..., Any])


@dataclass(frozen=True)
class Primitive:
    name: str
    enclose: Callable[[Any, Tile], Enclosure]
    theorem: str | None
    error_model: str | None
    tile: Callable[[Any], Shape] | None
    view: bool


PRIMITIVES: dict[str, Primitive] = {}
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def primitive(
    name: str,
    *,
    theorem: str | None = None,
    error_model: str | None = None,
    tile: Callable[[Any], Shape] | None = None,
    view: bool = False,
) -> Callable[[Enclose], Enclose]:
    """Registers `enclose(step, tile)` for the nodes named `name`.

    `theorem` is the one that a registration cites; a primitive that only moves elements has none.
    `tile(node)` is the shape of the tiles that it will be asked for; by default it follows an input of
    the same shape. A `view` is cheap, so it is asked for any region and is never cached.
    """

    def register(enclose: Enclose) -> Enclose:
        PRIMITIVES[name] = Primitive(name, enclose, theorem, error_model, tile, view)
        return enclose

    return register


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
        raise Refusal(f"The op {name!r} has no theorem in this version of pybounds.")
    return PRIMITIVES[name]


def require_primitives(names: Iterable[str]) -> None:
    for name in names:
        if name not in PRIMITIVES:
            computing = sorted(known for known, found in PRIMITIVES.items() if found.theorem)
            raise UsageError(f"steps names {name!r}, which is no step. There are {', '.join(computing)}.")
