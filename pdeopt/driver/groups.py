"""Evaluations on groups of MPI ranks.

Every rank runs `serve`: wait for a proposal from rank 0, evaluate it with the group, and reply if first in the group.
On rank 0 a second thread runs the loop, so that the first group solves like any other.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from pdeopt.driver.dispatch import TO_GROUP, TO_LOOP, TO_WORKER, OnGroups, OtherRankFailed, Post, Reply, Stop, Turns
from pdeopt.driver.evaluate import Agreement, Evaluator, Outcome
from pdeopt.driver.waiting import wait_until
from pdeopt.driver.watch import Watch
from pdeopt.driver.workers import InProcess, Workers
from pdeopt.engine.records import Evaluation, Proposal
from pdeopt.errors import InputError

FAILURE_PATIENCE = 10.0  # seconds, at least, that a rank whose solve failed waits for the rest of its group


class Groups:
    """The ranks of `world` in consecutive groups of `size`. All its methods are collective.

    Rank 0's `watch` says when to give up a group. After that, only `announce`, `drive` and `from_leader` still end.
    """

    def __init__(self, world: MPI.Intracomm, size: int, watch: Watch | None = None) -> None:
        if size < 1 or world.size % size:
            divisors = ", ".join(str(n) for n in range(1, world.size + 1) if world.size % n == 0)
            raise InputError(f"{world.size} rank(s) do not make groups of {size}; ranks per solve can be: {divisors}")
        self.size = size
        self.count = world.size // size
        self.index = world.rank // size
        self.comm = world.Split(self.index)  # the problem's
        self.peers = world.Split(world.rank % size)
        # The driver's own, so that its messages never meet a model's.
        self._all = world.Dup()
        self._group = self.comm.Dup()
        self._post, self._watch = Post(self._all), watch or Watch()

    def close(self) -> None:
        for comm in self.comm, self.peers, self._all, self._group:
            comm.Free()

    def gather(self, item: Any) -> list[Any]:
        """Return every rank's item, on every rank. Those that come early do not spin."""
        wait_until(self._all.Ibarrier().Test)
        return self._all.allgather(item)

    def share(self, item: Any) -> Any:
        """Return rank 0's item, on every rank."""
        wait_until(self._all.Ibarrier().Test)
        return self._all.bcast(item)

    def on_root[T](self, action: Callable[[], T]) -> T | None:
        """Do something on rank 0 alone. If it raises, so do the other ranks."""
        if self._all.rank != 0:
            if error := self.share(None):
                raise OtherRankFailed(error)
            return None
        try:
            result = action()
        except Exception as error:
            self.share(self._describe(error))
            raise
        self.share("")
        return result

    def lead[T](self, action: Callable[[], T], context: Any) -> T | None:
        """The first group does `action`. The others call the tasks that it announces, with their `context`."""
        if self.index == 0:
            return self._then_dismiss(action, first=self.size, tag=TO_GROUP) if self._all.rank == 0 else action()
        while True:
            wait_until(lambda: self._all.iprobe(0, TO_GROUP))
            task = self._all.recv(source=0, tag=TO_GROUP)
            if isinstance(task, Stop) and task.error:
                raise OtherRankFailed(task.error)
            if isinstance(task, Stop):
                return None
            task(context)

    def announce(self, task: Callable[[Any], object]) -> None:
        """Within `lead`, have the other groups call a task, which must be fit to pickle."""
        if self._all.rank == 0:
            self._post.send(task, range(self.size, self._all.size), TO_GROUP)

    def from_leader[T](self, item: T) -> T:
        """Within a group, return its first rank's item on every rank."""
        return item if self.size == 1 else self._group.bcast(item)

    def agree(self, evaluation: Evaluation, since: float) -> Evaluation:
        """Within a group: a failure on any rank is a failure on all, and otherwise the first rank's value counts."""
        if self.size == 1:
            return evaluation
        mine = np.array([evaluation.value])
        values = np.empty(self.size)
        patience = np.inf if evaluation.failure is None else FAILURE_PATIENCE + time.monotonic() - since
        if not wait_until(self._group.Iallgather(mine, values).Test, patience):
            raise RuntimeError(
                f"a solve failed on rank {self._all.rank} ({evaluation.failure}) while the rest of its group went on "
                "waiting for that rank; raise SolveFailed on every rank of the communicator"
            )
        if np.isnan(values).any():
            first_failed = int(np.isnan(values).argmax())
            return evaluation.failed(self._group.bcast(evaluation.failure, root=first_failed))
        return evaluation._replace(value=float(values[0]))

    def agreeing(self, evaluator: Callable[[Proposal, Agreement], Outcome]) -> Evaluator:
        """Return an evaluator that gives all the ranks of a group the same outcome."""
        return lambda proposal: evaluator(proposal, partial(self.agree, since=time.monotonic()))

    def drive[T](self, evaluator: Evaluator, loop: Callable[[Workers], T], side_by_side: bool = True) -> T:
        """Run `loop` on rank 0, with the groups (or the first alone) as its workers. Every rank returns its result."""
        if self._all.rank != 0:
            return self._serve(evaluator)
        self._watch.new_search()

        def watched(proposal: Proposal) -> Outcome:
            with self._watch.evaluating(range(self.size), proposal.x):
                return evaluator(proposal)

        workers: Workers
        if self.count == 1 or not side_by_side:
            workers = InProcess(partial(self._solve_together, watched))
        elif MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            workers = OnGroups(self._post, self.size, Turns(), self._watch, first=1)
        else:
            return self._serve_beside(watched, loop)
        return self._then_dismiss(partial(loop, workers), first=1)

    def _solve_together(self, evaluator: Evaluator, proposal: Proposal) -> Outcome:
        self._post.send(proposal, range(1, self.size), TO_WORKER)
        return evaluator(proposal)

    def _then_dismiss[T](self, action: Callable[[], T], first: int, tag: int = TO_WORKER) -> T:
        """However the action ends, tell the ranks from `first` on. Those that served as workers get its result."""
        ranks = range(first, self._all.size)
        try:
            result = action()
        except BaseException as error:
            self._post.send(
                Stop(str(error) if isinstance(error, OtherRankFailed) else self._describe(error)), ranks, tag
            )
            raise
        self._post.send(Stop(result=result if tag == TO_WORKER else None), ranks, tag)
        return result

    def _describe(self, error: BaseException) -> str:
        return f"rank {self._all.rank} raised {type(error).__name__}: {error!s:.500}"

    def _serve(self, evaluator: Evaluator) -> Any:
        """Evaluate proposals until the loop has ended, and return its result."""
        reply = MPI.REQUEST_NULL
        replied = time.monotonic()
        try:
            while True:
                wait_until(lambda: self._all.iprobe(0, TO_WORKER))
                message = self._all.recv(source=0, tag=TO_WORKER)
                if isinstance(message, Stop) and message.error:
                    raise OtherRankFailed(message.error)
                wait_until(reply.Test)
                if isinstance(message, Stop):
                    return message.result
                waited = time.monotonic() - replied
                outcome = evaluator(message)
                if self._group.rank == 0:
                    reply = self._all.isend(Reply(outcome, waited), 0, TO_LOOP)
                replied = time.monotonic()
        except OtherRankFailed:
            raise
        except BaseException as error:
            self._post.send(Stop(self._describe(error)), [0], TO_LOOP)
            raise

    def _serve_beside[T](self, evaluator: Evaluator, loop: Callable[[Workers], T]) -> T:
        result: Future[T] = Future()
        turns = Turns()

        def take_turns() -> T:
            with turns.loop_first():
                return loop(OnGroups(self._post, self.size, turns, self._watch))

        def run_loop() -> None:
            try:
                result.set_result(self._then_dismiss(take_turns, first=0))
            except BaseException as error:
                result.set_exception(error)

        thread = threading.Thread(target=run_loop, name="pdeopt loop", daemon=True)
        with turns.installed():
            thread.start()
            try:
                self._serve(evaluator)
            except OtherRankFailed:
                pass  # the loop's thread holds the cause
            finally:
                thread.join()
        return result.result()
