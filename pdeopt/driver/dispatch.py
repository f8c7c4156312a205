"""Rank 0's side of evaluating on groups: handing out points from a thread, beside a solve of its own."""

import _thread
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from mpi4py import MPI

from pdeopt.driver.evaluate import Outcome
from pdeopt.driver.waiting import wait_until
from pdeopt.driver.watch import Watch
from pdeopt.driver.workers import Workers
from pdeopt.engine.records import Proposal

TO_WORKER, TO_LOOP, TO_GROUP = 1, 2, 3  # message tags
DELIVERY = 0.5  # seconds in which a rank that is listening takes a message


class OtherRankFailed(RuntimeError):
    """The run ends because of an exception on another rank, which that rank raises."""

    secondary = True


class Stop(NamedTuple):
    error: str | None = None
    result: Any = None


class Reply(NamedTuple):
    outcome: Outcome
    waited: float  # seconds between this group's last reply and this proposal


class Post:
    """Sends messages without depending on their receivers.

    MPI promises no buffering, so a blocking send can wait for ever for a rank that has failed or is stuck.
    """

    def __init__(self, comm: MPI.Comm) -> None:
        self.comm = comm
        self._undelivered: list[MPI.Request] = []  # A request owns its message, which MPI may yet read.

    def send(self, message: object, ranks: Iterable[int], tag: int) -> None:
        requests = [self.comm.isend(message, rank, tag) for rank in ranks]
        if not wait_until(lambda: MPI.Request.Testall(requests), DELIVERY):
            self._undelivered += requests


class Turns:
    """Holds rank 0's solve while the loop's thread has work to do.

    Otherwise each of the optimiser's thousands of NumPy calls would hand the interpreter lock to the solve, and wait
    for it. Python runs signal handlers in the main thread, so a handler that waits is a way to hold that thread.
    """

    SIGNAL = signal.SIGURG  # ignored by default, and only simulated here: no system call is interrupted

    def __init__(self) -> None:
        self._loop_is_working = threading.Lock()
        self._installed = self._holding = False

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
        if self._holding:  # a handler can interrupt itself
            return
        self._holding = True
        try:  # not for ever: the solve may have a lock that the loop needs, such as that of an import or of stdout
            wait_until(lambda: not self._loop_is_working.locked(), patience=1.0)
        finally:
            self._holding = False


class OnGroups(Workers):
    """The groups as the loop's workers.

    A long call into PETSc keeps the interpreter lock, and the loop's thread stalls until it returns. So the first group
    starts a solve only after any replies that are about to come; and once its stalls have cost the other groups more
    time than it has spent solving, it gets no more points.

    Any other group that the `watch` finds overdue is given up for the rest of the run.
    """

    def __init__(self, post: Post, size: int, turns: Turns, watch: Watch, first: int = 0) -> None:
        self._lost = {point.ranks[0] // size for point in watch.unanswered}
        super().__init__(group for group in range(first, post.comm.size // size) if group not in self._lost)
        self._post, self._comm, self._watch = post, post.comm, watch
        self._size = size
        self._turns = turns
        self._error: str | None = None
        self._proposals: dict[int, Proposal] = {}  # each group's last
        # Moments, on the clock of time.monotonic:
        self._sent: dict[int, float] = {}  # when each group was sent its last point
        self._heard: dict[int, float] = {}  # when each group's last reply was read
        self._polled = 0.0
        self._held: tuple[Proposal, float] | None = None  # the first group's point, and until when it may wait
        # Seconds:
        self._stall = 0.0  # the longest in the first group's last solve
        self._typical = 0.0  # of a solve
        # The first group's solving, less the time for which it held up the others. It starts with some credit.
        self._worth = 1.0

    def _start(self, group: int, proposal: Proposal) -> None:
        if self._error:
            raise OtherRankFailed(self._error)
        if group == 0:
            self._held = proposal, time.monotonic() + self._stall / 3
        else:
            self._send(group, proposal)

    def _wait(self) -> list[tuple[int, Outcome]]:
        self._polled = time.monotonic()
        with self._turns.solve_first():
            wait_until(lambda: self._error or self._poll() or self._overdue())
        finished = []
        status = MPI.Status()
        while self._comm.iprobe(tag=TO_LOOP, status=status):
            message = self._comm.recv(source=status.source, tag=TO_LOOP)
            if isinstance(message, Stop):
                self._error = self._error or message.error
            elif (group := status.source // self._size) not in self._lost:
                self._note_times(group, message)
                finished.append((group, message.outcome))
        if not finished and self._error:
            raise OtherRankFailed(self._error)
        if not finished and (overdue := self._overdue()):
            self._lost.add(overdue)
            del self._running[overdue]
            self._watch.give_up(self._ranks(overdue), self._proposals[overdue].x)
        return finished

    def _overdue(self) -> int | None:
        """The group that has had its point for longest, if that is too long. It is never the first group."""
        oldest = next((group for group in self._running if group != 0), None)
        return oldest if oldest and self._watch.is_overdue(self._sent[oldest]) else None

    def _ranks(self, group: int) -> range:
        return range(group * self._size, (group + 1) * self._size)

    def _release(self, group: int) -> None:
        if group != 0:
            self._free.append(group)
        elif self._worth > 0:
            self._free.insert(0, group)  # last in line, so that it rests whenever there are too few points

    def _poll(self) -> bool:
        """Whether a reply has come. Sends the first group its point when the time is right."""
        now = time.monotonic()
        arrived = self._comm.iprobe(tag=TO_LOOP)
        self._stall = max(self._stall, now - self._polled)
        self._polled = now
        if self._held:
            proposal, latest = self._held
            if now > latest or not (arrived or self._reply_is_due(now)):
                self._send(0, proposal)
                self._held = None
                self._stall = 0.0
        return arrived

    def _reply_is_due(self, now: float) -> bool:
        expected = (self._sent[group] + self._typical for group in self._running if group != 0)
        return any(abs(moment - now) < self._stall / 3 for moment in expected)

    def _send(self, group: int, proposal: Proposal) -> None:
        self._sent[group], self._proposals[group] = time.monotonic(), proposal
        self._post.send(proposal, self._ranks(group), TO_WORKER)

    def _note_times(self, group: int, reply: Reply) -> None:
        seconds = reply.outcome.seconds
        self._watch.answered(seconds)
        self._typical = (3 * (self._typical or seconds) + seconds) / 4
        if group == 0:
            self._worth += seconds
        elif group in self._heard:  # what it waited beyond the time that the loop took to answer
            self._worth -= reply.waited - (self._sent[group] - self._heard[group])
        self._heard[group] = time.monotonic()
