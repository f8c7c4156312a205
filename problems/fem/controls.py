"""A function of a finite element space as an unknown of the search: its nodes, its metric and its random starts.

The metric decides which direction is the steepest. With that of the function space, the number of iterations does not
depend on the mesh. It is ∫ f·g + ℓ² ∇f·∇g, where the smoothing length ℓ is:

    the one asked for, if any
    the size of the mesh, for a displacement. Its gradients are symmetrised, so that a rotation costs nothing
    √(γ / σ), if the objective has a penalty γ/2 ∫ |∇f|² and its other terms have about the curvature σ in L²
    otherwise 0. The diagonal of the mass matrix then takes the place of the whole, and no solve is needed

The third rule is there because such a penalty poses the problem in H¹. In L² its curvature would grow like 1/h².
"""

import math
from collections.abc import Sequence

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.fem.petsc import assemble_matrix
from dolfinx.la.petsc import create_vector
from mpi4py import MPI
from petsc4py import PETSc
from ufl.algorithms import expand_derivatives, extract_type

from pdeopt.design import Control, Nodes
from pdeopt.problems.fem.dofs import Dofs, rows_of_nodes
from pdeopt.problems.fem.gathered import Solver, solver_for

WAVES = 12  # in a random field. They are up to three wavelengths across the mesh.
LONGEST = 0.25  # of the mesh's size. A longer smoothing length damps the waves that the data determine best.
RATIO = 3.0  # between the lengths that a penalty can choose from. Each change costs a factorisation.


def nodes_of(V: fem.FunctionSpace, measure: ufl.Measure = ufl.dx, copies: int = 1) -> Nodes:
    """Return the owned degrees of freedom of V, once for each of `copies` times, with their shares of the measure."""
    weights = _diagonal(_mass(V) * measure)
    total, count = Dofs(V).total(np.array([weights.sum(), np.count_nonzero(weights > 0)]))
    weights = np.where(weights > 0, weights / total, 1 / count)  # The nodes off a boundary have no gradient.
    keys = _keys(V) * copies + np.arange(copies)[:, None]
    return Nodes(np.tile(weights, copies) / copies, keys.ravel())


def has_gradient(V: fem.FunctionSpace) -> bool:
    """Return whether its functions are continuous, and can vary from place to place."""
    return V.ufl_element().sobolev_space == ufl.H1 and not V.ufl_element().is_real


def parameter_control(comm: MPI.Comm, name: str, bounds: np.ndarray, start: float, log: bool) -> Control:
    """Return one number as a control, which the first rank owns."""
    owned = slice(1 if comm.rank == 0 else 0)
    lower, upper, first, weight = (np.array([value], float)[owned] for value in (*bounds, start, 1))

    def random(seed: int) -> np.ndarray:
        return np.random.default_rng(seed).uniform(-1, 1, 1)[owned]

    nodes = Nodes(weight, np.zeros(1, np.int64)[owned])
    return Control(name, nodes, lower, upper, first, None, random, is_field=False, log=log)


class FieldSpace:
    """The `control` that the function f is, and the solver of its metric, which `close` frees."""

    def __init__(
        self,
        f: fem.Function,
        name: str,
        lower: np.ndarray,
        upper: np.ndarray,
        start: np.ndarray,
        *,
        forms: Sequence[ufl.Form] = (),
        smooth: float | None = None,
        displacement: bool = False,
        measure: ufl.Measure = ufl.dx,
        copies: int = 1,
    ) -> None:
        """`lower`, `upper` and `start` hold the owned entries of each of the `copies` in turn, one for each time.

        `forms` are the terms of the objective, among which a penalty is sought. `measure` is where f acts.
        """
        V = self._V = f.function_space
        self._dofs, self._copies = Dofs(V), copies
        points, comm = V.mesh.geometry.x, V.mesh.comm
        self._low = np.min(comm.allgather(points.min(axis=0, initial=np.inf)), axis=0)
        self._extent = np.max(comm.allgather(points.max(axis=0, initial=-np.inf)), axis=0) - self._low
        self._size = float(self._extent.max())
        self._fixed = (lower == upper).reshape(copies, -1).all(axis=0)
        self._length = smooth or (self._size if displacement and has_gradient(V) else 0.0)
        self._penalty = 0.0 if self._length else _gradient_penalty(f, forms)
        self._solver: Solver | None = None
        self._matrices: tuple[PETSc.Mat, ...] = ()
        if self._length or self._penalty:  # They are assembled now, before the mesh moves.
            self._matrices = _assembled(_mass(V) * ufl.dx), _assembled(_stiffness(V, displacement) * ufl.dx)
            self._volume = comm.allreduce(fem.assemble_scalar(fem.form(1 * ufl.dx(V.mesh))))
        riesz, size = self._riesz if self._matrices else None, self._size if displacement else None
        nodes = nodes_of(V, measure, copies)
        cells = V.mesh.topology.index_map(dim := V.mesh.topology.dim).size_global
        resolution = (cells / math.factorial(dim)) ** (-1 / dim) if displacement else 0.0  # as for a cube of simplices
        self.control = Control(name, nodes, lower, upper, start, riesz, self._random, size, resolution=resolution)

    def close(self) -> None:
        self._close_solver()
        for matrix in self._matrices:
            matrix.destroy()

    def _close_solver(self) -> None:
        if self._solver is not None:
            self._solver.close()
            self._solver.A.destroy()
            self._solver = None

    def _riesz(self, gradient: np.ndarray, curvature: float) -> np.ndarray:
        if self._penalty:
            longest = LONGEST * self._size
            excess = max(longest * math.sqrt(curvature / (self._penalty * self._volume)), 1)
            if self._length != (length := longest / RATIO ** round(math.log(excess, RATIO))):
                self._length = length
                self._close_solver()
        self._solver = self._solver or self._new_solver()
        return self._volume * self._copies * self._solver.solve(gradient.reshape(self._copies, -1).T).T.ravel()

    def _new_solver(self) -> Solver:
        """Entries with equal bounds get a Dirichlet condition, so that a direction fades smoothly towards them."""
        mass, stiffness = self._matrices
        matrix = mass.copy()
        matrix.axpy(self._length**2, stiffness)
        rows = (np.flatnonzero(self._fixed) + matrix.getOwnershipRange()[0]).astype(PETSc.IntType)
        matrix.zeroRowsColumns(rows, matrix.norm(PETSc.NormType.INFINITY))
        return solver_for(matrix, self._V.mesh.topology.dim)

    def _random(self, seed: int) -> np.ndarray:
        rng, f = np.random.default_rng(seed), fem.Function(self._V)
        shape = (self._V.value_size, WAVES)
        numbers = rng.uniform(-3, 3, (*shape, 3)) / np.where(self._extent > 0, self._extent, np.inf)
        phases = rng.uniform(size=(*shape, 1))

        def waves(x: np.ndarray) -> np.ndarray:
            terms = (
                np.sin(2 * np.pi * (numbers[:, i] @ (x - self._low[:, None]) + phases[:, i])) for i in range(WAVES)
            )
            return sum(terms, np.zeros(1)) / np.sqrt(WAVES)

        f.interpolate(waves)
        return np.tile(f.x.array[: self._dofs.owned], self._copies)


def _mass(V: fem.FunctionSpace) -> ufl.core.expr.Expr:
    return ufl.inner(ufl.TrialFunction(V), ufl.TestFunction(V))


def _stiffness(V: fem.FunctionSpace, displacement: bool = False) -> ufl.core.expr.Expr:
    gradients = ufl.grad(ufl.TrialFunction(V)), ufl.grad(ufl.TestFunction(V))
    has_strain = displacement and V.value_shape == (V.mesh.geometry.dim,)
    return ufl.inner(*(map(ufl.sym, gradients) if has_strain else gradients))


def _gradient_penalty(f: fem.Function, forms: Sequence[ufl.Form]) -> float:
    """Return γ if the forms hold a term like γ/2 ∫ |∇f|², and otherwise 0. It is the ratio of two matrices' traces."""
    V = f.function_space
    integrals = [
        integral
        for form in forms
        if f in form.coefficients()
        for integral in expand_derivatives(form).integrals_by_type("cell")
        if any(node.ufl_operands[0] == f for node in extract_type(integral, ufl.classes.Grad))
    ]
    if not integrals or not has_gradient(V):
        return 0.0
    second = expand_derivatives(ufl.derivative(ufl.derivative(ufl.Form(integrals), f), f))
    if second.empty():
        return 0.0
    penalty, unit = Dofs(V).total(np.array([_diagonal(form).sum() for form in (second, _stiffness(V) * ufl.dx)]))
    return float(penalty / unit) if 0 < penalty < np.inf else 0.0


def _assembled(form: ufl.Form) -> PETSc.Mat:
    matrix = assemble_matrix(fem.form(form))
    matrix.assemble()
    return matrix


def _diagonal(form: ufl.Form) -> np.ndarray:
    matrix = _assembled(form)
    vector = matrix.getDiagonal()
    diagonal = vector.array.copy()
    vector.destroy()
    matrix.destroy()
    return diagonal


def _keys(V: fem.FunctionSpace) -> np.ndarray:
    """Name each owned degree of freedom by its last place in the cells, in the order in which those were read."""
    dofmap, topology = V.dofmap, V.mesh.topology
    cells = dofmap.list[: topology.index_map(topology.dim).size_local]
    places = topology.original_cell_index[: len(cells), None] * cells.shape[1] + np.arange(cells.shape[1])
    vector = create_vector([(dofmap.index_map, 1)])
    with vector.localForm() as local:
        local.set(0)
        np.maximum.at(local.array, cells.ravel(), places.ravel().astype(float))
    vector.ghostUpdate(PETSc.InsertMode.MAX_VALUES, PETSc.ScatterMode.REVERSE)
    keys = vector.array.astype(np.int64)
    vector.destroy()
    return rows_of_nodes(keys, dofmap.index_map_bs)
