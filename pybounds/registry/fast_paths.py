"""The rules that a fast path's registration must keep. None of them runs a kernel."""

from collections.abc import Iterator

from pybounds.arrays.dtypes import is_float
from pybounds.errors import UsageError
from pybounds.graph.serialise import to_graph
from pybounds.registry.declaration import declaration
from pybounds.registry.entries import OPT_IN, Registration, Risk, admitted
from pybounds.registry.looser import looser_arithmetic


def broken_rules(entry: Registration) -> list[str]:
    try:
        return [*_links(entry), *_risks(entry)]
    except UsageError as error:
        return [str(error)]


def _links(entry: Registration) -> Iterator[str]:
    if entry.replaces is not None and entry.risk is None:
        yield f"it replaces another kernel, so it needs a risk: one of {', '.join(Risk)}"
    if entry.replaces is None and (entry.risk or entry.default):
        yield "a risk, or being the default, needs the kernel that it replaces"
    if entry.fallback is None and (entry.guards or entry.risk in OPT_IN):
        yield f"{'a guarded kernel' if entry.guards else entry.risk} needs a fallback"
    for link in ("replaces", "fallback"):
        chain = [entry]
        while (reference := getattr(chain[-1], link)) is not None:
            if (other := chain[-1].related(reference)) in chain:
                yield f"its {link}= leads in a circle"
                break
            chain.append(other)
        if len(chain) > 1 and chain[1].posed.adapter:
            yield f"{chain[1].name} is registered by example, and dispatch works on flat arrays"
        elif len(chain) > 1 and [x.role for x in entry.setup.inputs.values()] != [
            x.role for x in chain[1].setup.inputs.values()
        ]:
            yield f"it does not take the same arguments as {chain[1].name}"
    if (
        entry.fallback is not None
        and entry.risk not in OPT_IN
        and entry.related(entry.fallback).risk in OPT_IN
    ):
        yield "its fallback is opt-in, so nobody may be sent to it unasked"


def _risks(entry: Registration) -> Iterator[str]:
    if entry.replaces is None:
        return
    replaced = entry.related(entry.replaces)
    if entry.risk in OPT_IN and entry.default:
        yield f"{entry.risk} is opt-in, and never the default"
    if entry.risk == Risk.SEMANTICS_CHANGED and not (entry.approval or "").strip():
        yield "semantics_changed needs a recorded approval"
    if entry.risk == Risk.APPROXIMATE_WITH_TOLERANCE:
        if not entry.theorems:
            yield "approximate_with_tolerance needs a cited bound"
        for name, given in admitted(entry).inputs.items():
            if is_float(given.dtype) and given.role != "out" and given.range is None and given.value is None:
                yield f"approximate_with_tolerance needs a value range for {name}"
    if entry.risk in (Risk.BITWISE_EQUIVALENT, Risk.FLOATING_POINT_REORDER) and not _same_result(
        entry, replaced
    ):
        yield f"its spec is not that of {replaced.name}"
    if entry.risk == Risk.FLOATING_POINT_REORDER and entry.default:
        for name in replaced.setup.invariant:
            # Behind a guard on the size, a row's bits would depend on which of the two ran.
            guarded = any(getattr(guard, "dimension", None) == name for guard in entry.guards)
            if guarded or name not in entry.setup.invariant:
                yield f"{replaced.name} is invariant in {name}, so its default must be too, at every size"
        for change in looser_arithmetic(declaration(replaced), declaration(entry)):
            yield f"a default may declare nothing looser than {replaced.name} does ({change})"


def _same_result(entry: Registration, replaced: Registration) -> bool:
    setup = admitted(entry)
    if len(setup.inputs) != len(replaced.setup.inputs):
        return False
    _, leaves = setup.expected(setup.placeholders(setup.bindings[0]))
    ours, theirs = (to_graph(spec(*leaves.values()))[0] for spec in (setup.spec, replaced.setup.spec))
    return ours == theirs
