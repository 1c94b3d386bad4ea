"""Shows progress on a terminal, and nothing in a pipe."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pybounds.errors import printable
from pybounds.judge import comparison
from pybounds.registry.jobs import Job


def with_progress(jobs: Sequence[Job]) -> Iterator[Job]:
    """Yields the jobs, for the caller to run in turn."""
    with progress_bar([job.name for job in jobs]) as finished:
        for index, job in enumerate(jobs):
            yield job
            finished(index)


@contextmanager
def progress_bar(names: Sequence[str]) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each finished job's index. In this process, elements count too."""
    if not sys.stderr.isatty():
        yield lambda index: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    pending = dict(enumerate(names))
    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=len(names))

        def show(share: float = 0.0) -> None:
            done, name = len(names) - len(pending), next(iter(pending.values()), "")
            text = f"{min(done + 1, len(names))}/{len(names)} {printable(name)}"
            progress.update(task, completed=done + share, description=text)

        def finished(index: int) -> None:
            del pending[index]
            show()

        show()
        token = comparison.ON_PROGRESS.set(show)
        try:
            yield finished
        finally:
            comparison.ON_PROGRESS.reset(token)
