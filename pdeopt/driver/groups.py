"""Evaluations on groups of MPI ranks.

Every rank runs `serve`: wait for a proposal from rank 0, evaluate it with the group, and reply if first in the group.
On rank 0 a second thread runs the loop, so that the first group solves like any other.
"""

from __future__ import annotations

import _thread
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mpi4py import MPI

from pdeopt.driver.evaluate import Evaluator, Outcome, failed
from pdeopt.driver.waiting import wait_until
from pdeopt.driver.workers import InProcess, Workers
from pdeopt.engine.records import Evaluation, Proposal
from pdeopt.errors import InputError

TO_WORKER, TO_LOOP = 1, 2  # message tags
FAILURE_PATIENCE = 10.0  # seconds, at least, that a rank whose solve failed waits for the rest of its group


class OtherRankFailed(RuntimeError):
    """The run ends because of an exception on another rank, which that rank raises."""

    secondary = True


@dataclass(frozen=True)
class _Stop:
    error: str | None = None


@dataclass(frozen=True)
class _Reply:
    outcome: Outcome
    waited: float  # seconds between this group's last reply and this proposal


class Groups:
    """The ranks of `world` in consecutive groups of `size`. All its methods are collective."""

    def __init__(self, world: MPI.Intracomm, size: int) -> None:
        if size < 1 or world.size % size:
            divisors = ", ".join(str(n) for n in range(1, world.size + 1) if world.size % n == 0)
            raise InputError(f"{world.size} rank(s) do not make groups of {size}; ranks per solve can be: {divisors}")
        self.size, self.count, self.index = size, world.size // size, world.rank // size
        self.comm = world.Split(self.index)  # the problem's
        self.peers = world.Split(world.rank % size)
        # The driver's own, so that its messages never meet a model's.
        self._all, self._group = world.Dup(), self.comm.Dup()

    def close(self) -> None:
        for comm in self.comm, self.peers, self._all, self._group:
            comm.Free()

    def gather(self, item: Any) -> list[Any]:
        """Every rank's item, on every rank. Those that come early do not spin."""
        wait_until(self._all.Ibarrier().Test)
        return self._all.allgather(item)

    def share(self, item: Any) -> Any:
        """Rank 0's item, on every rank."""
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

    def agree(self, evaluation: Evaluation, since: float) -> Evaluation:
        """Within a group: a failure on any rank is a failure on all, and otherwise the first rank's value counts."""
        if self.size == 1:
            return evaluation
        values, mine = np.empty(self.size), np.array([evaluation.value])
        patience = np.inf if evaluation.failure is None else FAILURE_PATIENCE + time.monotonic() - since
        if not wait_until(self._group.Iallgather(mine, values).Test, patience):
            raise RuntimeError(
                f"a solve failed on rank {self._all.rank} ({evaluation.failure}) while the rest of its group went on "
                "waiting for that rank; raise SolveFailed on every rank of the communicator"
            )
        if np.isnan(values).any():
            return failed(evaluation, self._group.bcast(evaluation.failure, root=int(np.isnan(values).argmax())))
        return replace(evaluation, value=float(values[0]))

    def drive[T](self, evaluator: Evaluator, loop: Callable[[Workers], T], side_by_side: bool = True) -> T:
        """Run `loop` on rank 0, with the groups (or the first alone) as its workers. Every rank returns its result."""
        result = None
        if self._all.rank != 0:
            self._serve(evaluator)
        elif self.count == 1 or not side_by_side:
            with self._dismissing():
                result = loop(InProcess(lambda proposal: self._lead(evaluator, proposal)))
        elif MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            with self._dismissing():
                result = loop(_OnGroups(self._all, self.size, _Turns(), first=1))
        else:
            result = self._serve_beside(evaluator, loop)
        return self.share(result)

    def _lead(self, evaluator: Evaluator, proposal: Proposal) -> Outcome:
        for rank in range(1, self.size):
            self._all.send(proposal, rank, TO_WORKER)
        return evaluator(proposal)

    @contextmanager
    def _dismissing(self, first: int = 1) -> Iterator[None]:
        """However the loop ends, tell the ranks."""
        stop = _Stop()
        try:
            yield
        except BaseException as error:
            stop = _Stop(str(error) if isinstance(error, OtherRankFailed) else self._describe(error))
            raise
        finally:
            for rank in range(first, self._all.size):
                self._all.send(stop, rank, TO_WORKER)

    def _describe(self, error: BaseException) -> str:
        return f"rank {self._all.rank} raised {type(error).__name__}: {error!s:.500}"

    def _serve(self, evaluator: Evaluator) -> None:
        reply, replied = MPI.REQUEST_NULL, time.monotonic()
        try:
            while True:
                wait_until(lambda: self._all.iprobe(0, TO_WORKER))
                message = self._all.recv(source=0, tag=TO_WORKER)
                if isinstance(message, _Stop) and message.error:
                    raise OtherRankFailed(message.error)
                reply.Wait()
                if isinstance(message, _Stop):
                    return
                waited = time.monotonic() - replied
                outcome = evaluator(message)
                if self._group.rank == 0:
                    reply = self._all.isend(_Reply(outcome, waited), 0, TO_LOOP)
                replied = time.monotonic()
        except OtherRankFailed:
            raise
        except BaseException as error:
            self._all.send(_Stop(self._describe(error)), 0, TO_LOOP)
            raise

    def _serve_beside[T](self, evaluator: Evaluator, loop: Callable[[Workers], T]) -> T:
        result: Future[T] = Future()
        turns = _Turns()

        def run_loop() -> None:
            try:
                with self._dismissing(first=0), turns.loop_first():
                    result.set_result(loop(_OnGroups(self._all, self.size, turns)))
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


class _Turns:
    """Holds rank 0's solve while the loop's thread has work to do.

    Otherwise each of the optimiser's thousands of NumPy calls would hand the interpreter lock to the solve, and wait
    for it. Python runs signal handlers in the main thread, so a handler that waits is a way to hold that thread.
    """

    SIGNAL = signal.SIGURG  # ignored by default, and only simulated here: no system call is interrupted

    def __init__(self) -> None:
        self._loop_is_working = threading.Lock()
        self._installed = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = signal.signal(self.SIGNAL, self._hold)
        self._installed = True
        try:
            yield
        finally:
            signal.signal(self.SIGNAL, previous or signal.SIG_DFL)

    @contextmanager
    def loop_first(self) -> Iterator[None]:
        self._take()
        try:
            yield
        finally:
            self._loop_is_working.release()

    @contextmanager
    def solve_first(self) -> Iterator[None]:
        if not self._loop_is_working.locked():
            yield
            return
        self._loop_is_working.release()
        try:
            yield
        finally:
            self._take()

    def _take(self) -> None:
        self._loop_is_working.acquire()
        if self._installed:
            _thread.interrupt_main(self.SIGNAL)

    def _hold(self, *_: object) -> None:
        # Not for ever: the solve may hold a lock that the loop needs, such as that of an import or of stdout.
        wait_until(lambda: not self._loop_is_working.locked(), patience=1.0)


class _OnGroups:
    """The groups as the loop's workers.

    A long call into PETSc keeps the interpreter lock, and the loop's thread cannot answer until it returns. Once that
    has cost the other groups more time than the first group has spent solving, the first gets no more points.
    """

    def __init__(self, comm: MPI.Comm, size: int, turns: _Turns, first: int = 0) -> None:
        self._comm, self._size, self._turns = comm, size, turns
        self.count = comm.size // size - first
        self._free = list(range(first, comm.size // size))
        self._running: dict[int, int] = {}  # the number of each group's point
        self._heard: dict[int, float] = {}  # when each group's last reply was read
        self._answered_in: dict[int, float] = {}  # seconds from then to its next point
        self._worth = 1.0  # seconds that the first group solved, less those for which it held up others; and a start

    @property
    def idle(self) -> int:
        return len(self._free)

    def submit(self, number: int, proposal: Proposal) -> None:
        group = self._free.pop()
        self._running[group] = number
        if group in self._heard:
            self._answered_in[group] = time.monotonic() - self._heard[group]
        for rank in range(group * self._size, (group + 1) * self._size):
            self._comm.send(proposal, rank, TO_WORKER)

    def collect(self) -> list[tuple[int, Outcome]]:
        with self._turns.solve_first():
            wait_until(lambda: self._comm.iprobe(tag=TO_LOOP))
        finished, status = [], MPI.Status()
        while self._comm.iprobe(tag=TO_LOOP, status=status):
            message = self._comm.recv(source=status.source, tag=TO_LOOP)
            if isinstance(message, _Stop):
                raise OtherRankFailed(message.error)
            finished.append(self._accept(status.source // self._size, message))
        return finished

    def _accept(self, group: int, reply: _Reply) -> tuple[int, Outcome]:
        self._heard[group] = time.monotonic()
        if group == 0:
            self._worth += reply.outcome.seconds
        elif group in self._answered_in:
            self._worth -= reply.waited - self._answered_in[group]
        if group != 0:
            self._free.append(group)
        elif self._worth > 0:
            self._free.insert(0, group)  # last in line, so that it rests whenever there are too few points
        return self._running.pop(group), replace(reply.outcome, worker=group)
