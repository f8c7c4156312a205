"""Refusing a mesh that cannot fit in memory, before any of it is made."""

import os
import resource
from contextlib import suppress
from pathlib import Path

from pdeopt.errors import InputError
from pdeopt.study.physics_sections import MeshSection

BYTES_PER_UNKNOWN = 1500  # the least that a run was measured to take
MOST_UNKNOWNS = 2**31 - 1  # PETSc's indices


def require_memory(mesh: MeshSection, ranks: int) -> None:
    """`ranks` share the mesh, and each may be on a machine of its own."""
    unknowns, available = mesh.size[0], _memory()
    if unknowns > MOST_UNKNOWNS or BYTES_PER_UNKNOWN * unknowns > available * ranks:
        key = f"mesh.cells = {mesh.cells}" if mesh.cells else f"mesh.file = {str(mesh.file)!r}"
        needed = BYTES_PER_UNKNOWN * unknowns // 10**9
        raise InputError(
            f"{key} gives about {unknowns:,} unknowns, which need at least {needed:,} GB of memory; "
            f"there are {available / 1e9:.1f} GB. Use a coarser mesh, or split it over several machines"
        )


def _memory() -> int:
    """The machine's, or less if this process or its container is held to less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)
