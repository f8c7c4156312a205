"""Boxes against DOLFINx's own, on however many ranks run this."""

import numpy as np
import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import assemble_matrix
from mpi4py import MPI

from pdeopt.meshes import box_domain

comm = MPI.COMM_WORLD


def fingerprint(msh):
    """The entities of each dimension, the cells' centres by number, and an unsymmetric quadratic form's energy."""
    dim = msh.topology.dim
    counts = []
    for d in range(dim + 1):
        msh.topology.create_entities(d)
        counts.append(msh.topology.index_map(d).size_global)
    cells = np.arange(msh.topology.index_map(dim).size_local, dtype=np.int32)
    numbers = msh.topology.original_cell_index[cells] * (msh.topology.cell_name() != "quadrilateral")  # any order
    centres = np.cos(numbers) @ mesh.compute_midpoints(msh, dim, cells)
    V = fem.functionspace(msh, ("Lagrange", 2))
    u, w, f = ufl.TrialFunction(V), ufl.TestFunction(V), fem.Function(V)
    f.interpolate(lambda x: np.sin(3 * x[0] + 5 * x[1] ** 2 + x[2]))
    A = assemble_matrix(fem.form(u.dx(0) * w.dx(1) * ufl.dx(degree=4) + u * w * ufl.ds(degree=4)))
    A.assemble()
    product = A.createVecLeft()
    A.mult(f.x.petsc_vec, product)
    return [*counts, V.dofmap.index_map.size_global, *comm.allreduce(centres), product.dot(f.x.petsc_vec)]


for counts, kind in [([7, 5], "triangle"), ([1, 2], "triangle"), ([4, 9], "quadrilateral"), ([3, 4, 2], "hexahedron")]:
    ours = box_domain(comm, [np.linspace(0, 1, n + 1) for n in counts], quadrilaterals=kind == "quadrilateral")
    create = mesh.create_unit_square if len(counts) == 2 else mesh.create_unit_cube
    theirs = create(comm, *counts, mesh.CellType[kind], ghost_mode=mesh.GhostMode.none)
    np.testing.assert_allclose(fingerprint(ours.mesh), fingerprint(theirs), atol=1e-12, err_msg=str(counts))
    assert comm.allreduce(len(ours.boundary("xmax"))) == np.prod(counts[1:])
