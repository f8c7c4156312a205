"""Meshes from files: Gmsh's .msh and .geo, and XDMF.

DOLFINx's own Gmsh reader refuses a mesh without groups, drops cells that are in none, and raises on one rank only.
Here rank 0 reads plain arrays and every rank learns of a fault.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from dolfinx import graph, io, mesh
from dolfinx.io import gmsh as gmshio
from mpi4py import MPI
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pdeopt.errors import InputError
from pdeopt.meshes.domain import Domain


@dataclass(frozen=True)
class _Group:
    dim: int
    tag: int
    name: str
    members: np.ndarray  # a region's cell numbers, or the node numbers of each of a boundary's facets


@dataclass(frozen=True)
class _Arrays:
    cell_type: int  # Gmsh's number for it
    x: np.ndarray
    cells: np.ndarray
    groups: list[_Group]
    pieces: np.ndarray  # of each cell, the connected piece that it lies in; empty if there is one


def read_domain(comm: MPI.Comm, path: Path | str) -> Domain:
    """Every cell of the top dimension, with the file's groups as regions and boundaries."""
    path = Path(path)
    readers = {".msh": _from_gmsh, ".geo": _from_gmsh, ".xdmf": _from_xdmf}
    if path.suffix.lower() not in readers:
        raise InputError(f"{path}: a mesh file must end in {', '.join(readers)}")
    if not path.is_file():
        raise InputError(f"{path}: there is no such mesh file")
    return readers[path.suffix.lower()](comm, path)


def _from_gmsh(comm: MPI.Comm, path: Path) -> Domain:
    arrays = None
    outline: Any = None  # what the other ranks need: the arrays' shapes and the groups' names, or the fault
    if comm.rank == 0:
        try:
            arrays = _read_gmsh(path)
            groups = [replace(group, members=group.members[:0]) for group in arrays.groups]
            outline = _Arrays(arrays.cell_type, arrays.x[:0], arrays.cells[:0], groups, arrays.pieces)
        except Exception as error:  # Gmsh raises nothing more specific
            outline = InputError(f"{path}: {error}")
    outline = comm.bcast(outline)
    if isinstance(outline, InputError):
        raise outline
    return _distribute(comm, arrays or outline, str(path))


def _read_gmsh(path: Path) -> _Arrays:
    import gmsh

    if path.suffix.lower() == ".msh":
        with path.open("rb") as file:
            if not file.read(64).lstrip().startswith(b"$"):  # Gmsh would run anything else as a script
                raise InputError("this is not a Gmsh mesh, which starts with $MeshFormat")
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        gmsh.open(str(path))
        if path.suffix.lower() == ".geo":
            gmsh.model.mesh.generate(3)
        return _extract(gmsh.model)
    finally:
        gmsh.finalize()


def _extract(model: Any) -> _Arrays:
    dim = next((d for d in (3, 2) if len(model.mesh.getElementTypes(d))), 0)
    if not dim:
        raise InputError(
            "it holds no 2D or 3D cells. Put the surface or volume in a physical group, or set Mesh.SaveAll"
        )
    if len(types := model.mesh.getElementTypes(dim)) > 1:
        names = " and ".join(model.mesh.getElementProperties(kind)[0] for kind in types)
        raise InputError(f"it mixes cell types ({names}); mesh it again with one type")
    name, _, _, width, _, corners = model.mesh.getElementProperties(types[0])
    if corners not in (dim + 1, 2**dim) or name in ("Quadrilateral 8", "Hexahedron 20"):
        raise InputError(f"its cells ({name}) are not supported; use complete simplices, quadrilaterals or hexahedra")

    numbers, nodes = model.mesh.getElementsByType(types[0])
    used, cells = np.unique(nodes, return_inverse=True)
    tags, x, _ = model.mesh.getNodes()
    x = x.reshape(-1, 3)[_positions(tags, used)]
    if dim == 2 and np.ptp(x[:, 2]) > 1e-9 * np.ptp(x, axis=0).max():
        raise InputError("its surface does not lie in a plane of constant z; mesh the volume, or turn the surface")

    groups = []
    for group_dim, tag in model.getPhysicalGroups(dim) + model.getPhysicalGroups(dim - 1):
        parts = [model.mesh.getElements(group_dim, e) for e in model.getEntitiesForPhysicalGroup(group_dim, tag)]
        if not (parts := [part for part in parts if len(part[0])]):
            continue
        if group_dim == dim:
            members = _positions(numbers, np.concatenate([part[1][0] for part in parts]))
        else:
            _, _, _, per_facet, _, facet_corners = model.mesh.getElementProperties(parts[0][0][0])
            facets = np.concatenate([part[2][0] for part in parts]).reshape(-1, per_facet)[:, :facet_corners]
            members = np.searchsorted(used, facets[np.isin(facets, used).all(axis=1)])
        groups.append(_Group(group_dim, tag, model.getPhysicalName(group_dim, tag), members))
    _refuse_overlap(model, dim)
    cells = cells.reshape(-1, width)
    return _Arrays(int(types[0]), x[:, :dim], cells, groups, _pieces(cells))


def _pieces(cells: np.ndarray) -> np.ndarray:
    links = (np.ones(cells.size, bool), (np.repeat(cells[:, 0], cells.shape[1]), cells.ravel()))
    count, piece = connected_components(coo_array(links, shape=(cells.max() + 1,) * 2), directed=False)
    return piece[cells[:, 0]] if count > 1 else piece[:0]


def _positions(tags: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    order = np.argsort(tags)
    return order[np.searchsorted(tags, wanted, sorter=order)]


def _refuse_overlap(model: Any, dim: int) -> None:
    for _, entity in model.getEntities(dim):
        if len(tags := sorted(set(model.getPhysicalGroupsForEntity(dim, entity)))) > 1:
            kind = "surface" if dim == 2 else "volume"
            raise InputError(f"{kind} {entity} is in the groups {' and '.join(map(str, tags))}; keep it in one group")


def _distribute(comm: MPI.Comm, arrays: _Arrays, origin: str) -> Domain:
    dim = arrays.x.shape[1]
    element = gmshio.ufl_mesh(arrays.cell_type, dim, np.float64)
    order = gmshio.cell_perm_array(mesh.to_type(str(element.ufl_cell())), arrays.cells.shape[1])
    msh = mesh.create_mesh(comm, arrays.cells[:, order], element, arrays.x)
    msh.topology.create_connectivity(dim - 1, dim)
    members = []
    for group in arrays.groups:
        if group.dim == dim:
            members.append(np.flatnonzero(np.isin(msh.topology.original_cell_index, comm.bcast(group.members))))
        else:
            members.append(_find_facets(msh, group.members))
    domain = Domain(msh, origin, {}, {}, {group.name: str(group.tag) for group in arrays.groups if group.name})
    if len(arrays.pieces):
        piece = arrays.pieces[msh.topology.original_cell_index]
        domain.pieces.extend(np.flatnonzero(piece == number) for number in range(arrays.pieces.max() + 1))
    for group, local in zip(arrays.groups, members, strict=True):
        named = domain.regions if group.dim == dim else domain.boundaries
        named.update(dict.fromkeys(filter(None, [group.name, str(group.tag)]), local.astype(np.int32)))
    return domain


def _find_facets(msh: mesh.Mesh, corners: np.ndarray) -> np.ndarray:
    """This rank's facets among those whose corners rank 0 gives by their numbers in the input."""
    dim = msh.topology.dim - 1
    local, marks = io.distribute_entity_data(msh, dim, corners.astype(np.int64), np.ones(len(corners), np.int32))
    return mesh.meshtags_from_entities(msh, dim, graph.adjacencylist(local), marks).indices


def _from_xdmf(comm: MPI.Comm, path: Path) -> Domain:
    """The first grid is the mesh. Whole numbers on cells or facets, as from `write_meshtags`, are groups."""
    try:
        first, *others = ElementTree.parse(path).findall("Domain/Grid[Topology]")
        with io.XDMFFile(comm, path, "r") as file:
            msh = file.read_mesh(mesh.GhostMode.none, first.get("Name"))
            dim = msh.topology.dim
            msh.topology.create_connectivity(dim - 1, dim)
            tagged = [grid for grid in (first, *others) if grid.find("Attribute[@Center='Cell']") is not None]
            all_tags = [file.read_meshtags(msh, grid.get("Name")) for grid in tagged]
    except (ElementTree.ParseError, RuntimeError, ValueError) as error:
        raise InputError(f"{path}: this is not an XDMF mesh that DOLFINx can read: {error}") from None
    if dim != msh.geometry.dim or dim < 2:
        raise InputError(f"{path}: it has {dim}D cells in {msh.geometry.dim}D space; save a 2D mesh without z")
    domain = Domain(msh, str(path), {}, {})
    for tags in all_tags:
        if tags.dim >= dim - 1:
            named = domain.regions if tags.dim == dim else domain.boundaries
            for tag in np.unique(np.concatenate(comm.allgather(np.unique(tags.values)))):
                named[str(tag)] = tags.find(tag)
    return domain
