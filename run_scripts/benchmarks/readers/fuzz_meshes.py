"""Read damaged mesh files of every format, and list the seeds on which a reader fails.

Every input must be refused with a short `InputError` that names the file, or give a mesh that DOLFINx can hold. A file
that is cut short must give the whole mesh or none, if its format marks its end. The reading process is a fork of this
one, which saves its imports.
"""

import os
import subprocess
import tempfile
import warnings
from contextlib import redirect_stderr
from functools import cache
from io import StringIO
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import gmsh
import meshio
import numpy as np
from campaign import LONGEST_MESSAGE, main
from damage import damaged_bytes
from mpi4py import MPI

from pdeopt.errors import InputError
from pdeopt.meshes import Domain
from pdeopt.meshes.formats import abaqus_files, gmsh_files, process, xdmf_files  # noqa: F401 (for the forks)
from pdeopt.study.capacity import require_memory
from pdeopt.study.physics_sections import MeshSection
from pdeopt.workflows.setup import make_domain

SCRIPT = """SetFactory("OpenCASCADE"); Mesh.MeshSizeMin = 0.6; Mesh.MeshSizeMax = 0.7; Mesh.SaveGroupsOfNodes = 1;
"""
PLATE = 'Rectangle(1) = {0, 0, 0, 1, 1}; Physical Surface("plate") = {1}; Physical Curve("edge") = {1, 2};\n'
BLOCK = 'Box(1) = {0, 0, 0, 1, 1, 1}; Physical Volume("block") = {1}; Physical Surface("face") = {1};\n'
SHAPES = [PLATE, PLATE + "Mesh.ElementOrder = 2;", PLATE + "Transfinite Surface {1}; Recombine Surface {1};", BLOCK]
BY_GMSH = [("msh", 4.1, 0), ("msh", 4.1, 1), ("msh", 2.2, 0), ("msh", 2.2, 1), ("inp", 4.1, 0), ("med", 4.1, 0)]
BY_GMSH += [("vtk", 4.1, 0), ("vtk", 4.1, 1)]
BY_MESHIO: list[tuple[str, dict[str, Any]]] = [("vtu", {}), ("vtu", {"binary": False})]
BY_MESHIO += [("xdmf", {"data_format": form}) for form in ("XML", "HDF", "Binary")]


@cache
def samples(folder: Path) -> list[tuple[Path, Path]]:
    """Write the sound meshes. Return each mesh file with each file that it is made of."""
    files = []
    for number, shape in enumerate(SHAPES):
        (script := folder / f"m{number}.geo").write_text(SCRIPT + shape + "\n")
        gmsh.initialize(readConfigFiles=False, interruptible=False)
        gmsh.option.setNumber("General.Terminal", 0)
        gmsh.open(str(script))
        gmsh.model.mesh.generate(3)
        for variant, (ending, version, binary) in enumerate(BY_GMSH):
            gmsh.option.setNumber("Mesh.MshFileVersion", version)
            gmsh.option.setNumber("Mesh.Binary", binary)
            files.append(folder / f"m{number}-gmsh{variant}.{ending}")
            gmsh.write(str(files[-1]))
        gmsh.finalize()
        mesh = meshio.gmsh.read(folder / f"m{number}-gmsh2.msh")
        for variant, (ending, options) in enumerate(BY_MESHIO):
            files.append(folder / f"m{number}-meshio{variant}.{ending}")
            with redirect_stderr(StringIO()):
                mesh.write(files[-1], **options)
        files.append(script)
    return [(file, part) for file in files for part in MeshSection.model_construct(file=file).files]


def outcome(seed: int, folder: Path) -> str:
    """Return "read" or "refused" for the input of this seed. Any exception is a fault."""
    rng = Random(seed)
    file, part = rng.choice(samples(folder))
    sound = part.read_bytes()
    part.write_bytes(damaged := damaged_bytes(sound, rng))
    try:
        domain = _read(file)
    except InputError as error:
        assert str(file) in str(error) and len(str(error)) < LONGEST_MESSAGE, f"{file.name}: {str(error)[:200]}"
        return "refused"
    finally:
        part.write_bytes(sound)
    assert np.isfinite(domain.cells.box).all()
    if sound.startswith(damaged) and file.suffix not in (".geo", ".inp"):
        assert _summary(domain) == _summary(_read(file)), f"{part.name} is cut short, and read"
    return "read"


def _read(file: Path) -> Domain:
    section = MeshSection.model_construct(file=file)
    require_memory(section, ranks=1)
    with patch.object(process, "subprocess", SimpleNamespace(run=_run_forked)):
        domain = make_domain(MPI.COMM_SELF, section)
    assert len(domain.pieces) != 1
    return domain


def _summary(domain: Domain) -> list[Any]:
    """Return the cells' boxes. A group that is lost is missed when the study names it."""
    return [domain.cells.lower.tolist(), domain.cells.upper.tolist()]


def _run_forked(command: list[str], **_: Any) -> subprocess.CompletedProcess:
    warnings.filterwarnings("ignore", ".*use of fork")  # The other threads are MPI's, which the child does not use.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        if (child := os.fork()) == 0:
            try:
                os.dup2(output.fileno(), 1)
                os.dup2(errors.fileno(), 2)
                process._main(Path(command[-1]))
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return subprocess.CompletedProcess(command, status, *(os.pread(f.fileno(), 2**30, 0) for f in (output, errors)))


if __name__ == "__main__":
    main(outcome, __doc__)
