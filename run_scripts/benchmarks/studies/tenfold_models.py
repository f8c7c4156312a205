"""The models of tenfold.py. Each is built from a communicator and a size."""

from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from ufl import dot, grad

from pdeopt.problem import Limit
from pdeopt.problems import Constraint, Dirichlet, Field, Misfit, OverTime, Parameter, PdeProblem, Pointwise, TimeSteps

dx = ufl.dx(degree=3)
EDGE = Dirichlet(0, lambda x: np.full(x.shape[1], True))


def _square(comm: MPI.Comm, unknowns: int) -> tuple[Any, Any, Any, Any]:
    """Return the unit square's mesh, a state, a test function and the position."""
    cells = round(unknowns**0.5) - 1
    V = fem.functionspace(msh := mesh.create_unit_square(comm, cells, cells), ("Lagrange", 1))
    return msh, fem.Function(V, name="state"), ufl.TestFunction(V), ufl.SpatialCoordinate(msh)


def _bump(offset: Any, width: float) -> Any:
    return ufl.exp(-dot(offset, offset) / (2 * width**2))


def fit(comm: MPI.Comm, readings: int) -> PdeProblem:
    """The readings are of sin(πx) sin(πy), which solves the equation for k = 0.5 and a reaction of 3."""
    msh, u, v, x = _square(comm, 4000)
    k, reaction = Parameter(msh, "k", 0.05, 5, log=True), Parameter(msh, "reaction", 0, 10)
    exact, rng = ufl.sin(np.pi * x[0]) * ufl.sin(np.pi * x[1]), np.random.default_rng(7100)
    F = (k * dot(grad(u), grad(v)) + (reaction * u**3 - np.pi**2 * exact - 3 * exact**3) * v) * dx
    points = rng.uniform(0.05, 0.95, (readings, 2))
    values = np.sin(np.pi * points).prod(axis=1) + rng.normal(0, 0.01, readings)
    return PdeProblem(F, u, EDGE, Misfit(u, points=points, values=values, sigma=0.01))


def ceiling(comm: MPI.Comm, unknowns: int) -> PdeProblem:
    msh, u, v, x = _square(comm, unknowns)
    place, power = Parameter(msh, "place", [0.2, 0.2], [0.8, 0.8]), Parameter(msh, "power", 0, 40)
    F = (0.1 * dot(grad(u), grad(v)) + (u.dx(0) - power * _bump(x - place, 0.1)) * v) * dx
    return PdeProblem(F, u, EDGE, (u - 1) ** 2 * dx, constraints=[Constraint(Pointwise(u), upper=1.2, name="peak")])


def load_cases(comm: MPI.Comm, count: int) -> PdeProblem:
    msh, u, v, x = _square(comm, 4000)
    k = Parameter(msh, "k", 0.1, 2, size=3)
    conductivity = k[0] + k[1] * x[0] + k[2] * x[1] ** 2
    states = [fem.Function(u.function_space) for _ in range(count)]
    places = np.random.default_rng(7100).uniform(0.2, 0.8, (count, 2))
    loads = [10 * _bump(x - fem.Constant(msh, place), 0.1) for place in places]
    forms = [(conductivity * dot(grad(w), grad(v)) - load * v) * dx for w, load in zip(states, loads, strict=True)]
    compliance = [load * w * dx for w, load in zip(states, loads, strict=True)]
    material = Constraint(k[0] + k[1] / 2 + k[2] / 3, upper=1, name="material")
    return PdeProblem(forms, states, [[EDGE]] * count, compliance, constraints=[material])


def tapered_fin(comm: MPI.Comm, unknowns: int) -> PdeProblem:
    """The profile of a cooling fin of a given area that sheds most heat."""
    msh, u, v, x = _square(comm, unknowns)
    root, middle, tip = (Parameter(msh, name, 0.05, 0.6) for name in ("root", "middle", "tip"))
    thickness = root * (1 - x[0]) ** 2 + 2 * middle * x[0] * (1 - x[0]) + tip * x[0] ** 2
    F = dot(grad(u), grad(v)) * dx + 0.5 * u * v * ufl.ds(degree=2)
    return PdeProblem(
        F,
        u,
        Dirichlet(1, lambda x: np.isclose(x[0], 0)),
        -0.5 * u * ufl.ds(degree=2),
        constraints=[Constraint(1 * dx(msh), upper=0.25, name="area")],
        displacement=ufl.as_vector([0, (thickness - 1) * x[1]]),
    )


def permeability(comm: MPI.Comm, unknowns: int) -> PdeProblem:
    _, u, v, x = _square(comm, unknowns)
    m = Field(u.function_space, "log permeability", -2, 2, smooth=0.2)
    wanted = x[0] * (1 - x[0]) * x[1] * (1 - x[1]) * (1 + x[0])
    F = (ufl.exp(m) * dot(grad(u), grad(v)) - v) * dx
    return PdeProblem(F, u, EDGE, [(u - wanted) ** 2 * dx, 1e-6 * (dot(grad(m), grad(m)) + m**2) * dx])


def heating_schedule(comm: MPI.Comm, steps: int) -> PdeProblem:
    msh, u, v, x = _square(comm, 1000)
    previous, t, dt = fem.Function(u.function_space), fem.Constant(msh, 0.0), fem.Constant(msh, 1 / steps)
    heat = Field(u.function_space, "heat", 0, 8, start=0, in_time=True)
    F = (((u - previous) / dt - heat) * v + 0.1 * dot(grad(u), grad(v))) * dx
    wanted = _bump(x - ufl.as_vector([0.3 + 0.4 * t, 0.5]), 0.15)
    objective = OverTime(((u - wanted) ** 2 + 1e-3 * heat**2) * dx)
    return PdeProblem(F, u, EDGE, objective, time=TimeSteps(previous, 1 / steps, steps, t=t))


def free_outline(comm: MPI.Comm, unknowns: int) -> PdeProblem:
    """The outline within which the state matches a squircle's."""
    msh, u, v, x = _square(comm, unknowns)
    move = Field(fem.functionspace(msh, ("Lagrange", 1, (2,))), "displacement")
    a, b = x[0] - 0.5, x[1] - 0.5
    F = (dot(grad(u), grad(v)) - 12 * (a**2 / 1.5 + b**2) * v) * dx
    return PdeProblem(F, u, EDGE, (u - 0.07 + a**4 / 1.5 + b**4) ** 2 * dx, displacement=move)


class Chain:
    """The heights of the joints of a hanging chain of springs, whose every stretch is limited."""

    def __init__(self, _: MPI.Comm, joints: int) -> None:
        self.bounds, self.limits = [(-1.0, 0.5)] * joints, [Limit("stretch", -np.inf, 1.0, size=joints + 1)]
        self._slopes = (joints + 1) * (np.eye(joints + 1, joints) - np.eye(joints + 1, joints, -1))

    def value(self, x: np.ndarray) -> float:
        slopes = self._slopes @ x
        return float(np.mean(np.sqrt(1 + slopes**2) + slopes**2) + 8 * np.mean(x))

    def gradient(self, x: np.ndarray) -> np.ndarray:
        slopes = self._slopes @ x
        return (slopes / np.sqrt(1 + slopes**2) + 2 * slopes) @ self._slopes / len(slopes) + 8 / len(x)

    def constraint_values(self, x: np.ndarray) -> np.ndarray:
        return (self._slopes @ x) ** 2

    def constraint_jacobian(self, x: np.ndarray) -> np.ndarray:
        return 2 * (self._slopes @ x)[:, None] * self._slopes
