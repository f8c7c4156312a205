"""Small problems that between them put a parameter everywhere. As a script, prints their values and gradients."""

import json

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI

from pdeopt.problems import Dirichlet, Misfit, OverTime, Parameter, PdeProblem, Prior, TimeSteps

POINTS = [(0.3, 0.4), (0.5, 0.5), (1.0, 0.75)]


def square(comm=MPI.COMM_WORLD, n=6, element=("Lagrange", 1)):
    msh = mesh.create_unit_square(comm, n, n)
    V = fem.functionspace(msh, element)
    return msh, fem.Function(V), ufl.TestFunction(V), ufl.SpatialCoordinate(msh)


def left(x):
    return np.isclose(x[0], 0)


def bottom(x):
    return np.isclose(x[1], 0)


def contract(comm, n=6, **options):
    msh, u, v, x = square(comm, n)
    facets = mesh.locate_entities_boundary(msh, 1, bottom)
    k = Parameter(msh, "k", 0.1, 10.0)
    F = ((1 + k * u**2) * ufl.dot(ufl.grad(u), ufl.grad(v)) - v) * ufl.dx
    return PdeProblem(F, u, [Dirichlet(k * x[0], facets)], objective=(u - 1) ** 2 * ufl.dx, parameters=[k], **options)


def unsymmetric(comm, n=6, **options):
    """A source that the mesh does not resolve, a Robin term, a jump penalty, and conditions that overlap."""
    msh, u, v, x = square(comm, n)
    w, normal = ufl.TrialFunction(u.function_space), ufl.FacetNormal(msh)
    k, centre = Parameter(msh, "k", 0.05, 0.5, log=True), Parameter(msh, "centre", [0.3, 0.3], [0.7, 0.7])
    hidden, side, floor = (Parameter(msh, name, -1, 1) for name in ("hidden", "side", "floor"))
    a = (k * ufl.dot(ufl.grad(w), ufl.grad(v)) + w.dx(0) * v) * ufl.dx + k**2 * w * v * ufl.ds
    a += 0.01 * k * ufl.jump(ufl.grad(w), normal) * ufl.jump(ufl.grad(v), normal) * ufl.dS
    L = 30 * ufl.exp(-ufl.dot(x - centre, x - centre) / 0.004) * v * ufl.dx
    bcs = [Dirichlet(hidden, left), Dirichlet(side**2 + x[1], left), Dirichlet(floor * (1 + k * x[0]), bottom)]
    objective = (u - k) ** 2 * ufl.dx + 2 * Misfit(u, points=POINTS, values=[1, 2, 3], sigma=2) + side * floor
    return PdeProblem(a == L, u, bcs, objective, **options)


def heat(comm, n=6, steps=7, memory=1e9):
    """Crank and Nicolson, with parameters in the operator, the source, the boundary and the initial state."""
    msh, u, v, x = square(comm, n)
    old, t, dt = fem.Function(u.function_space), fem.Constant(msh, 0.0), fem.Constant(msh, 0.7 / steps)
    k, a, b, c = (Parameter(msh, name, 0.2, 1) for name in "kabc")
    mean = (u + old) / 2
    F = ((u - old) / dt * v + k * ufl.dot(ufl.grad(mean), ufl.grad(v)) + mean.dx(1) * v - a**2 * x[0] * v) * ufl.dx
    readings = Misfit(u, points=POINTS, values=[1, 2, 3], times=[0.0, 0.234, 0.7])
    objective = OverTime((mean - a * t) ** 2 * ufl.dx) + u**2 * ufl.ds + readings
    time = TimeSteps(old, dt, steps, t=t, initial=c * ufl.sin(c * x[0]), memory=memory)
    return PdeProblem(F, u, Dirichlet(ufl.sin(b * t) * x[1], left), objective, time=time)


def reaction(comm, memory=1e9):
    """Two species in a mixed space, nonlinear, by BDF2."""
    cell = basix.CellType.triangle
    element = basix.ufl.mixed_element([basix.ufl.element("P", cell, degree) for degree in (2, 1)])
    msh, w, test, x = square(comm, 4, element)
    old, older = fem.Function(w.function_space), fem.Function(w.function_space)
    (u, s), (v, r) = ufl.split(w), ufl.split(test)
    rate, start = Parameter(msh, "rate", 0.5, 3), Parameter(msh, "start", 0.5, 1, size=2)
    F = (ufl.dot(3 * w - 4 * old + older, test) / 0.1 + ufl.inner(ufl.grad(w), ufl.grad(test))) * ufl.dx
    F += rate * u * s * (v - 2 * r) * ufl.dx
    time = TimeSteps([old, older], 0.05, 9, initial=[start[0] * x[0], start[1]], memory=memory)
    objective = Misfit(s, points=POINTS, values=1, times=[0.02, 0.2, 0.45]) + u**2 * ufl.dx
    return PdeProblem(F, w, [Dirichlet(0, left, w.function_space.sub(0))], objective, time=time)


def crowded(comm):
    """1,500 sensors: more than there could be Functions on two ranks. The boundary's value is a penalty."""
    msh, u, v, x = square(comm)
    k, q = Parameter(msh, "k", 0.1, 1), Parameter(msh, "q", 0, 2)
    F = (k * ufl.dot(ufl.grad(u), ufl.grad(v)) + u.dx(1) * v - q * x[0] * v) * ufl.dx + 1e12 * (u - q) * v * ufl.ds
    points = np.random.default_rng(0).random((1500, 2))
    return PdeProblem(F, u, [], Misfit(u, points=points, values=points[:, 0]))


def sensed(comm, timed=True):
    """Every kind of comparison, of fields that are not linear in the state and hold parameters, and a prior."""
    msh, u, v, x = square(comm)
    before, older, t = fem.Function(u.function_space), fem.Function(u.function_space), fem.Constant(msh, 0.0)
    k, wall, bump = (Parameter(msh, name, 0.5, 2) for name in ("k", "wall", "bump"))
    F = (k * (1 + u**2) * ufl.dot(ufl.grad(u), ufl.grad(v)) + (u.dx(0) - bump) * v) * ufl.dx
    if timed:
        F += (1 + x[0] * t) * (3 * u - 4 * before + older) * 5 * v * ufl.dx
    points = np.tile([(0.31, 0.43), (0.72, 0.19), (0.55, 0.83)], (2, 1))
    where = {"points": points, "times": [0, 0.13, 0.2, 0.27, 0.3, 0.1] if timed else None, "sigma": 0.2}
    objective = [
        Misfit(k * u.dx(0) * u + wall, values=np.arange(6) / 3, misfit="robust", background="per-sensor", **where),
        Misfit(u**2 + 1 + t, values=np.arange(1, 7), misfit="log", background="shared", **where),
        Prior(ufl.ln(k) * wall, 0.1, 0.5),
    ]
    steps = TimeSteps([before, older], 0.1, 3, t=t, initial=bump * x[1]) if timed else None
    return PdeProblem(F, u, [Dirichlet(wall * x[1] * (1 + t), left)], objective, time=steps)


CASES = {build.__name__: build for build in (contract, unsymmetric, heat, reaction, sensed, crowded)}


def somewhere(problem):
    lower, upper = problem.bounds.T
    return lower + (upper - lower) * np.random.default_rng(0).uniform(0.1, 0.4, len(lower))


def numbers(problem):
    with problem:
        x = somewhere(problem)
        return [problem.value(x), *problem.gradient(x), *(problem.jacobian(x).sum(axis=0) if problem.jacobian else ())]


if __name__ == "__main__":
    found = {name: numbers(build(MPI.COMM_WORLD)) for name, build in CASES.items()}
    found["long"] = numbers(heat(MPI.COMM_WORLD, steps=1500)) if MPI.COMM_WORLD.size < 3 else None
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
