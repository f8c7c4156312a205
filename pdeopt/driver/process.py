"""This process among the ranks: starting MPI, who prints, and the signals that stop a run."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

from pdeopt.driver.waiting import wait_until
from pdeopt.errors import InputError

if TYPE_CHECKING:
    from mpi4py import MPI

# What launchers tell each process. An mpirun may itself run under srun, so its names come first.
LAUNCHER_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
LAUNCHER_RANKS = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID")
LAUNCHER_LOCAL_SIZES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
ECHO = 1.0  # seconds within which a second SIGTERM is the first again: Slurm signals a rank, and so does its mpirun
PATIENCE = 1.0  # seconds that a failed rank waits for the others before it ends them


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class RanksGivenUp(Exception):
    """The results are whole, but some ranks have not answered, so only an abort can end the job."""


class SeenAlone(InputError):
    """The launcher started several processes, and MPI has not joined them. The first speaks for all."""

    @property
    def secondary(self) -> bool:
        return _first_number((*LAUNCHER_RANKS, "SLURM_PROCID"), default=0) > 0


def give_way_if_crowded() -> None:
    """With more ranks than cores, have MPI give way while it waits: spinning makes a split mesh ten times slower.

    Call this before MPI starts. The cores are those that the launcher may use, since it may bind each rank to one.
    """
    if (ranks := _first_number(LAUNCHER_LOCAL_SIZES, default=1)) == 1:
        return
    cores = len(os.sched_getaffinity(os.getppid())) if sys.platform == "linux" else os.cpu_count() or 1
    if ranks > cores:
        os.environ.setdefault("MPIR_CVAR_CH4_PROGRESS_THROTTLE", "1")
        os.environ.setdefault("MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT", "8")
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")


def keep_freed_memory() -> None:
    """Have the C library reuse the memory of freed arrays, which saves a tenth of a run in the open air.

    glibc returns each block that is larger than any it has freed before to the system, and the next one then costs a
    fault on every page. So this frees one of nearly the largest size that counts, 32 MiB. See mallopt(3).
    """
    bytes(31 * 2**20)  # Its pages are never touched.


def world() -> MPI.Intracomm:
    """Return the communicator of all the ranks of this command. The first call starts MPI."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(f"this command needs mpi4py and an MPI library ({error}); see docs/installation.md") from None
    if MPI.COMM_WORLD.size == 1 < (started := _processes_started()):
        raise SeenAlone(
            f"{started} processes were started, but MPI sees each alone: the launcher belongs to another MPI library "
            "than mpi4py does, or srun lacks its plugin. Use the mpirun of mpi4py's library, or srun --mpi=pmi2 for "
            "MPICH and srun --mpi=pmix for Open MPI (see docs/clusters.md)"
        )
    return MPI.COMM_WORLD


def _processes_started() -> int:
    """The shell of `srun --pty` knows its step's number of tasks, but what is typed there runs once."""
    is_typed = "SLURM_PTY_PORT" in os.environ
    return _first_number(LAUNCHER_SIZES[:-1] if is_typed else LAUNCHER_SIZES, default=1)


def _first_number(names: Iterable[str], default: int) -> int:
    return next((int(text) for name in names if (text := os.environ.get(name, "")).isdigit()), default)


def advice_on_stopping() -> str | None:
    """Open MPI's mpirun drops all output once it is signalled, so this has to be said beforehand."""
    if "OMPI_COMM_WORLD_SIZE" not in os.environ:
        return None
    return (
        "On Ctrl-C or SIGTERM, Open MPI's mpirun kills the ranks at once, and the evaluations under way are lost. "
        "To stop in good order, send it SIGUSR1. Either way, the same command resumes."
    )


def is_root() -> bool:
    """Whether this process is the one that prints and writes. Starts MPI only under a launcher."""
    return not may_be_parallel() or world().rank == 0


def on_first_rank[T](comm: MPI.Comm, action: Callable[[], T]) -> T | None:
    """Return what the action returns there, and None elsewhere. An error of input or output is raised on every rank."""
    result, failure = None, None
    try:
        result = action() if comm.rank == 0 else None
    except (InputError, OSError) as error:
        failure = error
    if failure := comm.bcast(failure):
        raise failure
    return result


def say(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # a run outlives whoever was reading
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Note the first of the `STOP_SIGNALS` in the list, for the caller to act on. A second raises `Interrupted`.

    Enter this on every rank, and after PETSc is imported: its own handler aborts the job.
    """
    received: list[int] = []
    speaks, first = is_root(), 0.0

    def handle(number: int, _: object) -> None:
        nonlocal first
        if received and number != signal.SIGINT and time.monotonic() < first + ECHO:
            return
        if received:
            raise Interrupted(number)
        first = time.monotonic()
        received.append(number)
        if speaks:
            with suppress(OSError):  # not by print, which this handler may have interrupted
                os.write(2, b"Stopping after the evaluations under way. Interrupt again to stop at once.\n")

    may_handle = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in STOP_SIGNALS if may_handle}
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
    return "mpi4py.MPI" in sys.modules or any(name in os.environ for name in LAUNCHER_RANKS) or _processes_started() > 1


def abort(status: int) -> NoReturn:
    """End every rank."""
    time.sleep(0.1)  # the launcher drops output that it has not yet passed on
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI's own notice would bury the message
    world().Abort(status)  # on any other communicator, MPICH's mpirun often exits with 9 in place of the status
