"""Shape the inflow of a channel to make up for a side jet (Stokes, mixed space).

The flow should stay as close as it can to the parabola that it would have without the jet. The three parameters are
the inflow's rate, its lean to one side and its peakedness, and they stand in the Dirichlet data alone.
"""

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI

from pdeopt.problems import Dirichlet, Parameter, PdeProblem


def build(comm: MPI.Comm) -> PdeProblem:
    msh = mesh.create_rectangle(comm, [(0, 0), (2, 1)], (24, 12))
    velocity = basix.ufl.element("Lagrange", msh.basix_cell(), 2, shape=(2,))
    pressure = basix.ufl.element("Lagrange", msh.basix_cell(), 1)
    W = fem.functionspace(msh, basix.ufl.mixed_element([velocity, pressure]))
    w = fem.Function(W, name="velocity, pressure")
    (u, p), (v, q), (x, y) = ufl.split(w), ufl.TestFunctions(W), ufl.SpatialCoordinate(msh)

    rate, lean, peak = (Parameter(msh, name, -2, 2) for name in ("rate", "lean", "peak"))

    parabola, s = 6 * y * (1 - y), 2 * y - 1
    inflow = parabola * (rate + lean * s + peak * (1 - 5 * s**2))  # `rate` is the flux: the other shapes carry none
    jet = ufl.max_value(0, 1 - 16 * (x - 0.5) ** 2)  # a flux of 1/3
    conditions = [
        Dirichlet((0, 0), lambda x: np.isclose(x[1], 1), W.sub(0)),
        Dirichlet((0, jet), lambda x: np.isclose(x[1], 0), W.sub(0)),
        Dirichlet((inflow, 0), lambda x: np.isclose(x[0], 0), W.sub(0)),
    ]
    F = (ufl.inner(ufl.grad(u), ufl.grad(v)) - p * ufl.div(v) - q * ufl.div(u)) * ufl.dx
    objective = ((u[0] - parabola) ** 2 + u[1] ** 2) * ufl.dx
    return PdeProblem(F, w, conditions, objective=objective, parameters=[rate, lean, peak])
