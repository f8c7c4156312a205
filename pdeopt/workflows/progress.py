"""The progress of a run: a bar at a terminal, and plain flushed lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LINE_INTERVAL = 1.0  # seconds between the first lines of a log; later ones come at a tenth of the time so far
LONGEST_INTERVAL = 60.0

type Show = Callable[[str, int], None]  # takes the status, and how much of the budget is spent


@contextmanager
def bar(budget: int | None) -> Iterator[Show]:
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, transient=True) as progress:
        task = progress.add_task("", total=budget)
        yield lambda status, spent: progress.update(task, completed=spent, description=status)


class Lines:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._start = self._due = time.monotonic()

    def __call__(self, status: str, spent: int) -> None:
        if (now := time.monotonic()) >= self._due:
            self._say(f"{now - self._start:7.1f} s  {status}")
            self._due = now + min(max(LINE_INTERVAL, (now - self._start) / 10), LONGEST_INTERVAL)
