"""PdeProblem beside dolfinx-adjoint (which needs scifem too): the gradients' difference, and the CPU time.

The two take turns at the same random points. dolfinx-adjoint is timed with each of several LU packages, and its
fastest counts. Under mpirun, or with --agreement, the mesh is small and only the gradients matter.
"""

import argparse

import numpy as np
from cases import BOUNDS, CASES, Case, WithPeer, race, with_pdeopt
from mpi4py import MPI

WORLD = MPI.COMM_WORLD


def compare(case: Case, n: int, packages: list[str], points: np.ndarray) -> str:
    with with_pdeopt(case, n) as ours:
        seconds, difference = race([ours, *(WithPeer(case, n, package) for package in packages)], points)
    best = seconds[1:].argmin()
    return (
        f"{n}² | {1e3 * seconds[0]:.0f} | {1e3 * seconds[1 + best]:.0f} ({packages[best]}) | "
        f"{seconds[1 + best] / seconds[0]:.1f} | {difference:.0e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--points", type=int, default=5)
    parser.add_argument("--only", default="", help="the cases whose names start with this")
    parser.add_argument("--agreement", action="store_true", default=WORLD.size > 1)
    options = parser.parse_args()
    points = np.random.default_rng(options.seed).uniform(*BOUNDS.T, (options.points + 1, len(BOUNDS)))
    packages = ["mumps"] if options.agreement else ["petsc", "umfpack", "mumps"]
    if WORLD.rank == 0:
        print("problem | cells | pdeopt, ms | dolfinx-adjoint, ms | ratio | largest relative difference")
    for name, case in CASES.items():
        for n in (16,) if options.agreement else case.sizes:
            if name.startswith(options.only):
                row = compare(case, n, packages, points)
                if WORLD.rank == 0:
                    print(f"{name} | {row}", flush=True)


if __name__ == "__main__":
    main()
