"""Reading a mesh file in a process of its own.

On a damaged file, Gmsh and HDF5 can crash, and meshio can loop for ever or ask for all the memory. Here that ends only
the reading process. The process also keeps h5py's HDF5 library apart from DOLFINx's, and leaves the caller's Gmsh
as it is.
"""

import os
import resource
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from pdeopt.errors import InputError
from pdeopt.meshes.formats.arrays import MeshArrays
from pdeopt.meshes.formats.scripts import LOOP_SECONDS
from pdeopt.meshes.formats.selection import select_mesh
from pdeopt.meshes.formats.sizes import stated_nodes

# The format's name, and its reader's module and function. Only the one that is needed is imported.
FORMATS = {
    ".msh": ("Gmsh", "gmsh_files", "read_msh"),
    ".geo": ("Gmsh", "gmsh_files", "read_geo"),
    ".xdmf": ("XDMF", "xdmf_files", "read_xdmf"),
    ".inp": ("Abaqus", "abaqus_files", "read_abaqus"),
    ".vtk": ("VTK", "meshio_files", "read_vtk"),
    ".vtu": ("VTK", "meshio_files", "read_vtk"),
    ".med": ("MED", "meshio_files", "read_med"),
}
REFUSED = 2  # the exit status with which the output is a message, and not a mesh
# What reading may take: a base, and a share for each byte of the mesh. Sound files take a tenth of that or less.
CPU_SECONDS, CPU_SECONDS_PER_BYTE = 10, 5e-6
MEMORY, MEMORY_PER_BYTE = 2e9, 200
BYTES_PER_NODE = 200  # of a mesh whose arrays are compressed or in other files


def read_arrays(path: Path) -> MeshArrays:
    """Return the checked mesh, or raise `InputError` with the cause."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    # In a session of its own, the process gets no Ctrl-C: what that means is for the caller to decide.
    command = [sys.executable, "-P", "-m", __name__, str(path)]
    done = subprocess.run(command, input=b"", capture_output=True, env=environment, start_new_session=True)
    if done.returncode == 0 and done.stdout:
        return MeshArrays.from_bytes(done.stdout)
    if done.returncode == REFUSED:
        raise InputError(done.stdout.decode())
    if done.returncode == -signal.SIGXCPU:
        raise InputError("reading it does not come to an end, so it is damaged; save it again")
    if done.returncode == -signal.SIGVTALRM:
        raise InputError(
            f"its loops have not ended after {LOOP_SECONDS} s; check each For and Call. If the script is just slow, "
            "mesh it with Gmsh yourself and give the .msh file"
        )
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    cause = signal.strsignal(-done.returncode) if done.returncode < 0 else last_words
    raise InputError(f"reading it crashed ({cause}); it is damaged, or too large for the memory")


def read_here(path: Path) -> MeshArrays:
    """Read the file in this process, and limit what the process may take from now on."""
    name, module, function = FORMATS[path.suffix.lower()]
    reader = getattr(import_module(f"{__package__}.{module}"), function)
    try:
        _set_limits(path)
        return select_mesh(reader(path))
    except InputError:
        raise
    except Exception as error:  # the libraries raise errors of every kind, some without a word
        bare_key = isinstance(error, KeyError) and " " not in str(error)
        cause = f"{error} is missing or unknown" if bare_key else str(error) or "it is damaged"
        raise InputError(f"it cannot be read in the {name} format: {cause}") from None


def _set_limits(path: Path) -> None:
    """Limit the time and the memory by the size of the mesh, except for the formats that can include other files."""
    limits = {resource.RLIMIT_CORE: 0.0}
    if path.suffix.lower() not in (".geo", ".inp"):
        size = path.stat().st_size + BYTES_PER_NODE * stated_nodes(path)[0]
        limits[resource.RLIMIT_CPU] = CPU_SECONDS + CPU_SECONDS_PER_BYTE * size
        limits[resource.RLIMIT_DATA] = MEMORY + MEMORY_PER_BYTE * size
    for kind, most in limits.items():
        with suppress(ValueError, OverflowError):  # the limit is lower already, or this one is past any
            resource.setrlimit(kind, (int(most), resource.getrlimit(kind)[1]))


def _end_with_caller(pipe: int) -> None:
    """End this process when nobody is left to read from the pipe."""
    watch = select.poll()
    watch.register(pipe, select.POLLERR)
    watch.poll()
    os._exit(1)


def _main(path: Path) -> None:
    pipe = os.dup(1)
    os.dup2(2, 1)  # what the libraries print must stay out of the answer
    threading.Thread(target=_end_with_caller, args=[pipe], daemon=True).start()
    try:
        answer, status = read_here(path).to_bytes(), 0
    except InputError as error:
        answer, status = str(error).encode(errors="replace"), REFUSED
    with open(pipe, "wb", closefd=False) as output:
        output.write(answer)
    os._exit(status)  # Gmsh takes long to free a large mesh


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
