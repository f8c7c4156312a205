"""Where evaluations run: here in this process, or on an Executor. dispatch.py adds groups of MPI ranks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

from pdeopt.driver.evaluate import Evaluator, Outcome
from pdeopt.engine.records import Proposal


class Workers(ABC):
    """Keeps track of which worker has which point. A subclass says how one is started and waited for."""

    def __init__(self, workers: Iterable[int]) -> None:
        self._free = list(workers)  # the last gets the next point
        self._running: dict[int, int] = {}  # the number of each worker's point
        self.count = len(self._free)

    @property
    def idle(self) -> int:
        """How many points can be submitted now."""
        return len(self._free)

    @property
    def busy(self) -> int:
        """How many points are submitted and not yet collected."""
        return len(self._running)

    def submit(self, number: int, proposal: Proposal) -> None:
        worker = self._free.pop()
        self._running[worker] = number
        self._start(worker, proposal)

    def collect(self) -> list[tuple[int, Outcome]]:
        """Wait until a submitted point is finished or given up, and return the finished ones, with their numbers."""
        finished = []
        for worker, outcome in self._wait():
            finished.append((self._running.pop(worker), outcome._replace(worker=worker)))
            self._release(worker)
        return finished

    def _release(self, worker: int) -> None:
        self._free.append(worker)

    @abstractmethod
    def _start(self, worker: int, proposal: Proposal) -> None: ...

    @abstractmethod
    def _wait(self) -> list[tuple[int, Outcome]]:
        """Return the workers that have finished, with their outcomes: at least one, unless another was given up.

        An exception waits for the next call, so that what finished beside it is journalled first.
        """


class InProcess(Workers):
    def __init__(self, evaluator: Evaluator) -> None:
        super().__init__([0])
        self._evaluator = evaluator

    def _start(self, worker: int, proposal: Proposal) -> None:
        self._outcome = self._evaluator(proposal)

    def _wait(self) -> list[tuple[int, Outcome]]:
        return [(0, self._outcome)]


class OnExecutor(Workers):
    """At most `count` points at a time on an Executor, which stays its owner's to shut down."""

    def __init__(self, evaluator: Evaluator, executor: Executor, count: int) -> None:
        super().__init__(reversed(range(count)))
        self._evaluator = evaluator
        self._executor = executor
        self._futures: dict[int, Future[Outcome]] = {}  # by worker, oldest first

    def _start(self, worker: int, proposal: Proposal) -> None:
        self._futures[worker] = self._executor.submit(self._evaluator, proposal)

    def _wait(self) -> list[tuple[int, Outcome]]:
        wait(self._futures.values(), return_when=FIRST_COMPLETED)
        done = [worker for worker, future in self._futures.items() if future.done()]
        sound = [worker for worker in done if self._futures[worker].exception() is None]
        return [(worker, self._futures.pop(worker).result()) for worker in sound or done]
