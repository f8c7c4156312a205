"""From a study to its mesh."""

from mpi4py import MPI

from pdeopt.meshes import Domain, box_domain, graded_axis, read_domain
from pdeopt.meshes.files import least_nodes
from pdeopt.study.capacity import most_unknowns, require_memory_for
from pdeopt.study.physics_sections import MeshSection


def make_domain(comm: MPI.Comm, section: MeshSection, quadrilaterals: bool = False) -> Domain:
    """A 2D box has triangles unless `quadrilaterals` are asked for."""
    if section.file is not None:
        nodes, dim = least_nodes(comm, section.file, enough=most_unknowns(comm.size))
        require_memory_for(nodes * section.degree**dim, section, comm.size)
        return read_domain(comm, section.file)
    assert section.box and section.cells
    lower, upper = section.box
    grading = section.grading or [1.0] * len(section.cells)
    axes = zip(lower, upper, section.cells, grading, section.focus or lower, strict=True)
    return box_domain(comm, [graded_axis(*axis) for axis in axes], quadrilaterals)
