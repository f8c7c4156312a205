"""From a study to its mesh."""

from mpi4py import MPI

from pdeopt.meshes import Domain, box_domain, graded_axis, read_domain
from pdeopt.study.physics_sections import MeshSection


def make_domain(comm: MPI.Comm, section: MeshSection, quadrilaterals: bool = False) -> Domain:
    """A 2D box has triangles unless `quadrilaterals` are asked for."""
    if section.file is not None:
        return read_domain(comm, section.file)
    assert section.box and section.cells
    grading, focus = section.grading or [1.0] * len(section.cells), section.focus or section.box[0]
    axes = [graded_axis(*axis) for axis in zip(*section.box, section.cells, grading, focus, strict=True)]
    return box_domain(comm, axes, quadrilaterals)
