"""Locating sources from exact readings: accuracy, the cost of an evaluation, and a whole run beside a peer.

Usage: speed.py [PEER.py]. The peer is a script that takes the study's path, such as a hand-written DOLFINx one.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import LinearProblem
from honesty import solve
from mpi4py import MPI
from series import Series, columns_of, errors, random_sources, write_study
from timing import measure, pdeopt_run

from pdeopt.workflows.study_file import StudyJob

SERIES = Series()


def layout(seed: int, count: int) -> tuple[np.ndarray, dict]:
    rng = np.random.default_rng([2000, count, seed])
    truth, points = random_sources(rng, count), rng.uniform(0.05, 0.95, (8 + 8 * count, 2))
    return truth, columns_of(points, value=SERIES.field(points, truth))


def accuracy(layouts: int = 20) -> None:
    for count in (1, 2, 3, 4):
        worst = []
        for seed in range(layouts):
            truth, columns = layout(seed, count)
            distances, ratios, _ = errors(solve(SERIES.study(128, count), columns)["sources"], truth)
            worst.append([distances.max(), np.abs(ratios - 1).max()])
        hits, (distance, share) = np.sum((np.array(worst) < [0.005, 0.03]).all(axis=1)), np.max(worst, axis=0)
        print(f"{count} sources, 128²: {hits} of {layouts} found; at worst {distance:.4f} off, strength {share:.1%}")


def cpu(action: Callable[[], object], repeats: int) -> float:
    action()
    start = time.process_time()
    for _ in range(repeats):
        action()
    return (time.process_time() - start) / repeats


def evaluation(folder: Path, cells: int, count: int) -> None:
    problem = StudyJob(write_study(folder, SERIES.study(cells, count), layout(0, count)[1])).build(MPI.COMM_SELF)
    rng = np.random.default_rng(0)
    ours = cpu(lambda: (problem.value(x := rng.uniform(*problem.bounds.T)), problem.gradient(x)), 300)

    msh = mesh.create_unit_square(MPI.COMM_SELF, cells, cells)
    V = fem.functionspace(msh, ("Lagrange", 1))
    u, w, f = ufl.TrialFunction(V), ufl.TestFunction(V), fem.Function(V)
    f.x.array[:] = 1
    a = (0.2 * ufl.dot(ufl.grad(u), ufl.grad(w)) + (u.dx(0) + 0.3 * u.dx(1)) * w) * ufl.dx
    msh.topology.create_connectivity(1, 2)
    bcs = [fem.dirichletbc(0.0, fem.locate_dofs_topological(V, 1, mesh.exterior_facet_indices(msh.topology)), V)]
    options = {"petsc_options_prefix": "peer", "petsc_options": {"ksp_type": "preonly", "pc_type": "lu"}}
    pair = [LinearProblem(form, f * w * ufl.dx, bcs=bcs, **options) for form in (a, ufl.adjoint(a))]
    theirs = cpu(lambda: [each.solve() for each in pair], 3)
    print(f"{cells}², {count} sources: {1e3 * ours:.2f} ms; two solves {1e3 * theirs:.0f} ms; {theirs / ours:.0f}x")


def whole_runs(folder: Path, peer: str, layouts: int = 7) -> None:
    for seed in [0, *range(layouts)]:  # the first fills the cache of compiled forms
        study = write_study(folder, SERIES.study(384, 4), layout(seed, 4)[1])
        ours, theirs = pdeopt_run(study)[0], measure(peer, study)
        print(
            f"384², {seed}: {ours.cpu:.1f} s, {ours.megabytes} MB; peer {theirs.cpu:.1f}; {theirs.cpu / ours.cpu:.1f}x"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        accuracy()
        evaluation(Path(place), 128, 2)
        evaluation(Path(place), 384, 4)
        for script in sys.argv[1:2]:
            whole_runs(Path(place), script)
