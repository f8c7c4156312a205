"""A DOLFINx model whose operator changes with its parameters, so that each evaluation assembles and factorises.

-div(k grad u) = 1 on the unit square with u = 0 on its boundary, where log k is a sum of four modes. The objective is
half the squared distance of u from a target. The operator is symmetric, so the adjoint z uses the same factor.
"""

import numpy as np
import ufl
from dolfinx import fem, la, mesh
from dolfinx.fem import petsc
from mpi4py import MPI

CELLS = 320


class Conduction:
    bounds = ((-2, 2),) * 4

    def __init__(self, comm: MPI.Comm) -> None:
        msh = mesh.create_unit_square(comm, CELLS, CELLS)
        V = fem.functionspace(msh, ("Lagrange", 1))
        msh.topology.create_connectivity(1, 2)
        self.wall = fem.dirichletbc(
            0.0, fem.locate_dofs_topological(V, 1, mesh.exterior_facet_indices(msh.topology)), V
        )
        self.comm, self.p, self.z, u = comm, fem.Constant(msh, np.zeros(4)), fem.Function(V), fem.Function(V)
        (x, y), v, dx = ufl.SpatialCoordinate(msh), ufl.TestFunction(V), ufl.dx(degree=2)
        modes = [1, x - 0.5, y - 0.5, 4 * (x - 0.5) * (y - 0.5)]
        k = ufl.exp(sum(self.p[i] * mode for i, mode in enumerate(modes)))
        miss = u - x**2 * (1 - x) * y * (1 - y)
        self.forward = petsc.LinearProblem(
            k * ufl.dot(ufl.grad(ufl.TrialFunction(V)), ufl.grad(v)) * dx,
            v * dx,
            bcs=[self.wall],
            u=u,
            petsc_options_prefix="conduction_",
            petsc_options={"ksp_type": "preonly", "pc_type": "lu", "ksp_error_if_not_converged": True},
        )
        self.objective, self.load = fem.form(miss**2 / 2 * dx), fem.form(miss * v * dx)
        self.slopes = fem.form([-mode * k * ufl.dot(ufl.grad(u), ufl.grad(self.z)) * dx for mode in modes])

    def value(self, x: np.ndarray) -> float:
        self.p.value = x
        self.forward.solve()
        return self.comm.allreduce(fem.assemble_scalar(self.objective))

    def gradient(self, x: np.ndarray) -> np.ndarray:
        load = fem.assemble_vector(self.load)
        load.scatter_reverse(la.InsertMode.add)
        self.wall.set(load.array)
        self.forward.solver.solve(load.petsc_vec, self.z.x.petsc_vec)
        self.z.x.scatter_forward()
        return self.comm.allreduce(np.array([fem.assemble_scalar(slope) for slope in self.slopes]))


def build(comm: MPI.Comm) -> Conduction:
    return Conduction(comm)
