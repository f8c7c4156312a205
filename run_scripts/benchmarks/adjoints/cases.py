"""Problems that are written once, and can be built with pdeopt or with dolfinx-adjoint."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI

from pdeopt.problems import Dirichlet, OverTime, Parameter, PdeProblem, TimeSteps

DT = 0.02
BOUNDS = np.array([(0.3, 0.7), (0.3, 0.7), (0.1, 1.0)])  # a source's position, and one more number
dx = ufl.dx(degree=4)


@dataclass(frozen=True)
class Case:
    flux: Callable[[Any, Any], Any]  # the diffusivity, from u and the third parameter
    linear: bool
    steps: int
    sizes: tuple[int, int]
    moving_boundary: bool = False
    wind: float = 1.0

    def residual(self, u: Any, old: Any, v: Any, p: list[Any], x: Any) -> ufl.Form:
        return self.transport(u, old, v, p) - self.source(v, p, x)

    def transport(self, u: Any, old: Any, v: Any, p: list[Any]) -> ufl.Form:
        F = (self.flux(u, p[2]) * ufl.dot(ufl.grad(u), ufl.grad(v)) + self.wind * u.dx(0) * v) * ufl.dx
        return F + (u - old) / DT * v * ufl.dx if self.steps else F

    def source(self, v: Any, p: list[Any], x: Any) -> ufl.Form:
        return 20 * p[2] * ufl.exp(-50 * ((x[0] - p[0]) ** 2 + (x[1] - p[1]) ** 2)) * v * dx

    def edge(self, p: list[Any], x: Any) -> Any:
        return p[2] * x[1] if self.moving_boundary else x[1]


CASES = {
    "linear, fixed operator": Case(lambda u, k: 0.2, True, 0, (64, 256)),
    "linear, parameter scales the operator": Case(lambda u, k: k**2, True, 0, (64, 256), wind=0),
    "linear, parameter changes the operator": Case(lambda u, k: k, True, 0, (64, 256), moving_boundary=True),
    "nonlinear": Case(lambda u, k: 0.2 + k * u**2, False, 0, (64, 192), moving_boundary=True),
    "transient, linear": Case(lambda u, k: k, True, 20, (32, 96)),
    "transient, nonlinear": Case(lambda u, k: 0.2 + k * u**2, False, 10, (32, 96)),
}


def misfit(u: Any, x: Any) -> ufl.Form:
    return (u - x[0]) ** 2 * ufl.dx


def square(n: int) -> tuple[fem.FunctionSpace, Any, np.ndarray]:
    msh = mesh.create_unit_square(MPI.COMM_WORLD, n, n)
    facets = mesh.locate_entities_boundary(msh, 1, lambda x: np.isclose(x[0], 0))
    return fem.functionspace(msh, ("Lagrange", 1)), ufl.SpatialCoordinate(msh), facets


def with_pdeopt(case: Case, n: int, steps: int | None = None, memory: float = 1e9) -> PdeProblem:
    V, x, facets = square(n)
    u, old = fem.Function(V), fem.Function(V)
    p = [Parameter(V.mesh, f"p{i}", *pair) for i, pair in enumerate(BOUNDS)]
    return PdeProblem(
        case.residual(u, old, ufl.TestFunction(V), p, x),
        u,
        [Dirichlet(case.edge(p, x), facets)],
        objective=OverTime(misfit(u, x)) if case.steps else misfit(u, x),
        time=TimeSteps(old, DT, steps or case.steps, memory=memory) if case.steps else None,
    )


def evaluate(problem: Any, x: np.ndarray) -> tuple[float, np.ndarray]:
    """The CPU seconds for a value and a gradient, and that gradient."""
    start = time.process_time()
    problem.value(x)
    gradient = problem.gradient(x)
    return time.process_time() - start, gradient


def race(problems: list[Any], points: np.ndarray) -> tuple[np.ndarray, float]:
    """The mean seconds of each, taking turns; and the largest relative difference of the first two's gradients."""
    results = [[evaluate(problem, x) for problem in problems] for x in points]
    seconds = np.mean([[result[0] for result in row] for row in results[1:]], axis=0)  # the first point sets up
    return seconds, max(np.abs(row[0][1] / row[1][1] - 1).max() for row in results)


class WithPeer:
    """The problem is taped once, and each evaluation replays the tape."""

    def __init__(self, case: Case, n: int, package: str) -> None:
        import dolfinx_adjoint as da
        import pyadjoint

        pyadjoint.set_working_tape(pyadjoint.Tape())
        V, x, facets = square(n)
        u, old, v = da.Function(V), da.Function(V), ufl.TestFunction(V)
        p = [da.Constant(V.mesh, middle) for middle in BOUNDS.mean(axis=1)]
        bcs = [da.dirichletbc(case.edge(p, x), fem.locate_dofs_topological(V, 1, facets), V)]
        lu = {"ksp_type": "preonly", "pc_type": "lu", "pc_factor_mat_solver_type": package}
        shared = {"u": u, "bcs": bcs, "adjoint_petsc_options": lu}
        if case.linear:
            a, L = ufl.system(case.residual(ufl.TrialFunction(V), old, v, p, x))
            problem = da.LinearProblem(a, L, petsc_options=lu, **shared)
        else:
            newton = {"snes_rtol": 1e-10, "snes_stol": 1e-10, "snes_atol": 1e-12, "snes_error_if_not_converged": True}
            problem = da.NonlinearProblem(case.residual(u, old, v, p, x), petsc_options=lu | newton, **shared)
        J = 0.0
        for _ in range(case.steps or 1):
            problem.solve()
            J += (DT if case.steps else 1) * da.assemble_scalar(misfit(u, x))
            if case.steps:
                da.assign(u, old)
        self._problem, self._points = problem, [da.Constant(V.mesh, 0.0) for _ in p]
        self._reduced = pyadjoint.ReducedFunctional(J, [pyadjoint.Control(parameter) for parameter in p])

    def value(self, x: np.ndarray) -> float:
        for constant, number in zip(self._points, x, strict=True):
            constant.x.array[:] = number
        return float(self._reduced(self._points))

    def gradient(self, x: np.ndarray) -> np.ndarray:
        owned = [part.x.array[: part.x.index_map.size_local].sum() for part in self._reduced.derivative()]
        return MPI.COMM_WORLD.allreduce(np.array(owned))
