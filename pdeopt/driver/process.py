"""This process among the ranks: starting MPI, who prints, and the signals that stop a run."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

from pdeopt.driver.waiting import wait_until
from pdeopt.errors import InputError

if TYPE_CHECKING:
    from mpi4py import MPI

LAUNCHER_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
LAUNCHER_RANKS = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID")
PATIENCE = 1.0  # seconds that a failed rank waits for the others before it ends them


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def world() -> MPI.Intracomm:
    """All the ranks of this command. The first call starts MPI."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(f"this command needs mpi4py and an MPI library ({error}); see docs/clusters.md") from None
    started = max(int(size) if (size := os.environ.get(name, "")).isdigit() else 1 for name in LAUNCHER_SIZES)
    if MPI.COMM_WORLD.size == 1 < started:
        raise InputError(
            f"{started} processes were started, but MPI sees each alone: the launcher belongs to another MPI library "
            "than mpi4py does; use the mpirun of mpi4py's library (see docs/clusters.md)"
        )
    return MPI.COMM_WORLD


def is_root() -> bool:
    """Whether this process is the one that prints and writes. Starts MPI only under a launcher."""
    return not may_be_parallel() or world().rank == 0


def say(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # a run outlives whoever was reading
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Note a first SIGINT or SIGTERM in the list, for the caller to act on. A second raises `Interrupted`.

    Enter this on every rank, and after PETSc is imported: its own handler aborts the job.
    """
    received: list[int] = []
    speaks = is_root()

    def handle(number: int, _: object) -> None:
        if received:
            raise Interrupted(number)
        received.append(number)
        if speaks:
            with suppress(OSError):  # not by print, which this handler may have interrupted
                os.write(2, b"Stopping after the evaluations under way. Interrupt again to stop at once.\n")

    may_handle = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM) if may_handle}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def failing_together() -> Iterator[None]:
    """Let an exception pass if every rank leaves the block. If some do not, end them all, since they would hang."""
    channel = world().Dup() if may_be_parallel() and world().size > 1 else None
    try:
        yield
    except BaseException as error:
        patience = float("inf") if getattr(error, "secondary", False) else PATIENCE
        if channel and not wait_until(channel.Ibarrier().Test, patience):
            traceback.print_exc()
            abort(1)
        raise
    if channel:
        wait_until(channel.Ibarrier().Test)
        channel.Free()


def may_be_parallel() -> bool:
    return "mpi4py.MPI" in sys.modules or any(name in os.environ for name in LAUNCHER_RANKS)


def abort(status: int) -> NoReturn:
    """End every rank."""
    time.sleep(0.1)  # the launcher drops output that it has not yet passed on
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI's own notice would bury the message
    world().Abort(status)  # on any other communicator, MPICH's mpirun often exits with 9 in place of the status
