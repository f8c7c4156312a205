"""PdeProblem's value and gradient beside the floor: the same by bare calls of DOLFINx and PETSc, on one rank.

The floor checks nothing and keeps every state. It has PdeProblem's compiler flags and the fastest of several LU
packages, factorises only a matrix that has changed, and starts Newton's method from the last solution.
"""

import argparse
from dataclasses import replace

import basix.ufl
import numpy as np
import ufl
from cases import BOUNDS, CASES, DT, Case, misfit, race, square, with_pdeopt
from dolfinx import fem
from dolfinx.fem import petsc
from petsc4py import PETSc

from pdeopt.problems.pde.assembly import JIT

PACKAGES = ("petsc", "umfpack", "mumps")
USUAL, LARGE = 64, 203  # cells along a side: ten times the unknowns


def compiled(form: ufl.Form) -> fem.Form:
    return fem.form(form, jit_options=JIT)


def assembled(form: fem.Form) -> np.ndarray:
    return fem.assemble_vector(form).array


class Floor:
    def __init__(self, case: Case, n: int, package: str) -> None:
        V, x, facets = square(n)
        R = fem.functionspace(V.mesh, basix.ufl.real_element(V.mesh.basix_cell(), (3,)))
        u, old, z, p = fem.Function(V), fem.Function(V), fem.Function(V), fem.Function(R)
        v, trial = ufl.TestFunction(V), ufl.TrialFunction(V)
        self.case, self.u, self.old, self.z, self.p = case, u, old, z, p
        self.fixed = fem.locate_dofs_topological(V, 1, facets)
        self.heights = V.tabulate_dof_coordinates()[self.fixed, 1]

        transport = case.transport(u, old, v, p)
        jacobian = ufl.algorithms.expand_derivatives(ufl.derivative(transport, u, trial))
        self.operator_changes = p in jacobian.coefficients()
        self.transport, self.jacobian = compiled(transport), compiled(jacobian)
        self.source, self.objective = compiled(case.source(v, p, x)), compiled(misfit(u, x))
        self.objective_by_state = compiled(ufl.derivative(misfit(u, x), u, v))
        self.source_by_p = compiled(ufl.derivative(case.source(z, p, x), p))
        if self.operator_changes:
            self.transport_by_p = compiled(ufl.derivative(case.transport(u, old, z, p), p))
        self.mass = fem.assemble_matrix(compiled(trial * v / DT * ufl.dx)).to_scipy().copy()

        self.K = petsc.assemble_matrix(self.jacobian)
        self.K.assemble()
        self.A = self.K.copy()
        self.x, self.b = self.A.createVecs()
        self.ksp = PETSc.KSP().create(self.A.comm)
        self.ksp.setOperators(self.A)
        self.ksp.setType("preonly")
        self.ksp.getPC().setType("lu")
        self.ksp.getPC().setFactorSolverType(package)
        if package == "mumps":
            self.ksp.getPC().setFactorSetUpSolverType()
            self.ksp.getPC().getFactorMatrix().setMumpsIcntl(7, 2)
        self.linearise()

    def linearise(self) -> None:
        self.K.zeroEntries()
        petsc.assemble_matrix(self.K, self.jacobian).assemble()
        self.K.copy(self.A, PETSc.Mat.Structure.SAME_NONZERO_PATTERN)
        self.A.zeroRowsColumns(self.fixed)

    def times(self, vector: np.ndarray, transpose: bool = False) -> np.ndarray:
        self.x.array[:] = vector
        (self.K.multTranspose if transpose else self.K.mult)(self.x, self.b)
        return self.b.array_r.copy()

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        self.b.array[:] = right
        self.b.array[self.fixed] = 0
        (self.ksp.solveTranspose if transpose else self.ksp.solve)(self.b, self.x)
        return self.x.array_r.copy()

    def newton(self, load: np.ndarray, edge: np.ndarray) -> None:
        u = self.u.x.array
        for _ in range(50):
            self.linearise()
            gap = np.zeros(len(u))
            gap[self.fixed] = (edge - u)[self.fixed]
            step = gap + self.solve(load - assembled(self.transport) - self.times(gap))
            u += step
            if np.linalg.norm(step) < 1e-6 * np.linalg.norm(u):  # which leaves an error of its square
                return

    def value(self, x: np.ndarray) -> float:
        case, u = self.case, self.u.x.array
        self.p.x.array[:] = x
        edge = np.zeros(len(u))
        edge[self.fixed] = case.edge(x, [None, self.heights])
        load = assembled(self.source)
        if case.linear:
            if self.operator_changes:
                self.linearise()
            load = load - self.times(edge)
        if case.steps:
            u[:] = 0
        self.states, total = [], 0.0
        for _ in range(case.steps or 1):
            if case.linear:
                u[:] = edge + self.solve(load + self.mass @ u if case.steps else load)
            else:
                self.old.x.array[:] = u
                self.newton(load, edge)
            self.states.append(u.copy())
            total += fem.assemble_scalar(self.objective)
        return total * (DT if case.steps else 1)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        case, z = self.case, self.z.x.array
        gradient, z_sum = np.zeros(3), np.zeros(len(z))
        z[:] = 0
        for state in reversed(self.states):
            self.u.x.array[:] = state
            load = assembled(self.objective_by_state)
            if case.steps:
                load = DT * load - self.mass @ z
            if not case.linear:
                self.linearise()
            z[:] = self.solve(-load, transpose=True)
            z_sum += z
            if self.operator_changes:
                gradient += assembled(self.transport_by_p)
            if case.moving_boundary:
                gradient[2] += (load + self.times(z, transpose=True))[self.fixed] @ self.heights
        z[:] = z_sum
        return gradient - assembled(self.source_by_p)


def compare(case: Case, n: int, points: np.ndarray, packages: tuple[str, ...] = PACKAGES) -> str:
    with with_pdeopt(case, n) as ours:
        seconds, difference = race([ours, *(Floor(case, n, package) for package in packages)], points)
    best = seconds[1:].argmin()
    floor = seconds[1 + best]
    times = f"{1e3 * seconds[0]:.1f} | {1e3 * floor:.1f} ({packages[best]})"
    return f"{n}² | {case.steps} | {times} | {seconds[0] / floor:.2f} | {difference:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=5)
    parser.add_argument("--only", default="", help="the cases whose names start with this")
    options = parser.parse_args()
    points = np.random.default_rng(2).uniform(*BOUNDS.T, (options.points + 1, len(BOUNDS)))
    print("problem | cells | steps | pdeopt, ms | floor, ms | ratio | largest relative difference")
    for name, case in CASES.items():
        for n in (USUAL, LARGE) if name.startswith(options.only) else ():
            print(f"{name} | {compare(case, n, points)}", flush=True)
    for n in (16, USUAL) if "long".startswith(options.only) else ():
        long = replace(CASES["transient, linear"], steps=5000)
        print(f"long transient, linear | {compare(long, n, points[:2], PACKAGES[:1])}", flush=True)


if __name__ == "__main__":
    main()
