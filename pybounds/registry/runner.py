"""Runs jobs in workers, and turns a worker that stopped into a verdict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from pybounds.errors import UsageError
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.registry.crashes import Calling
from pybounds.registry.jobs import Job
from pybounds.registry.loading import Contents, Importing, Library, contents
from pybounds.running.workers import Stopped, Workers

Outcome = Report | str
"""A verdict, or why the job's input could not be read."""


def discover(library: Library, workers: Workers) -> tuple[Library, Contents]:
    """Has each worker import the files. One that ends the process is an error, and is left out."""
    ended: list[Report] = []
    while library.files:
        results = [result for _, result in workers.run([partial(contents, library)] * max(1, workers.jobs))]
        stopped = next((result for result in results if isinstance(result, Stopped)), None)
        if stopped is None:
            first, *others = (result for result in results if isinstance(result, Contents))
            if any(set(other.kernels) != set(first.kernels) for other in others):
                first.problems.append("The files registered different kernels in different workers.")
            return library, replace(first, unloaded=ended + first.unloaded)
        if not isinstance(stopped.note, Importing):
            raise UsageError(f"A worker {stopped.how} as it started. Try without workers, with --jobs 0.")
        ended.append(_error(str(stopped.note.path), f"its import {stopped.how}"))
        library = replace(library, files=tuple(path for path in library.files if path != stopped.note.path))
    return library, Contents(unloaded=ended)


def run_jobs(jobs: Sequence[Job], workers: Workers) -> Iterator[tuple[int, Outcome]]:
    """Each job's index and outcome, as it finishes."""
    for index, outcome in workers.run((partial(_attempt, job) for job in jobs), spoils=_spoils):
        yield index, _after_stop(jobs[index], outcome, workers) if isinstance(outcome, Stopped) else outcome


def _attempt(job: Job) -> Outcome:
    try:
        return job.run()
    except UsageError as error:
        return str(error) if job.name.split(" on ")[-1] in str(error) else f"{job.name}: {error}"
    except RecursionError:
        return f"{job.name} is nested too deeply."
    except MemoryError as error:
        return f"{job.name} does not fit in memory. {error}".strip()


def _spoils(outcome: Outcome) -> bool:
    """After a kernel's exception, such as CUDA's illegal address, the process may be of no further use."""
    return isinstance(outcome, Report) and outcome.verdict == Verdict.ERROR


def _after_stop(job: Job, stopped: Stopped, workers: Workers) -> Report:
    calling = stopped.note
    if isinstance(calling, Calling):
        report = _error(job.name, f"the kernel {stopped.how} on the probe {calling.label}")
        report.details |= {"probe": calling.probe, "sizes": calling.sizes, "seed": calling.seed}
    else:
        report = _error(
            job.name, f"{'the kernel' if isinstance(calling, str) else 'its check'} {stopped.how}"
        )
    if "did not finish" in stopped.how:
        report.hints.append("If it is only slow, raise the timeout.")
    if job.kernel is None:
        return report
    if isinstance(calling, Calling) and job.kernel.options.save is not False:
        saved = workers.call(partial(job.kernel.save_crash, calling, report.message))
        report.case_file = saved if isinstance(saved, str) else None
        report.hints += ["The probe could not be saved."] * (report.case_file is None)
    if job.kernel.options.write_receipts:
        recorded = workers.call(partial(job.kernel.record_crash, report))
        if isinstance(recorded, Report):
            return recorded
        report.details["receipt_error"] = f"The receipt for {job.name} cannot be written: it {recorded.how}."
    return report


def _error(name: str, message: str) -> Report:
    return Report(verdict=Verdict.ERROR, name=name, message=message, worst_ratio=math.inf)
