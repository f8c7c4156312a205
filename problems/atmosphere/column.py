"""Transport in the vertical plane along the wind, solved as a sensor's adjoint.

C(s, z) is the concentration summed across the wind, at the distance s downwind of a source of unit strength at the
height h. Diffusion along the wind is neglected, and nothing passes the ground or the top. Strong form:

    u(z) ∂C/∂s = ∂/∂z (K(z) ∂C/∂z),        u C = δ(z - h) at s = 0

The adjoint g of a sensor at the height z obeys the same equation, with s counted upwind and u g = δ at the sensor. Its
value at (s, h) is what the sensor reads of a source there. Weak form, with linear elements and a lumped mass:

    M dg/ds + A g = 0,        M = diag(∫ u w dz),        A = ∫ K v' w' dz

Lumping keeps g positive however thin the plume. With the modes A φ = λ M φ, the solution is exact in s:

    g(s, h) = Σ φ(z) φ(h) exp(-λ s)
"""

from collections.abc import Callable
from dataclasses import dataclass

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from scipy.linalg import eigh_tridiagonal

type Profile = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Modes:
    """The solution for one pair of profiles, on n nodes."""

    nodes: np.ndarray  # (n,) heights.
    decay: np.ndarray  # (n,) λ, per metre.
    shapes: np.ndarray  # (n, n) φ, with a row for each node.

    def adjoint(self, sensors: np.ndarray, sources: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Return g in s/m², with an axis for each argument: the sensors' heights, the sources' heights and s."""
        products = self._at(sensors)[:, None] * self._at(sources)
        # Underflow is slow, and exp(-50) is already lost in the rounding of the sum.
        return products @ np.exp(-np.minimum(np.outer(self.decay, distances), 50))

    def _at(self, heights: np.ndarray) -> np.ndarray:
        place = np.interp(heights, self.nodes, np.arange(len(self.nodes)))
        cell = np.minimum(place.astype(int), len(self.nodes) - 2)
        share = (place - cell)[:, None]
        return (1 - share) * self.shapes[cell] + share * self.shapes[cell + 1]


class Column:
    """A mesh of the air from the ground upwards, with increasing `nodes`. Each rank has its own."""

    def __init__(self, nodes: np.ndarray) -> None:
        self.nodes = nodes
        cells = np.arange(len(nodes) - 1)[:, None] + np.arange(2)
        geometry = ufl.Mesh(basix.ufl.element("Lagrange", "interval", 1, shape=(1,)))
        line = mesh.create_mesh(MPI.COMM_SELF, cells, geometry, nodes[:, None])
        V, Q = fem.functionspace(line, ("Lagrange", 1)), fem.functionspace(line, ("DG", 0))
        self._upwards = np.argsort(V.tabulate_dof_coordinates()[:, 0])
        self._midpoints = Q.tabulate_dof_coordinates()[:, 0]
        self._u, self._K = fem.Function(Q), fem.Function(Q)
        v, w = ufl.TrialFunction(V), ufl.TestFunction(V)
        self._mass = fem.form(self._u * w * ufl.dx)
        self._stiffness = fem.form(self._K * v.dx(0) * w.dx(0) * ufl.dx)

    def solve(self, wind: Profile, diffusivity: Profile) -> Modes:
        """Return the modes for positive profiles, which are taken at the cells' midpoints."""
        self._u.x.array[:], self._K.x.array[:] = wind(self._midpoints), diffusivity(self._midpoints)
        order = self._upwards
        root = np.sqrt(fem.assemble_vector(self._mass).array[order])
        A = fem.assemble_matrix(self._stiffness).to_dense()
        decay, vectors = eigh_tridiagonal(A[order, order] / root**2, A[order[1:], order[:-1]] / (root[1:] * root[:-1]))
        decay[0] = 0.0  # The well-mixed state lasts for ever; rounding would let it grow or fade.
        return Modes(self.nodes, decay, vectors / root[:, None])
