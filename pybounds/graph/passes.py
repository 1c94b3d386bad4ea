"""What is worked out from the whole graph before any rule runs, so that each rule can stay local."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pybounds.arithmetic.declared import Arithmetic
from pybounds.graph.description import Description, walk
from pybounds.graph.registry import REWRITES

EXACT = Arithmetic(profile="ieee", acc="float64")
"""Declared for a step that rounds no more than the checker does, whatever the kernel declares."""


def exact(step: Description) -> Description:
    return replace(step, arithmetic=EXACT)


@dataclass(frozen=True)
class Context:
    """What happens to a step's result on its way to the output."""

    computed_on: bool = False
    """A later step does arithmetic on it."""
    multiplied: bool = False
    """A later step is a sum of products."""
    meets_kink: bool = False
    """A later step, such as a logarithm or a comparison, may tell a tiny value from zero."""

    def __or__(self, other: "Context") -> "Context":
        return Context(*map(operator.or_, vars(self).values(), vars(other).values()))


def contexts(nodes: list[Description]) -> dict[int, Context]:
    """The context of each node, by its `id`. `nodes` come from `walk`."""
    found = dict.fromkeys(map(id, nodes), Context())
    for node in reversed(nodes):
        if node.inputs:
            traits = node.primitive
            passed = found[id(node)] | Context(
                bool(traits.theorem), traits.product, bool(traits.kink or traits.jumps)
            )
            for operand in node.inputs:
                found[id(operand)] |= passed
    return found


def picked(x: Description) -> range:
    """The operands from which `x` takes each of its elements unchanged; none if it computes them."""
    return range(len(x.inputs))[x.traits.picks or slice(0)]


def stored_dtype(x: Description) -> str | None:
    """The type in which a kernel may hold `x`: its own or that of its last cast, however it was moved."""
    seen: set[int] = set()
    found, pending = set(), [x]
    while pending:
        part = pending.pop()
        sources = part.inputs if part.traits.changes_sign else [part.inputs[index] for index in picked(part)]
        if sources and part.dtype is None:
            pending += [source for source in sources if id(source) not in seen]
            seen.update(map(id, sources))
        elif part.constant is None:
            found.add(part.params["format"] if part.traits.casts else part.dtype)
    return found.pop() if len(found) == 1 else None


def rewritten(root: Description, arithmetic: Arithmetic) -> Description:
    """`root`, with what the declaration allows beyond each single step, such as regrouping."""
    for rewrite in REWRITES:
        root = rewrite(root, arithmetic)
    return root


def sharpened(root: Description) -> Description:
    """`root`, with each step that has a sharper form in that form; `root` itself if none has."""
    copies: dict[int, Description] = {}
    for node in walk(root):
        inputs = tuple(copies[id(x)] for x in node.inputs)
        found = node if all(map(operator.is_, inputs, node.inputs)) else replace(node, inputs=inputs)
        if inputs and (sharper := node.primitive.sharper):
            (found,) = declared_from(inputs, [sharper(found)], node.arithmetic)
        copies[id(node)] = found
    return copies[id(root)]


def declared_from(
    starts: Sequence[Description], results: Sequence[Description], arithmetic: Arithmetic | None
) -> list[Description]:
    """`results`, with `arithmetic` declared for each step that comes after `starts`."""
    if arithmetic is None:
        return list(results)
    copies = {id(node): node for node in walk(*starts)}
    for node in walk(*results):
        if id(node) not in copies:
            inputs = tuple(copies[id(x)] for x in node.inputs)
            declared = arithmetic.overridden(node.arithmetic)
            copies[id(node)] = replace(node, inputs=inputs, arithmetic=declared) if inputs else node
    return [copies[id(result)] for result in results]


def before_store(root: Description, dtype: str) -> Description:
    """`root`, with each step whose result goes straight into an output of `dtype` told so."""
    # A narrower store may saturate or give a NaN, so it does not commute with a choice between values.
    through_choices = dtype in ("float32", "float16", "bfloat16")
    copies: dict[int, Description] = {}
    for node in walk(root):
        inputs = list(node.inputs)
        for index in picked(node) if node.traits.view or through_choices else ():
            inputs[index] = copies[id(inputs[index])]
        if node.traits.ends_in_store:
            copies[id(node)] = replace(node, params={**node.params, "stored": dtype})
        else:
            unchanged = all(map(operator.is_, inputs, node.inputs))
            copies[id(node)] = node if unchanged else replace(node, inputs=tuple(inputs))
    return copies[id(root)]


def declared_for(node: Description, arithmetic: Arithmetic) -> Arithmetic:
    """What holds for one step: the kernel's declaration, then its `steps=`, then the step's own."""
    if node.arithmetic == EXACT:
        return EXACT
    for name in node.primitive.step_names if node.inputs else ():
        arithmetic = arithmetic.at(name)
    return arithmetic.overridden(node.arithmetic)


def unreached_steps(roots: list[Description], arithmetic: Arithmetic) -> list[str]:
    """A warning for each key of `steps=` that reaches no step."""
    if not arithmetic.steps:
        return []
    present = {
        name
        for node in walk(*roots)
        if node.inputs and node.primitive.theorem
        for name in node.primitive.step_names
    }
    return [
        f"steps names {name!r}, but the spec has no such step, so that declaration has no effect. "
        f"Its steps are {', '.join(sorted(present)) or 'none'}."
        for name, _ in arithmetic.steps
        if name not in present
    ]
