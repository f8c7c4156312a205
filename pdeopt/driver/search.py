"""An optimiser whose state can be rebuilt from its journal.

An optimiser is deterministic, given the calls made to it. So each record carries the calls since the record before:

    ("start", w)     a new optimiser for w workers, which absorbs every earlier record
    ("propose", n)   ask for n points, which are numbered as they come
    ("absorb", k)    hand over the evaluation of point number k

and to resume is to make these calls again, with the recorded evaluations in place of solves. If the points then differ
from those recorded (another machine, release or number of workers), a new "start" keeps every evaluation all the same.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from threadpoolctl import ThreadpoolController

from pdeopt.driver.evaluate import Outcome
from pdeopt.driver.journal import Journal, Record, Step
from pdeopt.engine.optimizer import Optimizer
from pdeopt.engine.records import Evaluation, Proposal
from pdeopt.errors import InputError

MOST_WORKERS = 100_000  # a journal that asks for more points at once is damaged
LONGEST_REPLAY = 5000  # records. Each costs the optimiser's time again, while every worker waits


class Search:
    """A point goes from `queue` to a worker, comes back through `record`, and reaches the optimiser at `absorb`."""

    def __init__(self, new_optimizer: Callable[[int], Optimizer], workers: int, journal: Journal | None = None) -> None:
        self._new_optimizer, self._journal = new_optimizer, journal
        self._blas = ThreadpoolController().select(user_api="blas")
        self._threaded = any(library["num_threads"] > 1 for library in self._blas.info())
        self.queue: dict[int, Proposal] = {}  # proposed and not yet handed out, by number
        self._arrived: dict[int, Evaluation] = {}  # recorded and not yet absorbed
        self._steps: list[Step] = []
        self._proposed = 0
        self._workers = self._started_for = workers
        self.evaluations = self.solves = 0
        self.longest = 0.0  # seconds, of any evaluation
        self.best: Evaluation | None = None

        self._earlier = journal.records if journal else []
        for record in self._earlier:
            self._count(record.outcome)
        with self._one_thread():
            if not self._replay(self._earlier):
                self._start(self._earlier, workers)
        if self._started_for != workers:
            self.queue.clear()

    def propose(self, count: int) -> None:
        """Add `count` points to the queue, or as many as are left."""
        with self._one_thread():
            if self._started_for != self._workers:  # only now, so that a finished run stays finished
                self._start(self._earlier, self._workers)
            self._propose(count)

    def take(self) -> tuple[int, Proposal]:
        number = next(iter(self.queue))
        return number, self.queue.pop(number)

    def record(self, number: int, outcome: Outcome) -> None:
        if self._journal:
            self._journal.append(Record(number, outcome, tuple(self._steps)))
        self._steps.clear()
        self._arrived[number] = outcome.evaluation
        self._count(outcome)

    def absorb(self) -> None:
        """Hand what has arrived to the optimiser, in the order in which it was proposed."""
        with self._one_thread():
            for number in sorted(self._arrived):
                self._steps.append(("absorb", number))
                self.optimizer.absorb(self._arrived.pop(number))

    def _propose(self, count: int) -> None:
        self._steps.append(("propose", count))
        proposals = self.optimizer.propose(count)
        self.queue.update(enumerate(proposals, start=self._proposed))
        self._proposed += len(proposals)

    def _one_thread(self) -> AbstractContextManager:
        """The optimiser's matrices are too small for threads to pay, and its points must not depend on their number."""
        return self._blas.limit(limits=1) if self._threaded else nullcontext()

    def _count(self, outcome: Outcome) -> None:
        evaluation = outcome.evaluation
        self.evaluations += 1
        self.solves += outcome.solves
        self.longest = max(self.longest, outcome.seconds)
        if evaluation.value < (self.best.value if self.best else np.inf):
            self.best = evaluation

    def _start(self, records: list[Record], workers: int) -> None:
        self.optimizer, self._started_for = self._new_optimizer(workers), workers
        self.queue, self._arrived, self._steps = {}, {}, [("start", workers)]
        self._proposed = 1 + max((record.number for record in records), default=-1)
        for record in records:
            try:
                self.optimizer.absorb(record.outcome.evaluation)
            except ValueError as error:
                assert self._journal is not None
                raise InputError(f"{self._journal.path}: record {record.number} does not fit: {error}") from None

    def _replay(self, records: list[Record]) -> bool:
        """Repeat the calls since the last start. False if they do not lead to the recorded points."""
        starts = [row for row, record in enumerate(records) if record.steps and record.steps[0][0] == "start"]
        if not starts or not 0 < (workers := records[starts[-1]].steps[0][1]) <= MOST_WORKERS:
            return False
        if len(records) - starts[-1] > LONGEST_REPLAY:
            return False
        self._start(records[: starts[-1]], workers)
        for record in records[starts[-1] :]:
            for call, argument in record.steps:
                if call == "propose" and 0 < argument <= workers:
                    self._propose(argument)
                elif call == "absorb" and argument in self._arrived:
                    self.optimizer.absorb(self._arrived.pop(argument))
                elif call != "start":
                    return False
            proposal, evaluation = self.queue.pop(record.number, None), record.outcome.evaluation
            if proposal is None or not np.array_equal(proposal.x, evaluation.x):
                return False
            self._arrived[record.number] = evaluation
        self._steps.clear()
        return True
