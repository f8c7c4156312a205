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
from functools import partial
from importlib import import_module

import numpy as np
from threadpoolctl import ThreadpoolController

from pdeopt.driver.evaluate import Outcome
from pdeopt.driver.journal import Record, Section, Step
from pdeopt.engine.optimizer import Optimizer
from pdeopt.engine.records import Evaluation, Proposal
from pdeopt.errors import InputError

MOST_WORKERS = 100_000  # a journal that asks for more points at once is damaged
LONGEST_REPLAY = 5000  # records. Each costs the optimiser's time again, while every worker waits.


class Search:
    """A point goes from `queue` to a worker, comes back through `record`, and reaches the optimiser at `absorb`."""

    def __init__(self, new_optimizer: Callable[[int], Optimizer], workers: int, journal: Section | None = None) -> None:
        self._new_optimizer = new_optimizer
        self._workers = workers
        self._journal = journal
        self._one_thread = _thread_limit()
        self._earlier = journal.records if journal else []

        # These count all the recorded evaluations, absorbed or not.
        self.evaluations = 0
        self.solves = 0
        self.longest = 0.0  # seconds, of any evaluation
        for record in self._earlier:
            self._count(record.outcome)

        with self._one_thread():
            if not self._replay(self._earlier):
                self._start(self._earlier, workers)
        if self._started_for != workers:
            self.queue.clear()

    @property
    def best(self) -> Evaluation | None:
        """The best of all the recorded evaluations, absorbed or not."""
        known = [self.optimizer.best, *self._arrived.values()]
        return min((e for e in known if e and not e.failure), key=self.optimizer.rank, default=None)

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
            self._journal.append(number, outcome, tuple(self._steps))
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
        for proposal in self.optimizer.propose(count):
            self.queue[self._next_number] = proposal
            self._next_number += 1

    def _count(self, outcome: Outcome) -> None:
        self.evaluations += 1
        self.solves += outcome.solves
        self.longest = max(self.longest, outcome.seconds)

    def _start(self, records: list[Record], workers: int) -> None:
        """Make a new optimiser, and let it absorb these records."""
        self.optimizer = self._new_optimizer(workers)
        self.queue: dict[int, Proposal] = {}  # proposed and not yet handed out, by number
        self._arrived: dict[int, Evaluation] = {}  # recorded and not yet absorbed
        self._steps: list[Step] = [("start", workers)]  # not yet recorded
        self._started_for = workers
        self._next_number = 1 + max((record.number for record in records), default=-1)
        evaluations = [record.outcome.evaluation for record in records]
        if self._journal:
            try:
                self.optimizer.space.points([evaluation.x for evaluation in evaluations], "a record")
            except InputError as error:
                raise InputError(f"{self._journal.path} does not fit this run: {error}") from None
        for evaluation in evaluations:
            self.optimizer.absorb(evaluation)

    def _replay(self, records: list[Record]) -> bool:
        """Repeat the calls since the last start. False if they do not lead to the recorded points."""
        recent = range(max(len(records) - LONGEST_REPLAY, 0), len(records))
        starts = [row for row in recent if records[row].steps and records[row].steps[0][0] == "start"]
        if not starts:
            return False
        before, since = records[: starts[-1]], records[starts[-1] :]
        _, workers = since[0].steps[0]
        if not 0 < workers <= MOST_WORKERS:
            return False
        self._start(before, workers)
        if not all(self._repeat(record) for record in since):
            return False
        self._steps.clear()
        return True

    def _repeat(self, record: Record) -> bool:
        """Make one record's calls. False unless its point is then in the queue."""
        for call, argument in record.steps:
            if call == "propose" and 0 < argument <= self._started_for:
                self._propose(argument)
            elif call == "absorb" and argument in self._arrived:
                self.optimizer.absorb(self._arrived.pop(argument))
            elif call != "start":
                return False
        proposal = self.queue.pop(record.number, None)
        self._arrived[record.number] = record.outcome.evaluation
        return proposal is not None and np.array_equal(proposal.x, record.outcome.evaluation.x)


def _thread_limit() -> Callable[[], AbstractContextManager]:
    """The optimiser's matrices are too small for threads to pay, and its points must not depend on their number."""
    if all(library["num_threads"] == 1 for library in ThreadpoolController().select(user_api="blas").info()):
        return nullcontext
    import_module("scipy.linalg")  # its wheel has a BLAS of its own, and a controller sees only what is loaded
    return partial(ThreadpoolController().select(user_api="blas").limit, limits=1)
