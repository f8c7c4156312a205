"""The wall time of a localisation's set-up when every rank is a group of its own.

Usage: [mpirun -n RANKS] python shared_setup.py STUDY.toml
"""

import sys
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

from pdeopt.workflows.hierarchy import Hierarchy
from pdeopt.workflows.setup import Setup
from pdeopt.workflows.study_file import StudyJob


def now() -> float:
    MPI.COMM_WORLD.barrier()
    return time.perf_counter()


def timed(path: Path) -> tuple[float, float]:
    """All of it, from the mesh on; and the adjoints, which are the part that ranks share."""
    job, start = StudyJob(path), now()
    setup = Setup(*job.load(MPI.COMM_SELF))
    assert setup.case.readings is not None
    models, middle = Hierarchy(setup, setup.case.readings, MPI.COMM_WORLD, None), now()
    models.enter(0, {})
    models.close()
    return now() - start, now() - middle


if __name__ == "__main__":
    whole, adjoints = np.median([timed(Path(sys.argv[1])) for _ in range(8)][1:], axis=0)  # the first compiles
    if MPI.COMM_WORLD.rank == 0:
        print(f"{MPI.COMM_WORLD.size} rank(s): {whole:.3f} s, of which the adjoints {adjoints:.3f} s")
