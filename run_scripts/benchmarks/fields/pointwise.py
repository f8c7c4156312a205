"""What a limit at every node costs the search for a field.

python run_scripts/benchmarks/fields/pointwise.py [NAME ...]
"""

import sys

import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from ufl import dot, ds, dx, grad

import pdeopt
from pdeopt.problems import Constraint, Dirichlet, Field, OverTime, PdeProblem, Pointwise, TimeSteps

WALLS = Dirichlet(0, lambda x: np.full(x.shape[1], True))
LEFT = Dirichlet(0, lambda x: np.isclose(x[0], 0))


def plate(cells: int, dim: int = 2) -> tuple[fem.Function, ufl.Argument, ufl.SpatialCoordinate]:
    create = mesh.create_unit_square if dim == 2 else mesh.create_unit_cube
    V = fem.functionspace(create(MPI.COMM_SELF, *[cells] * dim), ("Lagrange", 1))
    return fem.Function(V), ufl.TestFunction(V), ufl.SpatialCoordinate(V.mesh)


def source(cost: float = 1e-4, lower: float | None = None, cells: int = 32) -> PdeProblem:
    u, v, x = plate(cells)
    f = Field(u.function_space, "f", lower)
    objective = ((u - ufl.sin(ufl.pi * x[0]) * ufl.sin(ufl.pi * x[1])) ** 2 + cost * f**2) * dx(degree=4)
    limit = Constraint(Pointwise(u), upper=0.6)
    return PdeProblem((dot(grad(u), grad(v)) - f * v) * dx, u, WALLS, objective, constraints=limit)


def cheap_source() -> PdeProblem:
    return source(cost=1e-6, lower=0)


def boundary_flux() -> PdeProblem:
    u, v, x = plate(32)
    g = Field(u.function_space, "g", -5, 5)
    F = (dot(grad(u), grad(v)) + (u + 3 * u.dx(0)) * v) * dx - g * v * ds
    limit = Constraint(Pointwise(u), lower=0.2, upper=0.9)
    return PdeProblem(F, u, [], (u - 1.3 * x[0] * x[1]) ** 2 * dx + 1e-3 * g**2 * ds, constraints=limit)


def conductor() -> PdeProblem:
    u, v, x = plate(24)
    k = Field(u.function_space, "k", 0.1, 5, start=2)
    F = (k * dot(grad(u), grad(v)) - (1 + x[1]) * v) * dx
    limit = Constraint(Pointwise(u), upper=0.5)
    return PdeProblem(F, u, LEFT, (k + 1e-3 * dot(grad(k), grad(k))) * dx, constraints=limit)


def radiating() -> PdeProblem:
    u, v, x = plate(28)
    f = Field(fem.functionspace(u.function_space.mesh, ("DG", 0)), "f", 0, 40, start=1)
    F = (dot(grad(u), grad(v)) + (5 * u**3 - f) * v) * dx
    limit = Constraint(Pointwise(u - 0.3 * x[1]), upper=0.7)
    return PdeProblem(F, u, LEFT, ((u - 1) ** 2 + 1e-4 * f**2) * dx, constraints=limit)


def warming() -> PdeProblem:
    u, v, x = plate(10)
    old, f = fem.Function(u.function_space), Field(u.function_space, "f", in_time=True)
    F = (((u - old) / 0.05 - f) * v + 0.2 * dot(grad(u), grad(v))) * dx
    objective, limit = OverTime(((u - 1.5 * x[0]) ** 2 + 1e-3 * f**2) * dx), Constraint(Pointwise(u), upper=1)
    return PdeProblem(F, u, LEFT, objective, time=TimeSteps(old, 0.05, 8), constraints=limit)


def least_heating() -> PdeProblem:
    u, v, _ = plate(8, dim=3)
    f = Field(u.function_space, "f")
    limit = Constraint(Pointwise(u, where=lambda x: (abs(x - 0.5) < 0.26).all(axis=0)), lower=1)
    return PdeProblem((dot(grad(u), grad(v)) - f * v) * dx, u, WALLS, f**2 * dx, constraints=limit)


def slope() -> PdeProblem:
    u, v, _ = plate(20)
    f = Field(u.function_space, "f")
    limit = Constraint(Pointwise(dot(grad(u), grad(u))), upper=4)
    F = (dot(grad(u), grad(v)) - f * v) * dx
    return PdeProblem(F, u, WALLS, ((u - 1) ** 2 + 1e-4 * f**2) * dx, constraints=limit)


CASES = source, cheap_source, boundary_flux, conductor, radiating, warming, least_heating, slope

if __name__ == "__main__":
    cases = {build.__name__: build for build in CASES}
    print("case | evaluations | objective | largest violation")
    for name in sys.argv[1:] or cases:
        with cases[name]() as problem:
            result = pdeopt.minimize(problem)
        print(f"{name} | {result.nfev} | {result.fun:.8g} | {result.maxcv:.0e}")
