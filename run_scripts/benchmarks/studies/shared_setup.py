"""The wall time of a study's set-up, from its mesh to its stored adjoints, when every rank is a group of its own.

Usage: [mpirun -n RANKS] python shared_setup.py STUDY.toml
"""

import statistics
import sys
import time
from pathlib import Path

from mpi4py import MPI

from pdeopt.cli.study import StudyJob

if __name__ == "__main__":
    world, seconds = MPI.COMM_WORLD, []
    for _ in range(6):  # the first also imports and compiles
        job = StudyJob(Path(sys.argv[1]))
        world.barrier()
        start = time.perf_counter()
        job.build(MPI.COMM_SELF, world, None).close()
        world.barrier()
        seconds.append(time.perf_counter() - start)
    if world.rank == 0:
        print(f"{world.size} rank(s): {statistics.median(seconds[1:]):.2f} s")
