"""The progress of a run: a bar at a terminal, and plain flushed lines in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # The watcher imports this module, and should start without NumPy.
    from pdeopt.driver.watch import Watch

LINE_INTERVAL = 1.0  # seconds between the first lines of a log; later ones come at a tenth of the time so far
LONGEST_INTERVAL = 60.0
SLOW_SET_UP = 2.0  # seconds. A set-up that is over by then has no need to show its steps.

type Show = Callable[[str, int], None]  # takes the status, and how much of the budget is spent


class Feedback(NamedTuple):
    """Where a run tells what it does."""

    say: Callable[[str], None]  # prints a line
    show: Show
    watch: "Watch"


@contextmanager
def bar(budget: int | None) -> Iterator[Show]:
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, transient=True) as progress:
        task = progress.add_task("set-up", total=budget)
        yield lambda status, spent: progress.update(task, completed=spent, description=status)


class Lines:
    """`start` is that of the command, on the clock of time.monotonic."""

    def __init__(self, say: Callable[[str], None], start: float) -> None:
        self._say = say
        self._start = self._due = start

    def __call__(self, status: str, spent: int) -> None:
        if (now := time.monotonic()) >= self._due:
            self._say(line(now - self._start, status))
            self._due = now + interval(now - self._start)


def line(elapsed: float, status: str) -> str:
    return f"{elapsed:7.1f} s  {status}"


def interval(elapsed: float) -> float:
    return min(max(LINE_INTERVAL, elapsed / 10), LONGEST_INTERVAL)


@contextmanager
def showing_set_up(feedback: Feedback) -> Iterator[None]:
    """Note each step that the problems log to `pdeopt.progress`, and show it once the set-up has proved slow."""
    logger, slow = logging.getLogger("pdeopt.progress"), time.monotonic() + SLOW_SET_UP

    def divert(record: logging.LogRecord) -> bool:
        feedback.watch.doing(status := f"set-up: {record.getMessage()}")
        if time.monotonic() > slow:
            feedback.show(status, 0)
        return False

    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addFilter(divert)
    try:
        yield
    finally:
        logger.removeFilter(divert)
        logger.setLevel(level)
