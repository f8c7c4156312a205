"""Progress of a run: a bar at a terminal, and plain flushed lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pdeopt.cli.guard import say
from pdeopt.driver.search import Search

LINE_INTERVAL = 1.0  # seconds between the first lines of a log; later ones come at a tenth of the time so far
LONGEST_INTERVAL = 60.0


@contextmanager
def progress(search: Search, budget: int | None, alone: bool) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each evaluation. Only one rank `alone` can trust `isatty`."""
    if not (alone and sys.stdout.isatty()):
        yield _Lines(search, budget).update
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    with Progress(BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn(), transient=True) as bar:
        task = bar.add_task(_status(search, budget), total=budget, completed=search.evaluations)
        yield lambda: bar.update(task, completed=search.evaluations, description=_status(search, budget))


class _Lines:
    def __init__(self, search: Search, budget: int | None) -> None:
        self._search, self._budget = search, budget
        self._start = self._due = time.monotonic()

    def update(self) -> None:
        if (now := time.monotonic()) >= self._due:
            say(f"{now - self._start:7.1f} s  {_status(self._search, self._budget)}")
            self._due = now + min(max(LINE_INTERVAL, (now - self._start) / 10), LONGEST_INTERVAL)


def _status(search: Search, budget: int | None) -> str:
    count = f"evaluation {search.evaluations}" + (f" of {budget}" if budget else "")
    return f"{count}, best objective {search.best.value:.6g}" if search.best else f"{count}, none has succeeded"
