"""Refusing a mesh that cannot fit in memory, before any of it is made."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from pdeopt.errors import InputError
from pdeopt.study.physics_sections import MeshSection

BYTES_PER_UNKNOWN = 1500  # the least that a run was measured to take
MOST_UNKNOWNS = 2**31 - 1  # PETSc's indices
GROUPS = Path("/sys/fs/cgroup")
OWN_GROUPS = Path("/proc/self/cgroup")


def require_memory(mesh: MeshSection, ranks: int) -> None:
    """Judge a box by its cells, and a file by its length. That of a script or of XDMF's XML says nothing."""
    if mesh.file is None or mesh.file.suffix.lower() not in (".geo", ".xdmf"):
        require_memory_for(mesh.size[0], mesh, ranks)


def require_memory_for(unknowns: int, mesh: MeshSection, ranks: int) -> None:
    if unknowns <= most_unknowns(ranks):
        return
    if mesh.cells:
        cause = f"mesh.cells = {mesh.cells} gives about {unknowns:,} unknowns"
    else:
        cause = f"mesh.file = {str(mesh.file)!r} gives about {unknowns:,} unknowns or more"
    raise InputError(
        f"{cause}, which need at least {BYTES_PER_UNKNOWN * unknowns // 10**9:,} GB of memory; "
        f"there are {memory() / 1e9:.1f} GB. Use a coarser mesh, or split it over several machines"
    )


def most_unknowns(ranks: int) -> int:
    """Return how many unknowns could fit, if each of the ranks that share the mesh had a machine of its own."""
    return min(MOST_UNKNOWNS, ranks * memory() // BYTES_PER_UNKNOWN)


def memory() -> int:
    """Return the machine's bytes of memory, or fewer if this process or its control group is held to fewer."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for file in _limit_files():
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(file.read_text()))
    return min(limit for limit in limits if limit > 0)


def _limit_files() -> Iterator[Path]:
    """A container sets its limit on the root control group, and a batch system on one further down."""
    with suppress(OSError):
        for line in OWN_GROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for folder in (PurePath(group), *PurePath(group).parents):
                below = str(folder).lstrip("/")
                if not controllers:  # version 2
                    yield GROUPS / below / "memory.max"
                elif "memory" in controllers.split(","):
                    yield GROUPS / "memory" / below / "memory.limit_in_bytes"
