"""The bare DOLFINx and PETSc calls that a localisation cannot avoid. Usage: floor.py STUDY.toml, for a unit box.

It meshes, assembles and factorises for each wind, finds the sensors, and writes one field. Its solves are the fewer of
one adjoint for each sensor, and those of a Gauss-Newton finish that is told where to start.
"""

import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import ufl
from dolfinx import fem, geometry, io, mesh
from dolfinx.fem.petsc import assemble_matrix, create_matrix
from mpi4py import MPI
from petsc4py import PETSc

FINISH = 3  # Gauss-Newton steps


def main(path: Path) -> None:
    study = tomllib.loads(path.read_text())
    table = np.loadtxt(path.parent / "readings.csv", delimiter=",", skiprows=1)
    cells = study["mesh"]["cells"]
    d, steps = len(cells), study.get("time", {}).get("steps", 1)
    winds = np.unique(table[:, d]) if "wind" in study["physics"]["velocity"] else [1.0]
    points = np.unique(table[:, 0], return_index=True)[1]
    if d == 2:
        msh = mesh.create_unit_square(MPI.COMM_SELF, *cells)
    else:
        msh = mesh.create_unit_cube(MPI.COMM_SELF, *cells, mesh.CellType.hexahedron)
    V = fem.functionspace(msh, ("Lagrange", 1))
    geometry.compute_collisions_points(geometry.bb_tree(msh, d), np.pad(table[points, :d], ((0, 0), (0, 3 - d))))
    u, w, wind = ufl.TrialFunction(V), ufl.TestFunction(V), fem.Constant(msh, 1.0)
    a = fem.form((0.2 * ufl.dot(ufl.grad(u), ufl.grad(w)) + wind * u.dx(0) * w) * ufl.dx(degree=2))
    msh.topology.create_connectivity(d - 1, d)
    bcs = [fem.dirichletbc(0.0, fem.locate_dofs_topological(V, d - 1, mesh.exterior_facet_indices(msh.topology)), V)]

    A, ksp, options = create_matrix(a), PETSc.KSP().create(MPI.COMM_SELF), PETSc.Options()
    large = A.size[0] > (12_000 if d == 2 else 40_000)
    if d == 3 and large:
        chosen = {
            "ksp_type": "gmres",
            "ksp_rtol": 1e-10,
            "pc_type": "hypre",
            "pc_hypre_boomeramg_strong_threshold": 0.5,
        }
        chosen |= {"pc_hypre_boomeramg_coarsen_type": "HMIS", "pc_hypre_boomeramg_interp_type": "ext+i"}
        chosen |= {"pc_hypre_boomeramg_P_max": 4}
    else:
        chosen = {"ksp_type": "preonly", "pc_type": "lu", "pc_factor_mat_solver_type": "mumps" if large else "petsc"}
        chosen |= {"mat_mumps_icntl_7": 2} if large else {}
    for key, value in chosen.items():
        options[key] = value
    ksp.setOperators(A)
    ksp.setFromOptions()
    solves = min(len(points), FINISH * study["sources"]["count"] * (1 + d))
    B = PETSc.Mat().createDense((A.size[0], min(solves, 12)), comm=MPI.COMM_SELF)
    B.setRandom()
    X = B.duplicate()
    for wind.value in winds:
        A.zeroEntries()
        assemble_matrix(A, a, bcs).assemble()
        for _ in range(round(steps * solves / B.size[1])):
            ksp.matSolve(B, X)
    with tempfile.TemporaryDirectory() as folder, io.XDMFFile(MPI.COMM_SELF, f"{folder}/u.xdmf", "w") as file:
        file.write_mesh(msh)
        file.write_function(fem.Function(V))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
