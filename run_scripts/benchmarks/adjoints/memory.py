"""The resident memory of PdeProblem over many evaluations, and of a long adjoint within a budget. For Linux."""

import argparse
import time
from pathlib import Path

import numpy as np
from cases import BOUNDS, CASES, with_pdeopt
from mpi4py import MPI

WORLD = MPI.COMM_WORLD


def resident(field: str = "VmRSS") -> float:
    """Megabytes, on the rank that has most. VmHWM is the peak so far."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return max(WORLD.allgather(int(line.split()[1]))) * 1024 / 1e6


def evaluations(name: str) -> str:
    marks = []
    with with_pdeopt(CASES[name], 24) as problem:
        for count, x in enumerate(np.random.default_rng(0).uniform(*BOUNDS.T, (2000, len(BOUNDS))), 1):
            problem.gradient(x)
            if count in (100, 1000, 2000):
                marks.append(f"{resident():.1f} MB after {count}")
    return f"{name}: {', '.join(marks)}"


def long_adjoint(memory: float) -> str:
    case, x = CASES["transient, linear"], BOUNDS.mean(axis=1)
    with with_pdeopt(case, 64, steps=2) as short:  # so that the solver's own memory is not counted
        short.gradient(x)
    with with_pdeopt(case, 64, steps=5000, memory=memory) as problem:
        before, start = resident(), time.process_time()
        gradient, seconds = problem.gradient(x), time.process_time() - start
        growth = resident("VmHWM") - before
        return f"{growth:.1f} MB more, {problem.solves} solves, {seconds:.0f} s, gradient {gradient.tolist()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--evaluations", choices=list(CASES), help="2,000 evaluations of this case")
    choice.add_argument("--budget", type=float, help="5,000 steps within this many bytes")
    options = parser.parse_args()
    report = evaluations(options.evaluations) if options.evaluations else long_adjoint(options.budget)
    if WORLD.rank == 0:
        print(report)


if __name__ == "__main__":
    main()
