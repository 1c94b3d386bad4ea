"""The ways in which one declaration promises less, or is tested less, than another."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pybounds.probes.setup import SPECIALS
from pybounds.probes.sizes import Between
from pybounds.registry.declaration import shown
from pybounds.registry.guarantees import LIMITS
from pybounds.registry.looser import Data, looser_arithmetic, narrower

Weaker = Callable[[Any, Any], Any]
"""Given a field's old and new value, which differ."""


def loosened(old: Data, new: Data) -> list[str]:
    """A field with no rule of its own counts as loosened by any change."""
    found = looser_arithmetic(old, new)
    found += _fields("", old, new, _OPTIONS)
    found += _fewer_sizes(old, new)
    found += _fields("", _outputs(old), _outputs(new), {"out_dtype": _narrower_types})
    before, after = old["guarantee"], new["guarantee"]
    if _STATES.index(after["state"]) < _STATES.index(before["state"]):
        found.append(f"guarantee: {before['state']} -> {after['state']}")
    elif before["state"] == "claimed":
        found += _fields("", before, after, _CLAIM)
    if len(old["inputs"]) != len(new["inputs"]):
        found.append(f"inputs: {', '.join(old['inputs'])} -> {', '.join(new['inputs'])}")
    for (name, before), after in zip(old["inputs"].items(), new["inputs"].values(), strict=False):
        found += _fields(f"{name}'s ", before, after, _INPUT | {"shape": _smaller_shape(old, new)})
    if _spec_changed(old, new):
        found.append("spec: it computes something else")
    return found


def _fields(owner: str, old: Data, new: Data, rules: Mapping[str, Weaker]) -> Iterator[str]:
    """A field that one side's release did not have is at its default there."""
    for name in dict.fromkeys([*old, *new]):
        before, after = (side.get(name, _DEFAULTS.get(name)) for side in (old, new))
        known = name in rules or (name in old and name in new)
        if known and before != after and rules.get(name, _always)(before, after):
            yield f"{owner}{name}: {shown(before)} -> {shown(after)}"


def _always(before: Any, after: Any) -> bool:
    return True


def _never(before: Any, after: Any) -> bool:
    return False


def _less(before: Any, after: Any) -> bool:
    return bool(after < before)


def _dropped(before: Any, after: Any) -> bool:
    return bool(before) and not after


def _some_dropped(before: Any, after: Any) -> bool:
    """Of a list, or of the lists in a dict."""
    if isinstance(before, Mapping):
        return any(_some_dropped(items, (after or {}).get(name)) for name, items in before.items())
    return any(item not in (after or ()) for item in before or ())


def _some_added(before: Any, after: Any) -> bool:
    return _some_dropped(after, before)


def _raised(before: Any, after: Any) -> bool:
    """Of a limit, which may be unset or `derived`."""
    comparable = all(isinstance(limit, int | float) for limit in (before, after))
    return bool(after > before if comparable else before is not None)


def _narrower_range(before: Any, after: Any) -> bool:
    was, now = (list(map(float, ends or (-math.inf, math.inf))) for ends in (before, after))
    return now[0] > was[0] or now[1] < was[1]


def _narrower_types(before: Any, after: Any) -> bool:
    if isinstance(before, str) and isinstance(after, str):
        return narrower(before, after)
    was, now = (
        list(side.values()) if isinstance(side, Mapping) else side if isinstance(side, list) else None
        for side in (before, after)
    )
    was, now = was or [before] * len(now or ()), now or [after] * len(was or ())
    return len(was) != len(now) or not was or any(map(_narrower_types, was, now))


def _outputs(declared: Data) -> dict[str, Any]:
    def filled(given: Any) -> Any:
        if isinstance(given, Mapping | list):
            return list(map(filled, given.values() if isinstance(given, Mapping) else given))
        return given or declared["dtype"]

    return {"out_dtype": filled(declared["out_dtype"])}


def _shorter(before: float | None, after: float | None) -> bool:
    """The default follows the length of the run, so it is taken as under a second and over none."""
    return (after or 0) < (1 if before is None else before)


def _covers(wide: Data | None, narrow: Data) -> bool:
    """Whether one `Between` allows every size that another does."""
    sizes = Between(**narrow).sizes
    return wide is not None and all(size in Between(**wide).sizes for size in [*sizes[:2], sizes[-1]])


def _fewer_sizes(old: Data, new: Data) -> Iterator[str]:
    """Sizes that are no longer probed in full, or at all, unless a range has taken their place."""
    ranges = {name: Between(**each).sizes for name, each in new.get("ranges", {}).items()}

    def kept(sizes: Data, among: list[Data]) -> bool:
        return any(
            all(other.get(name) == size or size in ranges.get(name, ()) for name, size in sizes.items())
            for other in among
        )

    for name, among in [("sizes", new["sizes"]), ("listed", new["sizes"] + new.get("listed", []))]:
        if not all(kept(sizes, among) for sizes in old.get(name, ())):
            yield f"{name}: {shown(old[name])} -> {shown(new.get(name))}"


def _smaller_shape(old: Data, new: Data) -> Weaker:
    def smaller(before: Any, after: Any) -> bool:
        was, now = (
            [[sizes.get(size, size) for size in shape] for sizes in declared["sizes"]]
            for shape, declared in ((before, old), (after, new))
        )
        unnamed = any(
            isinstance(a, str) and not isinstance(b, str) for a, b in zip(before, after, strict=False)
        )
        return (
            len(before) != len(after)
            or (unnamed and len(was) > len(now))
            or not all(any(all(map(int.__le__, one, other)) for other in now) for one in was)
        )

    return smaller


def _spec_changed(old: Data, new: Data) -> bool:
    """A spec that was edited to agree with a broken kernel checks nothing."""
    if "steps" not in old or "steps" not in new:
        return False
    shapes = [[(name, x["shape"], x["dtype"]) for name, x in side["inputs"].items()] for side in (old, new)]
    alike = shapes[0] == shapes[1] and old["sizes"][0] == new["sizes"][0]
    return bool(old["spec"] != new["spec"] if alike else old["steps"] != new["steps"])


_STATES = ("unaudited", "no_static_bound", "claimed")
_RISKS = (
    "bitwise_equivalent",
    "floating_point_reorder",
    "approximate_with_tolerance",
    "semantics_changed",
    None,
)
_DEFAULTS: dict[str, Any] = {
    **{name: [] for name in ("budgets", "listed", "skip", "only", "invariant")},
    **{name: {} for name in ("examples", "ranges")},
    **dict.fromkeys(["keep_going", "poison_unused"], False),
    "specials": "require",
}

_COMPARED_APART = ("spec", "steps", "inputs", "arithmetic", "guarantee", "out_dtype", "sizes", "listed")
_OPTIONS: dict[str, Weaker] = {
    **dict.fromkeys([*_COMPARED_APART, "theorems", "seed", "default", "approval", "fallback"], _never),
    **dict.fromkeys(["tiles", "vectors", "invariant"], _some_dropped),
    **dict.fromkeys(["min_certified", "repeats"], _less),
    **dict.fromkeys(["keep_going", "shrink"], _never),
    "ranges": lambda before, after: not all(_covers(after.get(name), each) for name, each in before.items()),
    "repeat_seconds": _shorter,
    "skip": _some_added,
    "only": lambda before, after: after and (not before or _some_dropped(before, after)),
    "specials": lambda before, after: SPECIALS.index(after) > SPECIALS.index(before),
    "max_resolution": _raised,
    "poison_unused": _dropped,
    # An example is a probe more, but it lets the kernel decline other layouts.
    "examples": lambda before, after: before.keys() != after.keys(),
    "dtype": narrower,
    "framework": _never,
    "device": lambda before, after: (
        (before or "cpu").partition(":")[0] not in ("cpu", (after or "cpu").partition(":")[0])
    ),
    "guards": _some_added,
    "replaces": lambda before, after: before is not None,
    "risk": lambda before, after: _RISKS.index(after) > _RISKS.index(before),
    "budgets": lambda before, after: any(float(b) > float(a) for a, b in zip(before, after, strict=False)),
}
_CLAIM: dict[str, Weaker] = {
    **dict.fromkeys(LIMITS, _raised),
    "bit_stable_on_same_hardware": _dropped,
    "accumulates_in": lambda before, after: before and (not after or narrower(before, after)),
    **dict.fromkeys(["notes", "invariant"], _never),
}
_INPUT: dict[str, Weaker] = {
    "dtype": narrower,
    "range": _narrower_range,
    "layout": lambda before, after: after != "any",
    "value": lambda before, after: after is not None,
    **dict.fromkeys(["lengths", "offsets", "pages"], _always),
    "role": lambda before, after: (before, after) != ("scratch", "in"),
}
