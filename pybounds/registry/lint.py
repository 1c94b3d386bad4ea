"""What can be found wrong with registrations without running a kernel."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pybounds.errors import Refusal, UsageError
from pybounds.proofs.store import load
from pybounds.registry.citations import check_citations, dry_run
from pybounds.registry.claims import limits_of, op_names, too_narrow
from pybounds.registry.entries import Registration, admitted
from pybounds.registry.fast_paths import broken_rules
from pybounds.registry.guarantees import Claim, Unaudited


@dataclass(frozen=True)
class Problem:
    kernel: str
    rule: str
    message: str


def lint(entries: Sequence[Registration], *, require_bit_stable_cpu: bool = False) -> list[Problem]:
    try:
        load()
    except Refusal as stale:
        return [Problem("proofs", "stale", str(stale))]
    names = Counter(entry.name for entry in entries)
    problems = [
        Problem(name, "duplicate", f"{count} kernels have this name")
        for name, count in names.items()
        if count > 1
    ]
    sound = []
    for entry in entries:
        try:
            problems += [Problem(entry.name, rule, message) for rule, message in _problems(entry)]
            sound.append(entry)
        except (UsageError, Refusal) as error:
            problems.append(Problem(entry.name, "spec", str(error)))
    return problems + list(_unstable_ops(sound) if require_bit_stable_cpu else ())


def _problems(entry: Registration) -> Iterator[tuple[str, str]]:
    if isinstance(entry.guarantee, Unaudited):
        yield "unaudited", "give it a guarantee: a Claim, or NoStaticBound with a reason"
    for rule, checker in [
        ("theorem", check_citations),
        ("no_bound", lambda entry: dry_run(admitted(entry))),
        ("claim", limits_of),
    ]:
        try:
            checker(entry)
        except Refusal as refusal:
            yield rule, str(refusal)
    if contradiction := too_narrow(entry):
        yield "claim", contradiction
    yield from (("fast_path", message) for message in broken_rules(entry))


def _unstable_ops(entries: Sequence[Registration]) -> Iterator[Problem]:
    covered: dict[str, bool] = {}
    for entry in entries:
        stable = isinstance(entry.guarantee, Claim) and entry.guarantee.bit_stable_on_same_hardware
        op = ", ".join(op_names(entry))
        covered[op] = covered.get(op, False) or (stable and (entry.setup.device or "cpu") == "cpu")
    return (
        Problem(op, "bit_stable_cpu", "no CPU kernel of this op claims bit stability")
        for op in covered
        if not covered[op]
    )
