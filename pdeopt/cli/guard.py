"""How a command ends: with one message and the right exit status, whichever ranks failed, and never with a hang."""

from __future__ import annotations

import ctypes
import errno
import signal
import sys
import time
import traceback
from array import array
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from pdeopt.driver.process import PATIENCE, RanksGivenUp, abort, may_be_parallel, world
from pdeopt.driver.waiting import wait_until
from pdeopt.errors import InputError, SolveFailed
from pdeopt.jit import protect_compilation

if TYPE_CHECKING:
    from mpi4py import MPI

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
PETSC_OUT_OF_MEMORY = 55  # its error code
OUT_OF_MEMORY = (
    "error: out of memory. Use a coarser mesh, fewer ranks on each machine, or --ranks-per-solve to split the mesh "
    "over several machines. The journal keeps what has been evaluated."
)
PACKAGE = Path(__file__).parents[1]


def guarded(action: Callable[[], int | None]) -> NoReturn:
    """Run a command on every rank, and exit with the status that it returns (None: 0) or that its error deserves."""
    protect_compilation()
    channel = None  # to the other ranks, apart from any communicator that the failure may have left in disorder
    message = ""
    culprit = False
    try:
        if may_be_parallel() and world().size > 1:
            channel = world().Dup()
        status = action() or 0
    except BaseException as error:  # a model's sys.exit() too
        culprit = not getattr(error, "secondary", False)
        status, message = _explain(error) if culprit else (1, "")
    if channel is not None:
        _end_together(channel, status, message)
    _say_last(message)
    if culprit and "mpi4py.MPI" in sys.modules and sys.modules["mpi4py.MPI"].COMM_WORLD.size > 1:
        abort(status)  # under a launcher that is not known here
    sys.exit(status)


def _explain(error: BaseException) -> tuple[int, str]:
    """Return the exit status and the message."""
    match error:
        case InputError():
            return 2, f"error: {error}"
        case SolveFailed():
            return 1, f"error: {error}"
        case RanksGivenUp():
            return 0, str(error)
        case KeyboardInterrupt():
            return 128 + getattr(error, "number", signal.SIGINT), "Interrupted. The same command resumes a run."
        case OSError(errno=number) if number in DISK_FULL:
            where = error.filename or "the results"
            return 1, f"error: cannot write {where}: {error.strerror}. Make room, and the same command resumes."
    if isinstance(error, MemoryError) or getattr(error, "ierr", None) == PETSC_OUT_OF_MEMORY:
        return 1, OUT_OF_MEMORY
    report = traceback.TracebackException.from_exception(error)
    # A model's author needs the frames from their own code on, and not those of the loop that called it.
    first = next((n for n, frame in enumerate(report.stack) if _is_users_frame(frame.filename)), 0)
    del report.stack[:first]
    return 1, "".join(report.format()).rstrip()


def _is_users_frame(filename: str) -> bool:
    return not (Path(filename).is_relative_to(PACKAGE) or filename.startswith(("<", sys.base_prefix)))


def _say_last(message: str) -> None:
    with suppress(OSError):  # a closed pipe or a full disk must not hide the exit status
        sys.stdout.flush()
    if message:
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)


def _end_together(channel: MPI.Comm, status: int, message: str) -> NoReturn:
    """If every rank gets here, the lowest with a message prints it. If some do not, a rank with a message ends them."""
    from mpi4py import MPI

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    mine = array("i", [status, bool(message)])
    reports = mine * channel.size
    arrived = channel.Iallgather(mine, reports)
    if not wait_until(arrived.Test, PATIENCE if message else float("inf")):
        # Tell the higher ranks, of which some may have failed too, that they need not speak.
        notes = [channel.isend(None, rank) for rank in range(channel.rank + 1, channel.size)]
        wait_until(lambda: MPI.Request.Testall(notes) and channel.iprobe(), PATIENCE / 2)
        if channel.iprobe():
            time.sleep(10 * PATIENCE)
        _say_last(_with_rank(message, channel.rank))
        abort(status)
    statuses, has_message = reports[0::2], reports[1::2]
    speakers = [rank for rank in range(channel.size) if has_message[rank]]
    if not speakers:
        channel.Free()
        sys.exit(max(statuses))
    _say_last(_with_rank(message, channel.rank) if channel.rank == speakers[0] else "")
    wait_until(channel.Ibarrier().Test)  # Once one rank has failed, srun may kill the one that has yet to speak.
    # The ranks failed at different places, so the collective destructors that a normal exit runs might not match.
    MPI.Finalize()
    # C's exit, not os._exit: only then does MPICH sign off. Else mpirun kills the other ranks, and exits with 9.
    leave: Callable[[int], NoReturn] = ctypes.PyDLL(None).exit
    leave(statuses[speakers[0]])


def _with_rank(message: str, rank: int) -> str:
    return f"On rank {rank}:\n{message}" if message.startswith("Traceback") else message
