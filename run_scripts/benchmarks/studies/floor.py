"""The bare DOLFINx and PETSc calls that a command cannot avoid. Usage: floor.py COMMAND STUDY.toml, for a unit box.

It reads the table, meshes, finds the sensors, assembles and factorises for each wind, solves, and writes one field.
`simulate` solves once. `run` and `check` do the fewer of one adjoint for each sensor, and the solves of a Gauss-Newton
finish that is told where to start; `check` writes no field.
"""

import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, geometry, io, mesh
from dolfinx.fem.petsc import assemble_matrix, create_matrix
from mpi4py import MPI
from petsc4py import PETSc

FINISH = 3  # Gauss-Newton steps
BLOCK = 12  # right-hand sides that are solved together


def solver_options(unknowns: int, dim: int, solves: int) -> dict[str, Any]:
    """The fastest of PETSc's LU, MUMPS and hypre."""
    if unknowns > (40_000 if dim == 3 else 100_000 if solves == 1 else np.inf):
        amg = {"strong_threshold": 0.25 * (dim - 1), "coarsen_type": "HMIS", "interp_type": "ext+i", "P_max": 4}
        options = {"ksp_type": "gmres", "ksp_rtol": 1e-10, "pc_type": "hypre"}
        return options | {f"pc_hypre_boomeramg_{key}": value for key, value in amg.items()}
    package = {"pc_factor_mat_solver_type": "mumps", "mat_mumps_icntl_7": 2} if unknowns > 12_000 else {}
    return {"ksp_type": "preonly", "pc_type": "lu"} | package


def main(command: str, path: Path) -> None:
    study = tomllib.loads(path.read_text())
    cells = study["mesh"]["cells"]
    d, steps = len(cells), study.get("time", {}).get("steps", 1)
    if d == 2:
        msh = mesh.create_unit_square(MPI.COMM_SELF, *cells)
    else:
        msh = mesh.create_unit_cube(MPI.COMM_SELF, *cells, mesh.CellType.hexahedron)
    winds, solves = np.ones(1), 1 if command == "simulate" else FINISH * study["sources"]["count"] * (1 + d)
    if "readings" in study:
        table = np.loadtxt(path.parent / "readings.csv", delimiter=",", skiprows=1)
        winds = np.unique(table[:, d]) if "wind" in study["physics"]["velocity"] else winds
        points = table[np.unique(table[:, 0], return_index=True)[1], :d]
        geometry.compute_collisions_points(geometry.bb_tree(msh, d), np.pad(points, ((0, 0), (0, 3 - d))))
        solves = min(solves, len(points))

    V = fem.functionspace(msh, ("Lagrange", 1))
    u, w, wind = ufl.TrialFunction(V), ufl.TestFunction(V), fem.Constant(msh, 1.0)
    a = fem.form((0.2 * ufl.dot(ufl.grad(u), ufl.grad(w)) + wind * u.dx(0) * w) * ufl.dx(degree=2))
    msh.topology.create_connectivity(d - 1, d)
    bcs = [fem.dirichletbc(0.0, fem.locate_dofs_topological(V, d - 1, mesh.exterior_facet_indices(msh.topology)), V)]
    A, ksp, options = create_matrix(a), PETSc.KSP().create(MPI.COMM_SELF), PETSc.Options()
    for key, value in solver_options(A.size[0], d, steps * solves).items():
        options[key] = value
    ksp.setOperators(A)
    ksp.setFromOptions()
    B = PETSc.Mat().createDense((A.size[0], min(solves, BLOCK)), comm=MPI.COMM_SELF)
    B.setRandom()
    X = B.duplicate()
    for wind.value in winds:
        A.zeroEntries()
        assemble_matrix(A, a, bcs).assemble()
        for _ in range(round(steps * solves / B.size[1])):
            ksp.matSolve(B, X)
    if command != "check":
        with tempfile.TemporaryDirectory() as folder, io.XDMFFile(MPI.COMM_SELF, f"{folder}/u.xdmf", "w") as file:
            file.write_mesh(msh)
            file.write_function(fem.Function(V))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
