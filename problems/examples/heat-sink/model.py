"""Lay out a conductor that cools an evenly heated plate (topology, with a volume limit and a continuation).

The density a is 1 in the conductor and 0 elsewhere. Its power p makes values in between a waste of material, and is
raised in steps, since a high power has many poor optima. Try --starts 4, which finds other trees.
"""

import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI

from pdeopt.problems import Constraint, Dirichlet, Field, PdeProblem

HEATING, INSULATOR = 0.01, 1e-3  # The conductor's conductivity is 1.
VOLUME = 0.3
ROUGHNESS = 3e-8  # Its price keeps the branches wider than the cells.


def sink(x: np.ndarray) -> np.ndarray:
    return np.isclose(x[0], 0) & (np.abs(x[1] - 0.5) < 0.11)


def build(comm: MPI.Comm) -> PdeProblem:
    msh = mesh.create_unit_square(comm, 80, 80)
    V = fem.functionspace(msh, ("Lagrange", 1))
    T, v = fem.Function(V, name="temperature"), ufl.TestFunction(V)
    a, p = Field(V, "density", lower=0, upper=1, start=VOLUME), fem.Constant(msh, 1.0)

    k, dx = INSULATOR + (1 - INSULATOR) * a**p, ufl.dx(degree=2)
    F = (k * ufl.dot(ufl.grad(T), ufl.grad(v)) - HEATING * v) * dx
    return PdeProblem(
        F,
        T,
        Dirichlet(0, sink),
        objective={"compliance": HEATING * T * dx, "roughness": ROUGHNESS * ufl.dot(ufl.grad(a), ufl.grad(a)) * dx},
        constraints=[Constraint(a * dx, upper=VOLUME, name="volume")],
        continuation={p: [2, 3]},
    )
