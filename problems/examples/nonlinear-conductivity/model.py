"""Identify a conductivity that rises with temperature, from nine thermometers (nonlinear).

The conductivity is k (1 + beta u). The readings are those of the exact solution for k = 0.7 and beta = 1.5, which
Kirchhoff's transform gives: k (u + beta u² / 2) = 2 sin(pi x) sin(pi y).
"""

from pathlib import Path

import ufl
from dolfinx import fem, mesh
from mpi4py import MPI

from pdeopt.problems import Dirichlet, Misfit, Parameter, PdeProblem

INPUTS = ["readings.csv"]


def build(comm: MPI.Comm) -> PdeProblem:
    msh = mesh.create_unit_square(comm, 16, 16)
    V = fem.functionspace(msh, ("Lagrange", 2))
    u, v, x = fem.Function(V, name="temperature"), ufl.TestFunction(V), ufl.SpatialCoordinate(msh)

    k = Parameter(msh, "k", 0.1, 10, log=True)
    beta = Parameter(msh, "beta", 0, 5)

    heating = 4 * ufl.pi**2 * ufl.sin(ufl.pi * x[0]) * ufl.sin(ufl.pi * x[1])
    F = k * (1 + beta * u) * ufl.dot(ufl.grad(u), ufl.grad(v)) * ufl.dx - heating * v * ufl.dx
    cold = Dirichlet(0, lambda x: True)
    return PdeProblem(F, u, [cold], objective=Misfit(u, Path(__file__).parent / "readings.csv"), parameters=[k, beta])
