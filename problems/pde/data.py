"""Values that are interpolated into the state, and so stand outside the weak form: Dirichlet and initial data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh
from ufl.classes import Expr

from pdeopt.errors import InputError
from pdeopt.meshes.domain import exterior_facets
from pdeopt.problems.fem.dofs import rows_of_nodes
from pdeopt.problems.pde.spaces import rows_of
from pdeopt.problems.pde.symbolic import as_list

type Values = Expr | Callable[[np.ndarray], np.ndarray] | fem.DirichletBC


@dataclass(frozen=True, eq=False)
class Dirichlet:
    """The state, or its part `space` such as `W.sub(0)`, equals `value` on some facets.

    `value` is a number, a tuple, any UFL expression, or a Python function of x, which may read the time. `facets` holds
    their numbers, or is a function of x that marks them on the boundary. With `dim=0` they are vertices, as for pinning
    a pressure.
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


def expressions(pieces: Iterable[Piece]) -> list[Expr]:
    """Return those of their values that are written in UFL."""
    return [piece.values for piece in pieces if isinstance(piece.values, Expr)]


def boundary_pieces(conditions: Any, V: fem.FunctionSpace, of: str = "") -> list[Piece]:
    """`of` ends their names in messages."""
    return [_boundary_piece(each, V, f"Dirichlet condition {n}{of}") for n, each in enumerate(as_list(conditions), 1)]


def initial_pieces(initial: Any, V: fem.FunctionSpace, of: str = "") -> list[Piece]:
    """A mixed space takes a list with a value for each part, a Function of the whole space, or one number."""
    where = f"the initial data{of}"
    if not V.ufl_element().is_mixed:
        return [Piece(where, as_values(initial, V, where), V, rows_of(V))]
    parts = [V.sub(i) for i in range(V.num_sub_spaces)]
    if isinstance(initial, fem.Function) and initial.function_space.ufl_element() == V.ufl_element():
        initial = ufl.split(initial)
    elif isinstance(initial, Real):
        initial = [initial] * len(parts)
    if not isinstance(initial, list | tuple) or len(initial) != len(parts):
        raise InputError(f"initial is {initial!r:.60}; give a list with a value for each of the {len(parts)} spaces")
    return [
        Piece(where, as_values(value, part, where), part, rows_of(part))
        for value, part in zip(initial, parts, strict=True)
    ]


def _boundary_piece(condition: Any, V: fem.FunctionSpace, where: str) -> Piece:
    if isinstance(condition, fem.DirichletBC) and V._cpp_object.contains(condition.function_space):
        rows, _ = condition.dof_indices()
        return Piece(where, condition, V, rows)
    if not isinstance(condition, Dirichlet):
        raise InputError(
            f"{where} is {condition!r:.60}; write Dirichlet(value, facets) or Dirichlet(value, facets, W.sub(0)), "
            "or give a dolfinx.fem.dirichletbc on the state's space"
        )
    space = _part(V, condition.space, where)
    return Piece(where, as_values(condition.value, space, where), space, _rows_on(condition, space, where))


def _part(V: fem.FunctionSpace, space: Any, where: str) -> fem.FunctionSpace:
    if isinstance(space, int) and 0 <= space < V.num_sub_spaces:
        space = V.sub(space)
    space = V if space is None else space
    if not isinstance(space, fem.FunctionSpace) or not V.contains(space):
        raise InputError(f"{where}: its space is not a part of the state's; give V.sub(i), without collapsing it")
    if space.ufl_element().is_mixed:
        raise InputError(f"{where}: the space is mixed, so say which part is meant: Dirichlet(value, facets, W.sub(0))")
    return space


def as_values(value: Any, space: fem.FunctionSpace, where: str) -> Values:
    if callable(value) and not isinstance(value, Expr):
        return partial(_at_each_point, value, space.value_size, where)
    shape = tuple(space.value_shape)
    try:
        expression = _as_expression(value, shape)
    except (TypeError, ValueError):
        raise InputError(f"{where}: the value is {value!r:.60}; give numbers or a UFL expression") from None
    if not isinstance(expression, Expr) or expression.ufl_shape != shape:
        given = getattr(expression, "ufl_shape", "of a form")
        raise InputError(f"{where}: the value has the shape {given}, but its space has the shape {shape}")
    return expression


def as_marker(given: Any, where: str) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return a user's function of x that marks points as DOLFINx needs it, or None if `given` is no function."""
    if isinstance(given, Expr):
        raise InputError(f"{where}: {given!s:.60} is UFL; mark points with a function, such as lambda x: x[0] < 0.5")
    return (lambda x: _at_each_point(given, 1, where, x).ravel() != 0) if callable(given) else None


def _at_each_point(function: Callable, components: int, where: str, x: np.ndarray) -> np.ndarray:
    """A single number stands for every point and component."""
    values, shape = np.asarray(function(x), float), (components, x.shape[1])
    if values.ndim and (values.size, values.shape[-1]) != (np.prod(shape), shape[1]):
        raise InputError(
            f"{where}: the function gives the shape {values.shape} for {shape[1]} points; it must give "
            + (f"{components} rows with " if components > 1 else "")
            + "a value for each column of x"
        )
    return values.reshape(shape) if values.ndim else np.full(shape, values)


def _as_expression(value: Any, shape: tuple[int, ...]) -> Expr:
    """A single number stands for every component."""
    if isinstance(value, Real):
        value = np.full(shape, float(value))
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return ufl.as_tensor(value) if isinstance(value, list | tuple) else ufl.as_ufl(value)


def _rows_on(condition: Dirichlet, space: fem.FunctionSpace, where: str) -> np.ndarray:
    msh = space.mesh
    dim = msh.topology.dim - 1 if condition.dim is None else condition.dim
    if dim not in range(msh.topology.dim + 1):
        raise InputError(
            f"{where}: dim is {dim!r:.60}; give a whole number from 0, for vertices, to {msh.topology.dim}"
        )
    msh.topology.create_connectivity(dim, msh.topology.dim)
    nodes = fem.locate_dofs_topological(space, dim, entities_of(condition, msh, dim, where))
    if not msh.comm.allreduce(len(nodes)):
        raise InputError(
            f"{where} holds no degree of freedom: check its facets. For a single point give dim=0, and in a "
            "discontinuous space impose the condition in the form"
        )
    return rows_of_nodes(nodes, space.dofmap.bs)


def entities_of(condition: Dirichlet, msh: mesh.Mesh, dim: int, where: str) -> np.ndarray:
    """Return the numbers of the condition's facets, or of its entities of another dimension."""
    on_boundary = condition.dim is None
    if marker := as_marker(condition.facets, where):
        locate = mesh.locate_entities_boundary if on_boundary else mesh.locate_entities
        return locate(msh, dim, marker)
    entities = np.asarray(condition.facets)
    index_map = msh.topology.index_map(dim)
    if msh.comm.allreduce(not are_indices(entities, index_map.size_local + index_map.num_ghosts)):
        raise InputError(
            f"{where}: facets is {condition.facets!r:.60}; give an array of facet numbers, such as tags.find(1), or a "
            "function of x that marks them"
        )
    owned = entities[entities < index_map.size_local]
    if on_boundary and msh.comm.allreduce(len(np.setdiff1d(owned, exterior_facets(msh)))):
        raise InputError(
            f"{where}: some of its facets are not on the boundary. Give facet numbers, and not degrees of freedom; "
            f"for inner facets, add dim={dim}"
        )
    return entities.astype(np.int32)


def are_indices(array: np.ndarray, count: int) -> bool:
    if array.ndim != 1:
        return False
    return array.size == 0 or (array.dtype.kind in "iu" and array.min() >= 0 and array.max() < count)
