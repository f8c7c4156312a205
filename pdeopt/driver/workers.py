"""Where evaluations run: here in this process, or on an Executor. groups.py adds MPI ranks."""

from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import replace
from typing import Protocol

from pdeopt.driver.evaluate import Evaluator, Outcome
from pdeopt.engine.records import Proposal


class Workers(Protocol):
    count: int

    @property
    def idle(self) -> int:
        """How many points can be submitted now."""

    def submit(self, number: int, proposal: Proposal) -> None: ...

    def collect(self) -> list[tuple[int, Outcome]]:
        """Wait for at least one submitted point, and return those that are finished, with their numbers."""


class InProcess:
    count = 1

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._submitted: list[tuple[int, Proposal]] = []

    @property
    def idle(self) -> int:
        return 1 - len(self._submitted)

    def submit(self, number: int, proposal: Proposal) -> None:
        self._submitted.append((number, proposal))

    def collect(self) -> list[tuple[int, Outcome]]:
        number, proposal = self._submitted.pop()
        return [(number, self._evaluator(proposal))]


class OnExecutor:
    """At most `count` points at a time on an Executor, which stays its owner's to shut down."""

    def __init__(self, evaluator: Evaluator, executor: Executor, count: int) -> None:
        self._evaluator, self._executor, self.count = evaluator, executor, count
        self._running: dict[Future[Outcome], tuple[int, int]] = {}  # the point's number, and the worker's
        self._free = list(reversed(range(count)))

    @property
    def idle(self) -> int:
        return len(self._free)

    def submit(self, number: int, proposal: Proposal) -> None:
        self._running[self._executor.submit(self._evaluator, proposal)] = number, self._free.pop()

    def collect(self) -> list[tuple[int, Outcome]]:
        done = wait(self._running, return_when=FIRST_COMPLETED).done
        # An exception waits for the next call, so that what finished beside it is journalled first.
        sound = [future for future in done if future.exception() is None]
        finished = []
        for future in sorted(sound or done, key=self._running.__getitem__):
            number, worker = self._running.pop(future)
            self._free.append(worker)
            finished.append((number, replace(future.result(), worker=worker)))
        return finished
