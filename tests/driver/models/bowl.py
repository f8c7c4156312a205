"""A model without a PDE. The environment, which is no input of a run, sets its faults and where it logs its calls."""

import json
import os
import resource
import sys
import time

import numpy as np
from mpi4py import MPI

import pdeopt

RANK = MPI.COMM_WORLD.rank
FAULT, FAULTY_RANKS = os.environ.get("FAULT"), json.loads(os.environ.get("FAULTY_RANKS", "[0]"))


class Bowl:
    bounds = ((-2, 2), (-1, 3))
    names = ("a", "b")
    cheap = "CHEAP" in os.environ

    def __init__(self, comm):
        self.comm, self.calls = comm, 0

    def value(self, x):
        self.calls += 1
        if "CALLS" in os.environ and self.comm.rank == 0:
            with open(os.environ["CALLS"], "a") as log:
                log.write(json.dumps({"x": x.tolist(), "rank": RANK}) + "\n")
        time.sleep(float(os.environ.get("SLEEP", 0)))
        if RANK in FAULTY_RANKS and self.calls == 3:
            if FAULT == "raise":
                raise ZeroDivisionError("planted")
            if FAULT == "exit":
                sys.exit(0)
        value = self.comm.allreduce(np.cosh(x - [0.5, 1.5]).sum() if self.comm.rank == 0 else 0)
        if RANK in FAULTY_RANKS and (FAULT == "always" or (FAULT == "fail" and self.calls == 3)):
            raise pdeopt.SolveFailed("planted")
        return value

    def gradient(self, x):
        return self.comm.bcast(np.sinh(x - [0.5, 1.5])) * (-1 if FAULT == "sign" else 1)


def build(comm):
    if RANK in FAULTY_RANKS and FAULT == "input":
        raise pdeopt.InputError("planted")
    if FAULT == "disk":  # as if it were full: no file can grow past this size
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    comm.Barrier()
    return Bowl(comm)
