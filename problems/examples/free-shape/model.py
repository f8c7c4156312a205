"""Find the cross-section of a given area that is stiffest in torsion (a free shape).

Prandtl's stress function has -Δu = 2, and u = 0 on the edge. The rigidity is 2 ∫ u. Saint-Venant's answer is the disc,
with a rigidity of area² / 2π, which is π/2 here. The search starts from a lopsided bar with three lobes.
"""

import math
from pathlib import Path

import ufl
from dolfinx import fem
from mpi4py import MPI

from pdeopt.meshes import read_domain
from pdeopt.problems import Constraint, Dirichlet, Field, PdeProblem

INPUTS = ["bar.geo"]


def build(comm: MPI.Comm) -> PdeProblem:
    msh = read_domain(comm, Path(__file__).parent / "bar.geo").mesh
    V = fem.functionspace(msh, ("Lagrange", 1))
    u, v, dx = fem.Function(V, name="stress function"), ufl.TestFunction(V), ufl.dx(msh)
    move = Field(fem.functionspace(msh, ("Lagrange", 1, (2,))), "displacement")

    edge = Dirichlet(0, lambda x: True)
    F = (ufl.dot(ufl.grad(u), ufl.grad(v)) - 2 * v) * dx
    area = Constraint(1 * dx, lower=math.pi, upper=math.pi, name="area")
    return PdeProblem(F, u, edge, objective=-2 * u * dx, constraints=[area], displacement=move)
