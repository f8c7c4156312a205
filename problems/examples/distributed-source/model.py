"""Find the bounded, distributed heating that gives a plate a wanted temperature (a Field).

Minimise 1/2 ∫ (u - wanted)² + α/2 ∫ f², where -Δu = f, u = 0 on the edge, and 0 <= f <= 60.
"""

import ufl
from dolfinx import fem, mesh
from mpi4py import MPI

from pdeopt.problems import Dirichlet, Field, PdeProblem

ALPHA = 1e-6  # the price of heating


def build(comm: MPI.Comm) -> PdeProblem:
    msh = mesh.create_unit_square(comm, 64, 64)
    V = fem.functionspace(msh, ("Lagrange", 1))
    u, v = fem.Function(V, name="temperature"), ufl.TestFunction(V)
    f = Field(fem.functionspace(msh, ("DG", 0)), "heating", lower=0, upper=60, start=0)

    x, y = ufl.SpatialCoordinate(msh)
    wanted = ufl.sin(ufl.pi * x) * ufl.sin(ufl.pi * y) * (0.7 + 0.3 * ufl.cos(3 * ufl.pi * x) * y)
    F = (ufl.dot(ufl.grad(u), ufl.grad(v)) - f * v) * ufl.dx
    objective = {"mismatch": (u - wanted) ** 2 / 2 * ufl.dx(degree=4), "cost": ALPHA / 2 * f**2 * ufl.dx}
    return PdeProblem(F, u, Dirichlet(0, lambda x: True), objective)
