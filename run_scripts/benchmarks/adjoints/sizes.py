"""Each feature of `PdeProblem` at its usual size and at ten times it, in CPU seconds of one rank.

python run_scripts/benchmarks/adjoints/sizes.py [NAME[:SIZE] ...]

The set-up runs from the model's first line to the first derivatives, with the compiled forms in the cache. An
evaluation is the least time for the values and the derivatives of the objective and of all the constraints.
"""

import sys
import time
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from ufl import dot, dx, grad

from pdeopt.problems import (
    Constraint,
    Dirichlet,
    Field,
    Integral,
    Misfit,
    OverTime,
    Parameter,
    PdeProblem,
    Pointwise,
    TimeSteps,
)

WALL = Dirichlet(0, lambda x: np.isclose(x[0], 0))


class Plate:
    """The parts from which every case is made: -div(k grad u) = f on a square."""

    def __init__(self, cells: int = 16) -> None:
        self.mesh = mesh.create_unit_square(MPI.COMM_SELF, cells, cells)
        self.V = fem.functionspace(self.mesh, ("Lagrange", 1))
        self.u, self.v, self.x = fem.Function(self.V), ufl.TestFunction(self.V), ufl.SpatialCoordinate(self.mesh)
        self.k = Parameter(self.mesh, "k", 0.5, 2, size=2)

    def form(self, f: ufl.classes.Expr | float = 1.0, u: fem.Function | None = None) -> ufl.Form:
        k = self.k[0] + self.k[1] * self.x[0]
        return (k * dot(grad(self.u if u is None else u), grad(self.v)) - f * self.v) * dx(degree=2)

    def bumps(self, count: int) -> list[ufl.classes.Expr]:
        offsets = (self.x - fem.Constant(self.mesh, place) for place in np.random.default_rng(0).random((count, 2)))
        return [ufl.exp(-20 * dot(offset, offset)) for offset in offsets]

    def in_time(self, steps: int, f: ufl.classes.Expr | float = 1.0) -> tuple[ufl.Form, TimeSteps]:
        old, dt = fem.Function(self.V), fem.Constant(self.mesh, 1 / steps)
        return self.form(f - (self.u - old) / dt), TimeSteps(old, dt, steps)


def unknowns(n: int) -> PdeProblem:
    p = Plate(round(n**0.5))
    limit = Constraint(Pointwise(p.u), upper=1)
    return PdeProblem(p.form(Field(p.V, "f", start=1)), p.u, WALL, p.u**2 * dx, constraints=limit)


def moving_nodes(n: int) -> PdeProblem:
    p = Plate(round(n**0.5))
    move = Field(fem.functionspace(p.mesh, ("Lagrange", 1, (2,))), "move")
    return PdeProblem(p.form(), p.u, WALL, p.u**2 * dx, displacement=move)


def parameters_in_a_source(n: int) -> PdeProblem:
    p = Plate()
    f = dot(Parameter(p.mesh, "c", 0, 1, size=n), ufl.as_vector([ufl.sin(i * p.x[0]) for i in range(1, n + 1)]))
    return PdeProblem(p.form(f), p.u, WALL, p.u**2 * dx)


def parameters_on_a_wall(n: int) -> PdeProblem:
    p = Plate(64)
    g = dot(Parameter(p.mesh, "c", 0, 1, size=n), ufl.as_vector([ufl.sin(i * p.x[1]) for i in range(1, n + 1)]))
    return PdeProblem(p.form(), p.u, Dirichlet(g, WALL.facets), p.u**2 * dx)


def separate_parameters(n: int) -> PdeProblem:
    p = Plate()
    others = [Parameter(p.mesh, f"c{i}", 0, 1) for i in range(n)]
    return PdeProblem(p.form(), p.u, WALL, [p.u**2 * dx, sum((a - b) ** 2 for a, b in pairwise(others))])


def free_constraints(n: int) -> PdeProblem:
    p = Plate()
    limits = [Constraint(ufl.cos(i) * p.k[0] + ufl.sin(i) * p.k[1] ** 2, upper=5) for i in range(n)]
    return PdeProblem(p.form(), p.u, WALL, p.u**2 * dx, constraints=limits)


def constraints_on_the_state(n: int) -> PdeProblem:
    p = Plate()
    limits = [Constraint(bump * p.u * dx, upper=1) for bump in p.bumps(n)]
    return PdeProblem(p.form(), p.u, WALL, p.u**2 * dx, constraints=limits)


def integrals(n: int) -> PdeProblem:
    p = Plate()
    return PdeProblem(p.form(), p.u, WALL, sum((Integral(bump * p.u * dx) - 0.1) ** 2 for bump in p.bumps(n)))


def load_cases(n: int) -> PdeProblem:
    p = Plate()
    states = [fem.Function(p.V) for _ in range(n)]
    forms = [p.form(bump, u) for bump, u in zip(p.bumps(n), states, strict=True)]
    return PdeProblem(forms, states, [WALL] * n, [u**2 * dx for u in states])


def load_cases_in_one_form(n: int) -> PdeProblem:
    p = Plate()
    states = [fem.Function(p.V) for _ in range(n)]
    forms = [p.form(bump, u) for bump, u in zip(p.bumps(n), states, strict=True)]
    return PdeProblem(forms, states, [WALL] * n, sum(u**2 * dx for u in states))


def chained_equations(n: int) -> PdeProblem:
    p = Plate()
    states = [fem.Function(p.V) for _ in range(n)]
    forms = [p.form(f, u) for f, u in pairwise([1.0, *states])]
    return PdeProblem(forms, states, [WALL] * n, states[-1] ** 2 * dx)


def time_steps(n: int) -> PdeProblem:
    p = Plate()
    F, steps = p.in_time(n, Field(p.V, "f", start=1, in_time=True))
    return PdeProblem(F, p.u, WALL, OverTime(p.u**2 * dx), time=steps, constraints=Constraint(Pointwise(p.u), upper=1))


def readings(n: int) -> PdeProblem:
    p = Plate(64)
    return PdeProblem(p.form(), p.u, WALL, Misfit(p.u, points=np.random.default_rng(0).random((n, 2)), values=0.1))


def readings_in_time(n: int) -> PdeProblem:
    """A hundred sensors are read at every step."""
    p, count = Plate(), n // 100
    F, steps = p.in_time(count)
    points, times = np.tile(np.random.default_rng(0).random((100, 2)), (count, 1)), (np.arange(n) // 100 + 1) / count
    return PdeProblem(F, p.u, WALL, Misfit(p.u, points=points, times=times, values=0.1), time=steps)


USUAL: dict[Callable[[int], PdeProblem], int] = {
    unknowns: 4000,
    moving_nodes: 4000,
    parameters_in_a_source: 20,
    parameters_on_a_wall: 20,
    separate_parameters: 80,
    free_constraints: 200,
    constraints_on_the_state: 30,
    integrals: 50,
    load_cases: 20,
    load_cases_in_one_form: 10,
    chained_equations: 20,
    time_steps: 100,
    readings: 5000,
    readings_in_time: 30_000,
}


def evaluate(problem: PdeProblem, factor: float) -> None:
    if design := problem.design:
        x = factor * np.concatenate([control.start + 1e-4 for control in design.controls])
        design.gradient(x, 1.0, None, design.evaluate(x).rows)
        return
    x = factor * problem.bounds.mean(axis=1)
    problem.value(x)
    problem.constraint_jacobian(x)
    problem.free_constraints(x)


def seconds(build: Callable[[int], PdeProblem], size: int) -> np.ndarray:
    """Return those of the set-up and of an evaluation."""
    stamps = [time.process_time()]
    with build(size) as problem:
        for factor in 1.0, 1.3, 0.7:
            evaluate(problem, factor)
            stamps.append(time.process_time())
    return np.array([stamps[1] - stamps[0], np.diff(stamps)[1:].min()])


def main() -> None:
    builds = {build.__name__: build for build in USUAL}
    print("feature | size | set-up, s | at ten times | ratio | evaluation, ms | at ten times | ratio")
    for name, _, given in (each.partition(":") for each in sys.argv[1:] or builds):
        size = int(given or USUAL[builds[name]])
        small, large = (min((seconds(builds[name], n) for _ in range(2)), key=sum) for n in (size, 10 * size))
        columns = (f"{a:.3g} | {b:.3g} | {b / a:.1f}" for a, b in zip(small * [1, 1e3], large * [1, 1e3], strict=True))
        print(name.replace("_", " "), f"{size:,}", *columns, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
