"""Boxes: triangles or quadrilaterals in 2D, hexahedra in 3D, with sides named xmin, xmax, ymin and so on."""

from collections.abc import Sequence

import basix.ufl
import numpy as np
import ufl
from dolfinx import common, cpp, fem, graph, mesh
from mpi4py import MPI

from pdeopt.meshes.domain import Domain, exterior_facets

# The cells in one cell of the grid, by its corners. Those are numbered with x running fastest, as in DOLFINx.
PIECES = {"triangle": [[0, 1, 3], [0, 2, 3]], "quadrilateral": [[0, 1, 2, 3]], "hexahedron": [list(range(8))]}


def box_domain(comm: MPI.Comm, axes: Sequence[np.ndarray], quadrilaterals: bool = False) -> Domain:
    """The grid with these rising coordinates along each axis."""
    dim = len(axes)
    msh = _grid_mesh(comm, axes, "hexahedron" if dim == 3 else "quadrilateral" if quadrilaterals else "triangle")
    facets = exterior_facets(msh)
    corners = msh.geometry.x[mesh.entities_to_geometry(msh, dim - 1, facets)]
    sides = {}
    for a, (name, axis) in enumerate(zip("xyz", axes, strict=False)):
        sides[f"{name}min"] = facets[(corners[..., a] == axis[0]).all(axis=1)]
        sides[f"{name}max"] = facets[(corners[..., a] == axis[-1]).all(axis=1)]
    return Domain(msh, "the box", {}, sides, filled=True)


def _grid_mesh(comm: MPI.Comm, axes: Sequence[np.ndarray], kind: str) -> mesh.Mesh:
    """Each rank makes one block of the grid.

    DOLFINx's `create_box` gives the same cells, but partitions and reorders them as a graph, which takes ten times as
    long. A vertex belongs to the block on its upper side.
    """
    dim, counts = len(axes), np.array([len(axis) - 1 for axis in axes])
    blocks = _blocks(counts, comm.size)
    low, high = blocks[comm.rank]
    shape = (high - low + 1) * (high > low).all()
    index = low[:, None] + np.array(np.unravel_index(np.arange(shape.prod()), shape, order="F"))  # (d, vertices)
    ghost = ((index == high[:, None]) & (high < counts)[:, None]).any(axis=0)
    order = np.argsort(ghost, kind="stable")  # DOLFINx wants the owned vertices first
    vertices = common.IndexMap(comm, int(np.sum(~ghost)), *_numbers_and_owners(index[:, ghost], blocks, counts), 1)

    local = np.argsort(order).astype(np.int32).reshape(shape, order="F")
    steps = np.array(np.unravel_index(np.arange(2**dim), [2] * dim, order="F")).T
    corners = [local[tuple(map(slice, step, step + high - low))].ravel("F") for step in steps]
    cells = np.column_stack([corners[i] for piece in PIECES[kind] for i in piece]).reshape(-1, len(PIECES[kind][0]))
    index, each = index[:, order], len(PIECES[kind])
    numbers = each * np.ravel_multi_index(index[:, corners[0]], counts, order="F")[:, None] + np.arange(each)
    topology = cpp.mesh.Topology(
        mesh.CellType[kind],
        vertices,
        common.IndexMap(comm, len(cells)),
        graph.adjacencylist(cells)._cpp_object,
        numbers.ravel(),
    )
    element = basix.ufl.element("Lagrange", kind, 1, shape=(dim,))
    x = np.column_stack([axis[i] for axis, i in zip(axes, index, strict=True)])
    names = np.ravel_multi_index(index, counts + 1, order="F")
    geometry = mesh.create_geometry(vertices, cells, fem.coordinate_element(element.basix_element), x, names)
    return mesh.Mesh(cpp.mesh.Mesh_float64(comm, topology, geometry._cpp_object), ufl.Mesh(element))


def _blocks(counts: np.ndarray, ranks: int) -> np.ndarray:
    """(ranks, 2, d): each rank's first and last vertex. The axis with most cells to a block is cut next."""
    cuts = np.ones(len(counts), int)
    for factor in MPI.Compute_dims(ranks, ranks.bit_length()):  # its prime factors, largest first
        cuts[np.argmax(counts / cuts)] *= factor
    place = np.array(np.unravel_index(np.arange(ranks), cuts)).T
    return np.stack([place, place + 1], axis=1) * counts // cuts


def _numbers_and_owners(index: np.ndarray, blocks: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the global numbers and the owners of (d, n) vertices. The ranks number theirs in turn, with x fastest."""
    numbers, owners, first = np.zeros(index.shape[1], np.int64), np.zeros(index.shape[1], np.int32), 0
    for rank, (low, high) in enumerate(blocks):
        if (high > low).all():
            shape, within = high - low + (high == counts), index - low[:, None]
            theirs = ((within >= 0) & (within < shape[:, None])).all(axis=0)
            numbers[theirs], owners[theirs] = first + np.ravel_multi_index(within[:, theirs], shape, order="F"), rank
            first += shape.prod()
    return numbers, owners


def graded_axis(low: float, high: float, cells: int, ratio: float = 1.0, focus: float | None = None) -> np.ndarray:
    """Coordinates whose spacing grows in step with the distance from `focus`, to `ratio` times its smallest."""
    if ratio == 1 or cells == 1:
        return np.linspace(low, high, cells + 1)
    focus = low if focus is None else focus
    ratio **= cells / (cells - 1)  # from between the end cells' middles to between the ends
    length = max(high - focus, focus - low) / (ratio - 1)  # the spacing is proportional to length + distance
    even = np.linspace(-np.log1p((focus - low) / length), np.log1p((high - focus) / length), cells + 1)
    return np.r_[low, (focus + length * np.sign(even) * np.expm1(np.abs(even)))[1:-1], high]
