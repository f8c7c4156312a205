"""Gmsh's .msh and .geo files.

DOLFINx's own reader refuses a mesh without groups, drops cells that are in none, and raises on one rank only. Here
rank 0 reads plain arrays, and every rank learns of a fault.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from dolfinx import graph, io, mesh
from dolfinx.io import gmsh as gmshio
from mpi4py import MPI

from pdeopt.errors import InputError
from pdeopt.meshes.domain import Domain
from pdeopt.meshes.scripts import is_mesh, refuse_side_effects

# Gmsh's numbers for triangles, quadrilaterals, tetrahedra and hexahedra, of the orders 1 to 3 that DOLFINx takes.
CELL_TYPES = {2, 9, 21, 3, 10, 36, 4, 11, 29, 5, 12, 92}


@dataclass(frozen=True)
class _Group:
    dim: int
    tag: int
    name: str
    members: np.ndarray  # a region's (first, end) ranges of cell numbers, or the corners of a boundary's facets


@dataclass(frozen=True)
class _Arrays:
    cell_type: int
    x: np.ndarray
    cells: np.ndarray
    groups: list[_Group]

    def outline(self) -> Self:
        """What the other ranks need: the shapes of the arrays, the groups' names, and the regions."""
        dim = self.x.shape[1]
        groups = [group if group.dim == dim else replace(group, members=group.members[:0]) for group in self.groups]
        return replace(self, x=self.x[:0], cells=self.cells[:0], groups=groups)


def read_gmsh(comm: MPI.Comm, path: Path) -> Domain:
    arrays = None
    message: _Arrays | InputError | None = None
    if comm.rank == 0:
        try:
            arrays = _read(path)
            message = arrays.outline()
        except Exception as error:  # Gmsh raises nothing more specific
            message = InputError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}")
    outline = comm.bcast(message)
    if isinstance(outline, InputError):
        raise outline
    return _distribute(comm, arrays or outline, str(path))


def _read(path: Path) -> _Arrays:
    is_script = path.suffix.lower() == ".geo"
    if not is_script and not is_mesh(path):
        raise InputError("this is not a Gmsh mesh, which starts with $MeshFormat")
    refuse_side_effects(path)
    with _opened(path) as model:
        if is_script:
            model.mesh.generate(3)
        return _extract(model)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The file as Gmsh's current model. There is one Gmsh in a process, and the caller may be using it too."""
    import gmsh

    with ExitStack() as undo:
        if gmsh.isInitialized():
            undo.callback(gmsh.model.setCurrent, gmsh.model.getCurrent())
            gmsh.model.add("pdeopt")
            undo.callback(gmsh.model.remove)
        else:
            gmsh.initialize(readConfigFiles=False, interruptible=False)
            undo.callback(gmsh.finalize)
            gmsh.option.setNumber("General.Terminal", 0)
        gmsh.open(str(path))
        yield gmsh.model


def _extract(model: Any) -> _Arrays:
    dim, cell_type = _cell_type(model)
    _refuse_overlap(model, dim)
    if model.mesh.getMaxNodeTag() > 10**7:  # tags index an array below, and a file's may be sparse
        model.mesh.renumberNodes()
    cells, ranges = _cells(model, dim, cell_type)
    x, row_of_tag = _nodes(model, cells)
    if dim == 2 and np.ptp(x[:, 2]) > 1e-9 * np.ptp(x, axis=0).max():
        raise InputError("its surface does not lie in a plane of constant z; mesh the volume, or turn the surface")

    groups = []
    for group_dim, tag in model.getPhysicalGroups(dim) + model.getPhysicalGroups(dim - 1):
        entities = model.getEntitiesForPhysicalGroup(group_dim, tag)
        if group_dim == dim:
            members = np.array([ranges[entity] for entity in entities if entity in ranges])
        else:
            members = _facets(model, group_dim, entities, row_of_tag)
        if len(members):
            groups.append(_Group(group_dim, tag, model.getPhysicalName(group_dim, tag), members))
    return _Arrays(cell_type, x[:, :dim], row_of_tag[cells], groups)


def _cell_type(model: Any) -> tuple[int, int]:
    """The top dimension, and the one type of its cells."""
    dim = 3 if len(model.mesh.getElementTypes(3)) else 2
    types = model.mesh.getElementTypes(dim)
    names = " and ".join(model.mesh.getElementProperties(kind)[0] for kind in types)
    if len(types) == 0:
        raise InputError(
            "it holds no 2D or 3D cells. Put the surface or volume in a physical group, or set Mesh.SaveAll"
        )
    if len(types) > 1:
        raise InputError(f"it mixes cell types ({names}); mesh it again with one type")
    if types[0] not in CELL_TYPES:
        raise InputError(
            f"its cells ({names}) are not supported; use complete simplices, quadrilaterals or hexahedra, order 1 to 3"
        )
    return dim, int(types[0])


def _refuse_overlap(model: Any, dim: int) -> None:
    for _, entity in model.getEntities(dim):
        tags = sorted(set(model.getPhysicalGroupsForEntity(dim, entity)))
        if len(tags) > 1:
            kind = "surface" if dim == 2 else "volume"
            raise InputError(f"{kind} {entity} is in the groups {' and '.join(map(str, tags))}; keep it in one group")


def _cells(model: Any, dim: int, cell_type: int) -> tuple[np.ndarray, dict[int, tuple[int, int]]]:
    """The node tags of each cell, and the range of cells that each surface or volume holds."""
    blocks, ranges, first = [], {}, 0
    for _, entity in model.getEntities(dim):
        numbers, nodes = model.mesh.getElementsByType(cell_type, entity)
        if len(numbers):
            blocks.append(nodes.reshape(len(numbers), -1))
            ranges[entity] = (first, first + len(numbers))
            first += len(numbers)
    return np.concatenate(blocks, dtype=np.int64, casting="unsafe"), ranges


def _nodes(model: Any, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates of the nodes that the cells use, and for each tag its row among them, or -1."""
    tags, coordinates, _ = model.mesh.getNodes(returnParametricCoord=False)
    used = np.zeros(int(tags.max()) + 1, bool)
    used[cells] = True
    row_of_tag = np.where(used, np.cumsum(used) - 1, -1)
    x = np.empty((len(used), 3))
    x[tags] = coordinates.reshape(-1, 3)
    return x[used], row_of_tag


def _facets(model: Any, dim: int, entities: np.ndarray, row_of_tag: np.ndarray) -> np.ndarray:
    """The corners of the entities' elements, without those that lie off the mesh."""
    blocks = []
    for entity in entities:
        for kind, numbers, nodes in zip(*model.mesh.getElements(dim, entity), strict=True):
            corners = model.mesh.getElementProperties(kind)[5]
            blocks.append(row_of_tag[nodes.reshape(len(numbers), -1)[:, :corners]])
    facets = np.concatenate(blocks) if blocks else np.zeros((0, dim + 1), np.int64)
    return facets[(facets >= 0).all(axis=1)]


def _distribute(comm: MPI.Comm, arrays: _Arrays, origin: str) -> Domain:
    dim = arrays.x.shape[1]
    element = gmshio.ufl_mesh(arrays.cell_type, dim, np.float64)
    order = gmshio.cell_perm_array(mesh.to_type(str(element.ufl_cell())), arrays.cells.shape[1])
    msh = mesh.create_mesh(comm, arrays.cells.take(order, axis=1), element, arrays.x)
    msh.topology.create_connectivity(dim - 1, dim)
    regions: dict[str, np.ndarray] = {}
    boundaries: dict[str, np.ndarray] = {}
    for group in arrays.groups:
        named = regions if group.dim == dim else boundaries
        members = _find_cells(msh, group.members) if group.dim == dim else _find_facets(msh, group.members)
        if group.name:
            named[group.name] = members
        named.setdefault(str(group.tag), members)
    tags = {group.name: str(group.tag) for group in arrays.groups if group.name}
    return Domain(msh, origin, regions, boundaries, tags)


def _find_cells(msh: mesh.Mesh, ranges: np.ndarray) -> np.ndarray:
    """This rank's cells whose numbers in the input lie in one of the ranges, which do not overlap."""
    ends_passed = np.searchsorted(np.sort(ranges, axis=None), msh.topology.original_cell_index, "right")
    return np.flatnonzero(ends_passed % 2).astype(np.int32)


def _find_facets(msh: mesh.Mesh, corners: np.ndarray) -> np.ndarray:
    """This rank's facets among those whose corners rank 0 gives by their numbers in the input."""
    dim = msh.topology.dim - 1
    local, marks = io.distribute_entity_data(msh, dim, corners, np.ones(len(corners), np.int32))
    return mesh.meshtags_from_entities(msh, dim, graph.adjacencylist(local), marks).indices.copy()
