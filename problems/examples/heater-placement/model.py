"""Place two heaters so that a Gmsh part warms up evenly (transient).

An aluminium bracket should follow a ramp of 30 K in two minutes, while its clamp stays cold. u is the rise in kelvin.
"""

from pathlib import Path

import ufl
from dolfinx import fem
from mpi4py import MPI

from pdeopt.meshes import read_domain
from pdeopt.problems import Dirichlet, OverTime, Parameter, PdeProblem, TimeSteps

INPUTS = ["bracket.geo"]

THICKNESS = 0.003  # m
CAPACITY = 2.4e6 * THICKNESS  # J / (m² K)
CONDUCTANCE = 200 * THICKNESS  # W / K
COOLING = 20.0  # W / (m² K), to the air on both faces
WIDTH = 0.008  # m, of a heater


def build(comm: MPI.Comm) -> PdeProblem:
    part = read_domain(comm, Path(__file__).parent / "bracket.geo")
    msh = part.mesh
    V = fem.functionspace(msh, ("Lagrange", 1))
    u, previous, v = fem.Function(V, name="warming"), fem.Function(V), ufl.TestFunction(V)
    x, t, dt = ufl.SpatialCoordinate(msh), fem.Constant(msh, 0.0), 4.0

    left = Parameter(msh, "left", [0.02, 0.02], [0.07, 0.08])
    right = Parameter(msh, "right", [0.13, 0.02], [0.18, 0.08])
    watts = Parameter(msh, "watts", 0, 100, size=2)

    def heater(centre: Parameter) -> ufl.classes.Expr:
        return ufl.exp(-ufl.dot(x - centre, x - centre) / (2 * WIDTH**2)) / (2 * ufl.pi * WIDTH**2)

    source = watts[0] * heater(left) + watts[1] * heater(right)
    F = (CAPACITY * (u - previous) / dt + COOLING * u) * v * ufl.dx
    F += CONDUCTANCE * ufl.dot(ufl.grad(u), ufl.grad(v)) * ufl.dx - source * v * ufl.dx
    return PdeProblem(
        F,
        u,
        [Dirichlet(0, part.boundary("clamp"))],
        objective=OverTime((u - 30 * t / 120) ** 2 * ufl.dx),
        parameters=[left, right, watts],
        time=TimeSteps(previous, dt, steps=30, t=t),
    )
