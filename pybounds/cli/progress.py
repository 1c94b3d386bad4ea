"""Shows progress on a terminal, and nothing in a pipe."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial

from pybounds.judge import comparison
from pybounds.registry.jobs import Job


def with_progress(jobs: Sequence[Job]) -> Iterator[Job]:
    """Yields the jobs. The bar counts them, and within each, the elements of the output being judged."""
    if not sys.stderr.isatty():
        yield from jobs
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=len(jobs))

        def advance(done: int, share: float) -> None:
            progress.update(task, completed=done + share)

        for done, job in enumerate(jobs):
            progress.update(task, completed=done, description=f"{done + 1}/{len(jobs)} {job.name}")
            token = comparison.ON_PROGRESS.set(partial(advance, done))
            try:
                yield job
            finally:
                comparison.ON_PROGRESS.reset(token)
