"""Meshes from files. Rank 0 has the file read into plain arrays, and every rank learns of a fault."""

from collections.abc import Callable
from pathlib import Path

import basix.ufl
import numpy as np
import ufl
from dolfinx import cpp, graph, io, mesh
from mpi4py import MPI

from pdeopt.errors import InputError
from pdeopt.meshes.domain import Domain
from pdeopt.meshes.formats import scripts, trial
from pdeopt.meshes.formats.arrays import Group, MeshArrays
from pdeopt.meshes.formats.process import FORMATS, read_arrays
from pdeopt.meshes.formats.sizes import stated_nodes


def read_domain(comm: MPI.Comm, path: Path | str) -> Domain:
    """Return the file's cells of the top dimension, with its groups as regions and boundaries."""
    path = Path(path)
    arrays = _on_rank_0(comm, path, read_arrays)
    outline = comm.bcast(arrays and arrays.outline())
    return _distribute(comm, arrays or outline, str(path))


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
    """Make the mesh from rank 0's arrays. The other ranks give their outline."""
    dim = arrays.x.shape[1]
    element = basix.ufl.element("Lagrange", arrays.shape, arrays.degree, basix.LagrangeVariant.equispaced, shape=(dim,))
    permutation = cpp.io.perm_gmsh if arrays.node_order == "gmsh" else cpp.io.perm_vtk
    order = permutation(mesh.CellType[arrays.shape], arrays.cells.shape[1])
    msh = mesh.create_mesh(comm, arrays.cells.take(order, axis=1), ufl.Mesh(element), arrays.x)
    msh.topology.create_connectivity(dim - 1, dim)

    cell_rows = msh.topology.original_cell_index
    regions = _local_groups(arrays.regions, np.arange(len(cell_rows)), cell_rows)
    corners, rows = io.distribute_entity_data(
        msh, dim - 1, arrays.facets, np.arange(len(arrays.facets), dtype=np.int32)
    )
    facets = mesh.meshtags_from_entities(msh, dim - 1, graph.adjacencylist(corners), rows)
    boundaries = _local_groups(arrays.boundaries, facets.indices, facets.values)
    tags = {name: tag for name, tag, _ in arrays.regions + arrays.boundaries if name and tag}
    return Domain(msh, origin, regions, boundaries, tags, interpretation=arrays.interpretation)


def _local_groups(groups: list[Group], entities: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return this rank's part of each group, by name and by tag. `rows` are its entities' numbers in the groups."""
    count = 1 + max([rows.max(initial=0), *(group.members.max() for group in groups)])
    entity_of_row = np.full(count, -1, np.int32)
    entity_of_row[rows] = entities
    names = {group.name for group in groups}
    parts: dict[str, list[np.ndarray]] = {}  # a file may list one group in several parts
    for name, tag, members in groups:
        for key in filter(None, [name, "" if tag in names else tag]):  # a name such as "3" hides the tag 3
            parts.setdefault(key, []).append(entity_of_row[members])
    rising = {key: np.sort(np.concatenate(own)) for key, own in parts.items()}
    return {key: own[np.diff(own, prepend=-1) > 0] for key, own in rising.items()}  # each once, and without the -1
