"""Values that are interpolated into the state, and so stand outside the weak form: Dirichlet and initial data."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh
from ufl.classes import ConstantValue, Expr, MultiIndex, Terminal, Zero

from pdeopt.errors import InputError
from pdeopt.meshes.domain import exterior_facets
from pdeopt.problems.dofs import Dofs
from pdeopt.problems.pde.assembly import Watch
from pdeopt.problems.pde.symbolic import contents, partials

type Values = Expr | Callable[[np.ndarray], np.ndarray] | fem.DirichletBC


@dataclass(frozen=True, eq=False)
class Dirichlet:
    """The state, or its part `space` such as `W.sub(0)`, equals `value` on some facets.

    `value` is a number, a tuple, any UFL expression, or a Python function of x. `facets` holds their numbers, or is a
    function of x that marks them on the boundary. With `dim=0` they are vertices, as for pinning a pressure.
    """

    value: Any
    facets: Any
    space: fem.FunctionSpace | int | None = None
    dim: int | None = None


@dataclass(frozen=True, eq=False)
class Piece:
    """Values for some of the state's local rows."""

    where: str  # for messages
    values: Values
    space: fem.FunctionSpace  # V, or a part of it
    rows: np.ndarray


def boundary_pieces(conditions: Any, V: fem.FunctionSpace) -> list[Piece]:
    pieces = []
    listed = conditions if isinstance(conditions, list | tuple) else [] if conditions is None else [conditions]
    for n, condition in enumerate(listed):
        where = f"Dirichlet condition {n + 1}"
        if isinstance(condition, fem.DirichletBC) and V._cpp_object.contains(condition.function_space):
            pieces.append(Piece(where, condition, V, condition.dof_indices()[0]))
            continue
        if not isinstance(condition, Dirichlet):
            raise InputError(
                f"{where} is {condition!r:.60}; write Dirichlet(value, facets) or Dirichlet(value, facets, W.sub(0)), "
                "or give a dolfinx.fem.dirichletbc on the state's space"
            )
        space = _part(V, condition.space, where)
        values = _as_values(condition.value, space, where)
        pieces.append(Piece(where, values, space, _rows_on(condition, space, where)))
    return pieces


def initial_pieces(initial: Any, V: fem.FunctionSpace) -> list[Piece]:
    """One value for the state, or for a mixed space a list with one for each part."""
    parts = [V.sub(i) for i in range(V.num_sub_spaces)] if V.ufl_element().is_mixed else [V]
    values = initial if V.ufl_element().is_mixed else [initial]
    if not isinstance(values, list | tuple) or len(values) != len(parts):
        raise InputError(f"initial is {initial!r:.60}; give a list with a value for each of the {len(parts)} spaces")
    where = "the initial data"
    return [
        Piece(where, _as_values(value, part, where), part, standalone(part)[1])
        for value, part in zip(values, parts, strict=True)
    ]


def standalone(space: fem.FunctionSpace) -> tuple[fem.FunctionSpace, np.ndarray]:
    """A part of a space as a space of its own, and the whole space's local row for each of its rows."""
    if not space.component():
        return space, np.arange(Dofs(space).local)
    collapsed, rows = space.collapse()
    return collapsed, np.ravel(rows)


def _part(V: fem.FunctionSpace, space: Any, where: str) -> fem.FunctionSpace:
    if isinstance(space, int) and 0 <= space < V.num_sub_spaces:
        space = V.sub(space)
    space = V if space is None else space
    if not isinstance(space, fem.FunctionSpace) or not V.contains(space):
        raise InputError(f"{where}: its space is not a part of the state's; give V.sub(i), without collapsing it")
    if space.ufl_element().is_mixed:
        raise InputError(f"{where}: the space is mixed, so say which part is meant: Dirichlet(value, facets, W.sub(0))")
    return space


def _as_values(value: Any, space: fem.FunctionSpace, where: str) -> Values:
    if callable(value) and not isinstance(value, Expr):
        return lambda x: np.full(x.shape[1], found) if np.ndim(found := value(x)) == 0 else found
    shape = tuple(space.value_shape)
    try:
        items = np.full(shape, value) if isinstance(value, int | float) else value
        items = items.tolist() if isinstance(items, np.ndarray | np.generic) else items
        expression = ufl.as_tensor(items) if isinstance(items, list | tuple) else ufl.as_ufl(items)
    except (TypeError, ValueError):
        raise InputError(f"{where}: the value is {value!r:.60}; give numbers or a UFL expression") from None
    if not isinstance(expression, Expr) or expression.ufl_shape != shape:
        given = getattr(expression, "ufl_shape", "of a form")
        raise InputError(f"{where}: the value has the shape {given}, but its space has the shape {shape}")
    return expression


def _rows_on(condition: Dirichlet, space: fem.FunctionSpace, where: str) -> np.ndarray:
    msh, facets = space.mesh, condition.facets
    dim = msh.topology.dim - 1 if condition.dim is None else condition.dim
    msh.topology.create_connectivity(dim, msh.topology.dim)
    if callable(facets):
        facets = (mesh.locate_entities_boundary if condition.dim is None else mesh.locate_entities)(msh, dim, facets)
    facets, index_map = np.asarray(facets), msh.topology.index_map(dim)
    count = index_map.size_local + index_map.num_ghosts
    sound = facets.ndim == 1 and (
        not facets.size or (facets.dtype.kind in "iu" and 0 <= facets.min() <= facets.max() < count)
    )
    if msh.comm.allreduce(not sound):
        raise InputError(
            f"{where}: facets is {condition.facets!r:.60}; give an array of facet numbers, such as tags.find(1), or a "
            "function of x that marks them"
        )
    inner = condition.dim is None and np.setdiff1d(facets[facets < index_map.size_local], exterior_facets(msh)).size
    if msh.comm.allreduce(inner):
        raise InputError(
            f"{where}: some of its facets are not on the boundary. Give facet numbers, and not degrees of freedom; "
            f"for inner facets, add dim={dim}"
        )
    nodes, block = fem.locate_dofs_topological(space, dim, facets), space.dofmap.bs
    if not msh.comm.allreduce(len(nodes)):
        raise InputError(
            f"{where} holds no degree of freedom: check its facets. For a single point give dim=0, and in a "
            "discontinuous space impose the condition in the form"
        )
    return (block * nodes[:, None] + np.arange(block)).ravel()


class Data:
    """Pieces laid over each other, so that the last one to cover a row decides it. Arrays hold the owned rows."""

    def __init__(self, pieces: Sequence[Piece], parameters: Sequence[fem.Constant], dofs: Dofs) -> None:
        decider = np.full(dofs.owned, -1)
        for n, piece in enumerate(pieces):
            decider[piece.rows[piece.rows < dofs.owned]] = n
        self.covered = decider >= 0
        self._size = sum(parameter.value.size for parameter in parameters)
        self._values: list[_Interpolant] = []
        self._partials: list[tuple[int, _Interpolant]] = []
        for n, piece in enumerate(pieces):
            target = _Target(piece.space, np.flatnonzero(decider == n))
            self._values.append(_Interpolant(piece.values, target))
            slopes = partials(piece.values, parameters) if isinstance(piece.values, Expr) else []
            self._partials += [(i, _Interpolant(e, target)) for i, e in enumerate(slopes) if not isinstance(e, Zero)]
        self.parametrised = bool(self._partials)

    def values(self) -> np.ndarray:
        """Zero in the rows that no piece covers."""
        return self._laid(self._values)

    def partial(self, index: int) -> np.ndarray:
        """The derivative of the values by one entry of x."""
        return self._laid(interpolant for i, interpolant in self._partials if i == index)

    def _laid(self, interpolants: Iterable["_Interpolant"]) -> np.ndarray:
        values = np.zeros(len(self.covered))
        for interpolant in interpolants:
            values[interpolant.target.rows] = interpolant()
        return values

    def pull_back(self, weights: np.ndarray) -> np.ndarray:
        """This rank's share of the derivative of weights · values by the parameters."""
        gradient = np.zeros(self._size)
        for i, interpolant in self._partials:
            gradient[i] += weights[interpolant.target.rows] @ interpolant()
        return gradient


class _Target:
    """Some rows of the state, and the cells on which interpolating fills them."""

    def __init__(self, space: fem.FunctionSpace, rows: np.ndarray) -> None:
        own, whole = standalone(space)
        order = np.argsort(whole)
        self.function, self.rows = fem.Function(own), rows
        self.places = order[np.searchsorted(whole, rows, sorter=order)]
        touched = np.isin(own.dofmap.list, self.places // own.dofmap.bs).any(axis=1)
        self.cells = np.flatnonzero(touched).astype(np.int32)


class _Interpolant:
    def __init__(self, values: Values, target: _Target) -> None:
        space = target.function.function_space
        self.target, self._source, self._values = target, values, np.empty(0)
        self._watch = Watch(space.mesh.comm, *([values] if isinstance(values, Expr) else []))
        if not isinstance(values, Expr):
            return
        if all(isinstance(terminal, ConstantValue | MultiIndex) for terminal in contents(values, Terminal)):
            numbers = np.array([[values[i](()) if i else values(())] for i in np.ndindex(values.ufl_shape)], float)
            self._source = lambda x: np.repeat(numbers, x.shape[1], axis=1)
        else:
            self._source = fem.Expression(values, space.element.interpolation_points, space.mesh.comm)

    def __call__(self) -> np.ndarray:
        function = self.target.function
        if isinstance(self._source, fem.DirichletBC):
            self._source.set(function.x.array)
        elif self._watch.changed() and len(self.target.cells):
            function.interpolate(self._source, self.target.cells)
        else:
            return self._values
        self._values = function.x.array[self.target.places]
        return self._values
