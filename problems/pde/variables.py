"""Everything in a problem's forms that has a derivative: controls, states, integrals and the mesh's displacement.

The value of a variable, a change in it, and a derivative by it are all arrays of the rows that this rank owns.
A *direction* gives the changes of several variables, and a *load* the derivatives of one number by several.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from ufl.classes import Expr, GeometricQuantity, Grad, Terminal

from pdeopt.problems.fem.dofs import Dofs
from pdeopt.problems.pde.assembly import Matrix, Watch, arrays_in, identity_of
from pdeopt.problems.pde.spaces import rows_of, unmixed_parts
from pdeopt.problems.pde.symbolic import Symbolic, contents, derivative, derivative_by_constants, with_fewest_points

type Arrays = dict[Variable, np.ndarray]  # A variable that is absent stands for zeros. No array is changed in place.


def add(arrays: Arrays, variable: "Variable", values: np.ndarray) -> None:
    arrays[variable] = arrays[variable] + values if variable in arrays else values


def in_turn(sizes: Iterable[int]) -> tuple[list[slice], int]:
    """Return the places of parts of these sizes in one array, and its length."""
    ends = list(accumulate(sizes, initial=0))
    return list(map(slice, ends, ends[1:])), ends[-1]


class Store:
    """What the parts of a problem share, so that eight load cases need no more memory or communicators than one."""

    def __init__(self, msh: mesh.Mesh) -> None:
        self.mesh = msh
        self.matrices: dict[tuple, Matrix] = {}
        self._dofs: dict[int, tuple[fem.FunctionSpace, Dofs]] = {}
        self._weights: dict[int, Variable] = {}
        self._reals: dict[int, fem.FunctionSpace] = {}

    def dofs(self, V: fem.FunctionSpace) -> Dofs:
        if id(V) not in self._dofs:
            self._dofs[id(V)] = V, Dofs(V)
        return self._dofs[id(V)][1]

    def weights(self, V: fem.FunctionSpace) -> "Variable":
        """Return a function to put in the place of a test function."""
        if id(V) not in self._weights:
            self._weights[id(V)] = Variable(fem.Function(V), self)
        return self._weights[id(V)]

    def reals(self, size: int) -> fem.FunctionSpace:
        """Return the vectors that are the same everywhere on the mesh."""
        if size not in self._reals:
            self._reals[size] = fem.functionspace(self.mesh, basix.ufl.real_element(self.mesh.basix_cell(), (size,)))
        return self._reals[size]

    def close(self) -> None:
        while self.matrices:
            self.matrices.popitem()[1].close()


class Variable:
    """One `fem.Function`."""

    def __init__(self, function: fem.Function, store: Store) -> None:
        self.function = function
        self.terminals: list[Expr] = [function]
        self.dofs = store.dofs(function.function_space)

    @property
    def space(self) -> fem.FunctionSpace:
        return self.function.function_space

    def get(self) -> np.ndarray:
        return self.function.x.array[: self.dofs.owned].copy()

    def put(self, owned: np.ndarray) -> None:
        self.function.x.array[: self.dofs.owned] = owned
        if self.dofs.comm.size > 1:
            self.function.x.scatter_forward()

    def derivative(self, item: Symbolic, direction: Expr) -> Symbolic:
        return derivative(item, self.function, direction)

    def for_matrix(self, owned: np.ndarray) -> np.ndarray:
        """Return the rows that this rank owns in a matrix on the variable's space."""
        return owned

    def from_matrix(self, rows: np.ndarray) -> np.ndarray:
        return rows


class Numbers(Variable):
    """Some `fem.Constant`s as one vector. The first rank owns it; in a matrix, the first that has a cell does."""

    def __init__(self, constants: Sequence[fem.Constant], store: Store) -> None:
        self.terminals = list(constants)
        self.dofs = _OnFirstRank(store.mesh.comm, sum(constant.value.size for constant in constants))
        self._store = store

    @property
    def space(self) -> fem.FunctionSpace:
        return self._store.reals(self.dofs.local)

    def whole(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(constant.value.ravel() for constant in self.terminals)])

    def assign(self, whole: np.ndarray) -> None:
        start = 0
        for constant in self.terminals:
            constant.value = whole[start : (start := start + constant.value.size)].reshape(constant.ufl_shape)

    def get(self) -> np.ndarray:
        return self.whole()[: self.dofs.owned]

    def put(self, owned: np.ndarray) -> None:
        self.assign(self.dofs.share(owned))

    def derivative(self, item: Symbolic, direction: Expr) -> Symbolic:
        return derivative_by_constants(item, self.terminals, direction)

    def for_matrix(self, owned: np.ndarray) -> np.ndarray:
        return self.dofs.share(owned)[: self.dofs.local * self.space.dofmap.index_map.size_local]

    def from_matrix(self, rows: np.ndarray) -> np.ndarray:
        return self.dofs.collect(np.resize(rows, self.dofs.local))  # Where there are no rows, that gives zeros.


class _OnFirstRank(Dofs):
    def __init__(self, comm: MPI.Comm, size: int) -> None:
        self.comm, self.owned, self.local = comm, size if comm.rank == 0 else 0, size

    def _exchange(self, array: np.ndarray, rows: int, add: bool) -> np.ndarray:
        return self.total(array)[:rows] if add else self.comm.bcast(array)


class Stack:
    """Several variables as one array, one after another."""

    def __init__(self, variables: Sequence[Variable], comm: MPI.Comm) -> None:
        self.variables, self.comm = list(variables), comm
        rows, self.size = in_turn(variable.dofs.owned for variable in variables)
        self.rows = dict(zip(variables, rows, strict=True))

    def get(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(variable.get() for variable in self.variables)])

    def put(self, owned: np.ndarray) -> None:
        for variable, rows in self.rows.items():
            variable.put(owned[rows])

    def split(self, owned: np.ndarray) -> Arrays:
        return {variable: owned[rows] for variable, rows in self.rows.items()}

    def join(self, arrays: Arrays) -> np.ndarray:
        owned = np.zeros(self.size)
        for variable in self.rows.keys() & arrays.keys():
            owned[self.rows[variable]] = arrays[variable]
        return owned

    def rows_of(self, variable: Variable, local: np.ndarray) -> np.ndarray:
        """Return the places in the array of those among a variable's local rows that this rank owns."""
        return self.rows[variable].start + local[local < variable.dofs.owned]

    def norm(self, owned: np.ndarray) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.sqrt(self.variables[0].dofs.total(owned @ owned)))

    def part_norms(self, owned: np.ndarray) -> np.ndarray:
        """Return a norm for each part of a mixed space, since a pressure and a velocity have different units."""
        return np.array([self.norm(owned[rows]) for rows in self._part_rows])

    @cached_property
    def _part_rows(self) -> list[np.ndarray]:
        return [self.rows_of(each, rows_of(part)) for each in self.variables for part in unmixed_parts(each.space)]


@dataclass(frozen=True)
class Scope:
    """The variables as one phase of a solve sees them."""

    store: Store
    variables: Sequence[Variable]
    varying: frozenset[Expr]  # What changes from one use of a form to the next: with x, or from step to step.
    geometry: Variable | None  # The displacement, where the mesh has moved.
    keeps_hessians: bool  # A quadratic functional is evaluated with matrices, which pays if it is needed often.

    @property
    def comm(self) -> MPI.Comm:
        return self.store.mesh.comm

    def terminals(self, item: Symbolic) -> set[Expr]:
        """Return the item's terminals, with the displacement among them if the item moves with the mesh."""
        found = contents(item, Terminal)
        if self.geometry and (isinstance(item, ufl.Form) or contents(item, GeometricQuantity) or contents(item, Grad)):
            found.add(self.geometry.function)
        return found

    def inputs(self, item: Symbolic) -> list[Variable]:
        """Return the variables in it, in an order that is the same on every rank."""
        numbers = {self._holders[terminal] for terminal in self.terminals(item) if terminal in self._holders}
        return [self.variables[number] for number in sorted(numbers)]

    def is_fixed(self, item: Symbolic) -> bool:
        return self.terminals(item).isdisjoint(self.varying)

    @cached_property
    def _holders(self) -> dict[Expr, int]:
        return {terminal: number for number, variable in enumerate(self.variables) for terminal in variable.terminals}

    def watch(self, items: Iterable[Symbolic], ignoring: Iterable[Expr] = ()) -> Watch:
        """Constants are the same on all ranks, which therefore need to confer only about functions."""
        items = [*items, *(self.geometry.terminals if self.geometry else [])]
        has_functions = any(contents(item, fem.Function) for item in items)
        return Watch(self.comm if has_functions else MPI.COMM_SELF, arrays_in(items, ignoring))

    def matrix(self, blocks: Sequence[Sequence[ufl.Form]]) -> Matrix:
        """Equal forms get the same matrix."""
        blocks = [[with_fewest_points(form) for form in row] for row in blocks]
        forms = [form for row in blocks for form in row]
        key = self.geometry, *map(identity_of, forms)
        if key not in self.store.matrices:
            self.store.matrices[key] = Matrix(blocks, self.watch(forms))
        return self.store.matrices[key]
