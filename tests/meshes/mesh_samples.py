"""Small mesh files, and the measures by which tests compare what is read of them."""

import gmsh
import meshio
import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI

from pdeopt.meshes import read_domain

OCC = 'SetFactory("OpenCASCADE"); '


def read(path):
    return read_domain(MPI.COMM_SELF, path)


def script(path, text):
    path.write_text(text + "\n")
    return path


def saved_by_gmsh(path, text, *others, generate=True):
    """Mesh a script, and save it under each name in the format of its ending."""
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        gmsh.open(str(script(path.with_suffix(".geo"), text)))
        if generate:
            gmsh.model.mesh.generate(3)
        for file in path, *others:
            gmsh.write(str(file))
    finally:
        gmsh.finalize()
    return path


def halves():
    """Return the unit square in 8 triangles, with region 6 left of x = 0.5, 7 right of it, and boundary 8 at x = 0."""
    x = np.array([[i / 2, j / 2, 0] for j in range(3) for i in range(3)])
    triangles = np.array([cell for n in (0, 3, 1, 4) for cell in ([n, n + 1, n + 4], [n, n + 4, n + 3])])
    tags = [np.array([8, 8]), np.repeat([6, 7], 4)]
    return meshio.Mesh(x, [("line", [[0, 3], [3, 6]]), ("triangle", triangles)], cell_data={"tags": tags})


def middles(domain, name):
    """Return the middles of the cells of a region or else the facets of a boundary, in rising order."""
    dim = domain.mesh.topology.dim - (name not in domain.regions)
    entities = (domain.boundaries | domain.regions)[name]
    return sorted(mesh.compute_midpoints(domain.mesh, dim, entities)[:, : domain.cells.dim].round(6).tolist())


def assert_halves(domain, left="6", right="7", side="8"):
    assert len(domain.cells.size) == 8
    assert [x < 0.5 for x, _ in middles(domain, left)] == [True] * 4
    assert [x > 0.5 for x, _ in middles(domain, right)] == [True] * 4
    assert middles(domain, side) == [[0, 0.25], [0, 0.75]]


def moments(domain):
    """Return the integrals of 1 and of x squared over the mesh, which tell whether curved cells have their shape."""
    x, dx = ufl.SpatialCoordinate(domain.mesh), ufl.dx(domain.mesh, degree=6)
    return [fem.assemble_scalar(fem.form(integrand * dx)) for integrand in (1, x[0] ** 2)]
