"""A mesh whose nodes move from their places at rest, X, to x = X + d.

Every function moves along with its nodes. A derivative by d is therefore a material derivative. UFL gives it for a
form, but takes the size of a cell for a constant, so sizes are first written in the positions of the cell's corners.
"""

from functools import cached_property
from weakref import WeakKeyDictionary

import basix
import numpy as np
import scipy.sparse as sp
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from ufl import classes
from ufl.algorithms.apply_geometry_lowering import apply_geometry_lowering
from ufl.pullback import IdentityPullback

from pdeopt.errors import InputError, SolveFailed
from pdeopt.problems.fem.dofs import Dofs, rows_of_nodes
from pdeopt.problems.pde.spaces import leaves_of
from pdeopt.problems.pde.symbolic import Symbolic, at_zero, contents, derivative, substitute
from pdeopt.problems.pde.variables import Store, Variable

_SIZES = (classes.CellDiameter, classes.Circumradius, classes.MinCellEdgeLength, classes.MaxCellEdgeLength)
_WITHOUT_DERIVATIVE = (
    *_SIZES,
    *(classes.MinFacetEdgeLength, classes.MaxFacetEdgeLength, classes.FacetEdgeVectors),
    *(classes.CellOrigin, classes.FacetOrigin),
)

# The nodes at rest of each mesh that a problem has moved, and where it left them. The mesh keeps the optimal shape
# after a search, and yet the next problem on it must not add its displacement to the last one's.
_MOVED: WeakKeyDictionary[mesh.Mesh, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()


def nodes_at_rest(msh: mesh.Mesh) -> np.ndarray:
    is_as_left = msh in _MOVED and np.array_equal(_MOVED[msh][1], msh.geometry.x)
    return _MOVED[msh][0] if is_as_left else msh.geometry.x.copy()


def space_of_nodes(msh: mesh.Mesh) -> fem.FunctionSpace:
    """Return the vector fields that have a value at each node of the mesh."""
    return fem.functionspace(msh, msh.ufl_domain().ufl_coordinate_element())


def nodes_in(space: fem.FunctionSpace) -> np.ndarray:
    """Return the number that each of the mesh's nodes has in a `space_of_nodes`."""
    numbers = np.zeros(len(space.mesh.geometry.x), int)
    numbers[space.mesh.geometry.dofmaps[0]] = space.dofmap.list
    return numbers


class Geometry(Variable):
    """The displacement d. Putting a value into it moves the mesh, which must be at rest at first."""

    def __init__(self, function: fem.Function, store: Store) -> None:
        super().__init__(function, store)
        self._mesh = msh = store.mesh
        self.at_rest = msh.geometry.x.copy()
        self._node_of = nodes_in(self.space)

    def put(self, owned: np.ndarray) -> None:
        super().put(owned)
        self.move()

    def move(self) -> None:
        dim = self._mesh.geometry.dim
        self.rest()
        self._mesh.geometry.x[:, :dim] += self.function.x.array.reshape(-1, dim)[self._node_of]
        _MOVED[self._mesh] = self.at_rest, self._mesh.geometry.x.copy()

    def rest(self) -> None:
        """Put the nodes at X until the next `move`."""
        self._mesh.geometry.x[:] = self.at_rest

    def require_valid(self) -> None:
        """Fail if any cell has been turned inside out. The mesh is then left at rest."""
        with np.errstate(invalid="ignore"):
            sizes = np.linalg.det(self._jacobians_at_rest.swapaxes(-1, -2) @ self._jacobians(self._mesh.geometry.x))
        if count := self._mesh.comm.allreduce(np.count_nonzero(~(sizes > 0).all(axis=1)), MPI.SUM):
            self.rest()
            raise SolveFailed(f"the displacement inverts {count} of the mesh's cells")

    def derivative(self, item: Symbolic, direction: classes.Expr) -> Symbolic:
        x = ufl.SpatialCoordinate(self._mesh)
        if isinstance(item, ufl.Form):
            return item if item.empty() else ufl.derivative(item, x, direction)
        self._refuse_without_rule(item)
        shift = ufl.Coefficient(self.space)

        def moved(term: classes.Expr) -> classes.Expr:
            """To first order in the shift."""
            if not isinstance(term, classes.Grad):
                return term
            gradient = ufl.grad(moved(term.ufl_operands[0]))
            return gradient - ufl.dot(gradient, ufl.grad(shift))

        shifted = ufl.replace(item, {x: x + shift} | {term: moved(term) for term in contents(item, classes.Grad)})
        return at_zero(derivative(shifted, shift, direction), [shift])

    def corner_matrix(self, corners: fem.Function) -> tuple[np.ndarray, sp.csr_array]:
        """Return the owned rows of a function from `with_sizes_by_corners` at rest, and their derivative by d."""
        (count, dim), owned = corners.ufl_shape, Dofs(corners.function_space).owned
        cells = np.argsort(corners.function_space.dofmap.list[:, 0])[: owned // (count * dim)]
        columns = rows_of_nodes(self.space.dofmap.list[cells, :count], dim)
        matrix = sp.csr_array((np.ones(owned), columns, np.arange(owned + 1)), (owned, self.dofs.local))
        return self.at_rest[self._mesh.geometry.dofmaps[0][cells, :count], :dim].ravel(), matrix

    def _refuse_without_rule(self, expression: classes.Expr) -> None:
        """The rule above holds for x, and for plain functions and their gradients on a mesh that fills its space."""
        others = contents(expression, classes.GeometricQuantity) - {ufl.SpatialCoordinate(self._mesh)}
        if self._mesh.geometry.dim != self._mesh.topology.dim:
            others |= contents(expression, classes.Grad)
        if others:
            raise InputError(
                f"on a moving mesh, {min(map(str, others)):.40} has a shape derivative in forms alone, and not in "
                "data, in a Misfit or in a Pointwise; use a form"
            )

    @cached_property
    def _jacobians_at_rest(self) -> np.ndarray:
        return self._jacobians(self.at_rest)

    def _jacobians(self, nodes: np.ndarray) -> np.ndarray:
        """Return dx/dX as (cells, points, dim, dim). A curved cell is tested on a lattice twice as fine as its own."""
        msh, domain = self._mesh, self._mesh.ufl_domain()
        element = domain.ufl_coordinate_element().basix_element
        points = basix.create_lattice(msh.basix_cell(), 2 * element.degree, basix.LatticeType.equispaced, True)
        slopes = element.tabulate(1, points[:1] if domain.is_piecewise_linear_simplex_domain() else points)[1:, ..., 0]
        cells = msh.geometry.dofmaps[0][: msh.topology.index_map(msh.topology.dim).size_local]
        return np.tensordot(nodes[cells, : msh.geometry.dim], slopes, (1, 2)).transpose(0, 3, 1, 2)


def corner_function(msh: mesh.Mesh) -> fem.Function:
    """Return a function for the positions of each cell's corners."""
    shape = len(basix.geometry(msh.basix_cell())), msh.geometry.dim
    return fem.Function(fem.functionspace(msh, ("DG", 0, shape)))


def has_sizes(item: Symbolic) -> bool:
    return any(contents(item, kind) for kind in (*_SIZES, classes.CellVertices, classes.CellEdgeVectors))


def with_sizes_by_corners(item: Symbolic, corners: fem.Function) -> Symbolic:
    msh = corners.function_space.mesh
    edges = ufl.as_tensor([corners[b, :] - corners[a, :] for a, b in basix.topology(msh.basix_cell())[1]])
    lowered = substitute(
        item, {size: apply_geometry_lowering(size) for kind in _SIZES for size in contents(item, kind)}
    )
    return substitute(lowered, {classes.CellVertices(msh): corners, classes.CellEdgeVectors(msh): edges})


def refuse_silent_geometry(item: Symbolic, where: str) -> None:
    """Refuse what UFL would take for a constant."""
    for quantity in contents(item, classes.GeometricQuantity):
        if isinstance(quantity, _WITHOUT_DERIVATIVE):
            raise InputError(
                f"{where} uses {type(quantity).__name__}, which has no shape derivative on this mesh; write the size "
                "with ufl.JacobianDeterminant, ufl.CellVolume or ufl.FacetArea"
            )
    if isinstance(item, classes.Expr):
        for function in contents(item, fem.Function):
            if not all(isinstance(part.pullback, IdentityPullback) for part in leaves_of(function.ufl_element())):
                raise InputError(
                    f"{where} reads a function of a Piola-mapped space, which on a moving mesh has a shape derivative "
                    "in forms alone; use a form"
                )
