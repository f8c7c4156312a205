"""Locate a source with an adjoint that is written by hand, in plain DOLFINx.

State:      -0.1 laplace(u) + wind · grad(u) = f(centre), and u = 0 on the boundary
Objective:  J = 1/2 integral (u - target)², where the target is the state for a centre at (0.3, 0.6)
Adjoint:    a(v, z) = integral (u - target) v, for all v
Gradient:   dJ/dcentre = integral z df/dcentre

Write `a` in place of `ufl.adjoint(a)`, and `pdeopt check model.py` says what is wrong.
"""

import numpy as np
import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import LinearProblem
from mpi4py import MPI

WIDTH = 0.08
LU = {"ksp_type": "preonly", "pc_type": "lu", "ksp_error_if_not_converged": True}


class Source:
    names = ("x", "y")
    bounds = ((0.1, 0.9), (0.1, 0.9))

    def __init__(self, comm: MPI.Comm) -> None:
        msh = mesh.create_unit_square(comm, 32, 32)
        V = fem.functionspace(msh, ("Lagrange", 1))
        w, v, x = ufl.TrialFunction(V), ufl.TestFunction(V), ufl.SpatialCoordinate(msh)
        u, z, target = fem.Function(V), fem.Function(V), fem.Function(V)
        edge = mesh.locate_entities_boundary(msh, 1, lambda x: np.full(x.shape[1], True))
        bcs = [fem.dirichletbc(0.0, fem.locate_dofs_topological(V, 1, edge), V)]
        dx = ufl.dx(degree=4)  # the same for the source and its derivatives

        self.comm, self.centre = comm, fem.Constant(msh, (0.3, 0.6))
        f = ufl.exp(-ufl.dot(x - self.centre, x - self.centre) / (2 * WIDTH**2)) / WIDTH**2
        a = (0.1 * ufl.dot(ufl.grad(w), ufl.grad(v)) + ufl.dot(ufl.as_vector([1, 0.3]), ufl.grad(w)) * v) * dx
        shared = {"bcs": bcs, "petsc_options": LU}
        self.state = LinearProblem(a, f * v * dx, u=u, petsc_options_prefix="state_", **shared)
        self.adjoint = LinearProblem(ufl.adjoint(a), (u - target) * v * dx, u=z, petsc_options_prefix="z_", **shared)
        self.objective = fem.form((u - target) ** 2 / 2 * dx)
        self.partials = [fem.form(z * f * (x[i] - self.centre[i]) / WIDTH**2 * dx) for i in range(2)]
        target.x.array[:] = self.state.solve().x.array

    def value(self, x: np.ndarray) -> float:
        self.centre.value = x
        self.state.solve()
        return self.comm.allreduce(fem.assemble_scalar(self.objective))

    def gradient(self, x: np.ndarray) -> np.ndarray:
        """Always follows `value` at the same x, so the state is in place."""
        self.adjoint.solve()
        return self.comm.allreduce(np.array([fem.assemble_scalar(form) for form in self.partials]))


def build(comm: MPI.Comm) -> Source:
    return Source(comm)
