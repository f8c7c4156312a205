"""Meshes from files. Rank 0 has the file read into plain arrays, and every rank learns of a fault."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import basix.ufl
import numpy as np
import ufl
from dolfinx import cpp, graph, mesh
from mpi4py import MPI

from pdeopt.errors import InputError
from pdeopt.meshes.domain import Domain
from pdeopt.meshes.formats import scripts, trial
from pdeopt.meshes.formats.arrays import Group, MeshArrays
from pdeopt.meshes.formats.process import FORMATS, read_arrays
from pdeopt.meshes.formats.shapes import SHAPES
from pdeopt.meshes.formats.sizes import stated_nodes


def read_domain(comm: MPI.Comm, path: Path | str) -> Domain:
    """Return the file's cells of the top dimension, with its groups as regions and boundaries."""
    path = Path(path)
    arrays = _on_rank_0(comm, path, read_arrays)
    if arrays is None or comm.size > 1:  # so that the ranks share the work of partitioning
        return _distribute(comm, comm.scatter(arrays.split(comm.size) if arrays else None), str(path))
    return _distribute(comm, arrays, str(path))


def least_nodes(comm: MPI.Comm, path: Path, enough: int) -> tuple[int, int]:
    """A low estimate of the nodes, and the dimension, for the formats in which a small file can ask for a huge mesh.

    An estimate that is past `enough` is not improved.
    """

    def estimate(path: Path) -> tuple[int, int]:
        if path.suffix.lower() != ".geo":
            return stated_nodes(path)
        scripts.refuse_side_effects(path)
        return trial.least_nodes(scripts.standalone_text(path), enough)

    return comm.bcast(_on_rank_0(comm, path, estimate))


def _on_rank_0[T](comm: MPI.Comm, path: Path, read: Callable[[Path], T]) -> T | None:
    """Return what rank 0 reads, and None on the others. If that fails, raise on every rank."""
    result = fault = None
    if comm.rank == 0:
        try:
            if path.suffix.lower() not in FORMATS:
                raise InputError(f"a mesh file must end in {', '.join(FORMATS)}")
            if not path.is_file():
                raise InputError("there is no such mesh file")
            result = read(path)
        except (InputError, OSError, MemoryError) as error:
            fault = str(error) or "it is too large for the memory"
    if fault := comm.bcast(fault):
        raise InputError(fault if fault.startswith(str(path)) else f"{path}: {fault}")
    return result


def _distribute(comm: MPI.Comm, arrays: MeshArrays, origin: str) -> Domain:
    """Make the mesh from every rank's share of the arrays."""
    dim = arrays.x.shape[1]
    element = basix.ufl.element("Lagrange", arrays.shape, arrays.degree, basix.LagrangeVariant.equispaced, shape=(dim,))
    permutation = cpp.io.perm_gmsh if arrays.node_order == "gmsh" else cpp.io.perm_vtk
    order = permutation(mesh.CellType[arrays.shape], arrays.cells.shape[1])
    partitioner = _partitioner(comm, len(arrays.cells))
    msh = mesh.create_mesh(comm, arrays.cells.take(order, axis=1), ufl.Mesh(element), arrays.x, partitioner)
    msh.topology.create_connectivity(dim - 1, dim)

    # What this rank calls each cell and each side that the groups list, or -1.
    cells = np.full(comm.allreduce(len(arrays.cells)), -1, np.int32)
    cells[msh.topology.original_cell_index] = np.arange(len(msh.topology.original_cell_index))
    places = _facet_places(msh, order)
    cell_facets = msh.topology.connectivity(dim, dim - 1).array.reshape(-1, len(places))

    def facets(sides: np.ndarray) -> np.ndarray:
        cell, place = cells[sides // len(places)], places[sides % len(places)]
        return cell_facets[cell[cell >= 0], place[cell >= 0]]

    regions, boundaries = _by_label(arrays.regions, cells.take), _by_label(arrays.boundaries, facets)
    tags = {name: tag for name, tag, _ in arrays.regions + arrays.boundaries if name and tag}
    return Domain(msh, origin, regions, boundaries, tags, interpretation=arrays.interpretation)


def _partitioner(comm: MPI.Comm, cells: int) -> Callable:
    """Return DOLFINx's partitioner, or one that leaves this rank its cells where that cannot or need not work."""
    stay = graph.adjacencylist(np.full((cells, 1), comm.rank, np.int32))._cpp_object
    if comm.size == 1:
        return lambda *_: stay  # quicker than giving no partitioner

    def partition(ranks: MPI.Comm, parts: int, neighbours: Any, ghosting: bool) -> Any:
        if comm.allreduce(len(neighbours.array) == 0, MPI.LOR):  # ParMETIS fails if no cell of a rank has a neighbour
            return stay
        return graph.partitioner()(ranks, parts, neighbours, ghosting)

    return mesh.create_cell_partitioner(partition, mesh.GhostMode.none, 2)


def _facet_places(msh: mesh.Mesh, order: np.ndarray) -> np.ndarray:
    """Return DOLFINx's number for each side in `SHAPES`. Its node i of a cell is the file's node `order[i]`."""
    facets = [{order[corner] for corner in facet} for facet in basix.topology(msh.basix_cell())[-2]]
    return np.array([facets.index(set(side)) for side in SHAPES[msh.topology.cell_type.name].facets])


def _by_label(groups: list[Group], local: Callable[[np.ndarray], np.ndarray]) -> dict[str, np.ndarray]:
    """Return this rank's part of each group, in rising order, by name and by tag."""
    names = {group.name for group in groups}
    parts: dict[str, list[np.ndarray]] = {}  # a file may list one group in several parts
    for name, tag, members in groups:
        for label in filter(None, [name, "" if tag in names else tag]):  # a name such as "3" hides the tag 3
            parts.setdefault(label, []).append(local(members))
    rising = {label: np.sort(np.concatenate(own)) for label, own in parts.items()}
    return {label: own[np.diff(own, prepend=-1) > 0] for label, own in rising.items()}  # each once, and no -1
