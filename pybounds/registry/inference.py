"""`infer` for a registered kernel."""

import math
from dataclasses import replace
from functools import partial

from pybounds.errors import Refusal, UsageError
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.probes.infer import Inference, infer_for
from pybounds.probes.probe import on_machine
from pybounds.registry.both_sides import wanted_modes
from pybounds.registry.checking import guards_admit
from pybounds.registry.entries import admitted
from pybounds.registry.loading import Address, Library, load
from pybounds.registry.modes import modes
from pybounds.running.frameworks import Absent


def infer_registered(library: Library, address: Address, seed: int | None) -> Inference:
    """The kernel sees only what its guards let through. Trouble becomes the verdict of its report."""
    try:
        if (entry := load(library).entries.get(address)) is None:
            raise UsageError("it was not registered when its file was imported again")
        setup = admitted(entry)
        setup = setup if seed is None else replace(setup, seed=seed)
        with modes(**wanted_modes(entry)):
            return infer_for(
                entry.probed, setup, entry.name, partial(guards_admit, entry, *on_machine(setup))
            )
    except Absent as absent:
        return Inference(None, Report(verdict=Verdict.NOT_RUN, name=address.name, message=str(absent)))
    except (Refusal, UsageError) as error:
        verdict = Verdict.REFUSED if isinstance(error, Refusal) else Verdict.ERROR
        return Inference(
            None, Report(verdict=verdict, name=address.name, message=str(error), worst_ratio=math.inf)
        )
