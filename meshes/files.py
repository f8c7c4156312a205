"""Meshes from files: Gmsh's .msh and .geo, and XDMF."""

from pathlib import Path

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
    return READERS[_ending(path)](comm, path)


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


def _ending(path: Path) -> str:
    if path.suffix.lower() not in READERS:
        raise InputError(f"{path}: a mesh file must end in {', '.join(READERS)}")
    if not path.is_file():
        raise InputError(f"{path}: there is no such mesh file")
    return path.suffix.lower()
