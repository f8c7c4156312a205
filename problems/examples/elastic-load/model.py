"""Find where a beam is loaded, and how hard, from its displacements (vector space).

A steel cantilever of 1 m by 0.2 m, in plane stress. The readings come from this model on a mesh four times as fine,
with a force of (20, -50) kN for each metre of thickness at 0.62 m.
"""

from pathlib import Path

import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI

from pdeopt.problems import Dirichlet, Misfit, Parameter, PdeProblem

INPUTS = ["horizontal.csv", "vertical.csv"]

YOUNG, POISSON = 210e9, 0.3
WIDTH = 0.04  # m, of the patch that carries the load


def stress(u: fem.Function) -> ufl.classes.Expr:
    strain = ufl.sym(ufl.grad(u))
    return YOUNG / (1 - POISSON**2) * ((1 - POISSON) * strain + POISSON * ufl.tr(strain) * ufl.Identity(2))


def build(comm: MPI.Comm) -> PdeProblem:
    msh = mesh.create_rectangle(comm, [(0, 0), (1, 0.2)], (40, 8))
    V = fem.functionspace(msh, ("Lagrange", 2, (2,)))
    u, v, x = fem.Function(V, name="displacement"), ufl.TestFunction(V), ufl.SpatialCoordinate(msh)
    top = mesh.locate_entities_boundary(msh, 1, lambda x: np.isclose(x[1], 0.2))
    ds = ufl.Measure("ds", msh, subdomain_data=mesh.meshtags(msh, 1, top, 1))

    position = Parameter(msh, "position", 0.15, 0.85)
    force = Parameter(msh, "force", -100e3, 100e3, size=2)

    patch = ufl.exp(-((x[0] - position) ** 2) / (2 * WIDTH**2)) / (WIDTH * np.sqrt(2 * np.pi))
    F = ufl.inner(stress(u), ufl.grad(v)) * ufl.dx - patch * ufl.dot(force, v) * ds(1)
    clamp = Dirichlet((0, 0), lambda x: np.isclose(x[0], 0))
    here = Path(__file__).parent
    misfit = Misfit(u[0], here / "horizontal.csv") + Misfit(u[1], here / "vertical.csv")
    return PdeProblem(F, u, [clamp], objective=misfit, parameters=[position, force])
