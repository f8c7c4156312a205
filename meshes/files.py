"""Meshes from files: Gmsh's .msh and .geo, and XDMF."""

from pathlib import Path

import numpy as np
from dolfinx import mesh
from mpi4py import MPI

from pdeopt.errors import InputError
from pdeopt.meshes import scripts, trial
from pdeopt.meshes.domain import Domain
from pdeopt.meshes.gmsh_files import read_gmsh
from pdeopt.meshes.xdmf_files import read_xdmf, stated_nodes

READERS = {".msh": read_gmsh, ".geo": read_gmsh, ".xdmf": read_xdmf}


def read_domain(comm: MPI.Comm, path: Path | str) -> Domain:
    """Every cell of the top dimension, with the file's groups as regions and boundaries."""
    path = Path(path)
    domain = READERS[_ending(path)](comm, path)
    faults = [fault for fault in comm.allgather(_fault(domain.mesh)) if fault]
    if faults:
        raise InputError(f"{path}: {faults[0]}; mesh it again")
    return domain


def least_nodes(comm: MPI.Comm, path: Path, enough: int) -> tuple[int, int]:
    """A low estimate of the nodes, and the dimension, for the formats in which a small file can ask for a huge mesh.

    An estimate that is past `enough` is not improved.
    """
    ending = _ending(path)
    if ending == ".xdmf":
        return stated_nodes(path)
    if ending == ".msh":
        return 0, 2
    scripts.refuse_side_effects(path)
    script = scripts.standalone_text(path)
    return comm.bcast(trial.least_nodes(script, enough) if comm.rank == 0 else None)


def _fault(msh: mesh.Mesh) -> str | None:
    """What neither Gmsh nor DOLFINx objects to, though it leaves a cell without a map to the reference cell."""
    dim = msh.topology.dim
    x = msh.geometry.x[:, :dim]
    if not np.isfinite(x).all():
        return "the coordinates of a node are not finite"
    if msh.topology.cell_type not in (mesh.CellType.triangle, mesh.CellType.tetrahedron):
        return None
    first, *others = (x.take(corner, axis=0) for corner in msh.geometry.dofmaps[0].T[: dim + 1])
    edges = np.stack([corner - first for corner in others], axis=1)
    flat = np.linalg.det(edges) == 0
    if flat.any():
        return f"the cell at {first[flat][0].tolist()} has no {'area' if dim == 2 else 'volume'}"
    return None


def _ending(path: Path) -> str:
    if path.suffix.lower() not in READERS:
        raise InputError(f"{path}: a mesh file must end in {', '.join(READERS)}")
    if not path.is_file():
        raise InputError(f"{path}: there is no such mesh file")
    return path.suffix.lower()
