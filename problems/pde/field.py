"""The functions that are optimised."""

from numbers import Real
from typing import Any

import numpy as np
from dolfinx import fem
from mpi4py import MPI
from ufl.classes import Expr
from ufl.domain import extract_domains

from pdeopt.errors import InputError
from pdeopt.problems.fem.controls import has_gradient
from pdeopt.problems.pde.capacity import require_at_most
from pdeopt.problems.pde.data import as_values
from pdeopt.problems.pde.sampling import Interpolation, compile_expression
from pdeopt.problems.pde.spaces import is_nodal, rows_of
from pdeopt.problems.pde.symbolic import ufl_among
from pdeopt.problems.pde.traced import Traced


class Field(Traced):
    """A function to be optimised, for use in any UFL expression. A search starts from the values that it holds.

    `lower`, `upper` and `start` are numbers, tuples, Functions, arrays like a Function's, UFL expressions or Python
    functions of x. The bounds hold at the nodes, and equal bounds fix a node. `smooth` is a length: the search then
    prefers changes that are smooth over it. With `in_time`, the field has other values at each time step, which are the
    rows of `series`.
    """

    def __init__(
        self,
        space: fem.FunctionSpace,
        name: str,
        lower: Any = None,
        upper: Any = None,
        *,
        start: Any = None,
        smooth: float | None = None,
        in_time: bool = False,
    ) -> None:
        _validate(space, name, smooth, is_bounded=lower is not None or upper is not None)
        super().__init__(space, name=name)
        self.smooth, self.in_time = smooth, bool(in_time)
        self.lower = np.full(len(self.x.array), -np.inf) if lower is None else self._at_nodes(lower, "lower")
        self.upper = np.full(len(self.x.array), np.inf) if upper is None else self._at_nodes(upper, "upper")
        self._refuse(
            (self.lower > self.upper) | (self.lower == np.inf) | (self.upper == -np.inf),
            "its lower bound is above its upper one at {} nodes; swap them",
        )
        self.x.array[:] = self._default_start() if start is None else self._at_nodes(start, "start")
        self.series: np.ndarray | None = None  # (steps, local rows), once a problem has said how many steps there are
        self._require_within_bounds()
        self._read = self._exposed = False  # Its own set-up has made no copy.

    def prepare_start(self, steps: int) -> None:
        """Check the values that the user has left in it, and give `series` its full shape. Collective."""
        if self.in_time:
            self.series = self._full_series(steps)
        elif self.series is not None:
            raise InputError(f"field {self.name} has a series, but is the same at every step; give it in_time=True")
        self._require_within_bounds()

    def _full_series(self, steps: int) -> np.ndarray:
        """A single number for a step stands for all of its rows."""
        comm, shape = self.function_space.mesh.comm, (steps, len(self.x.array))
        require_at_most(steps * max(comm.allgather(shape[1])), "values of a Field in time on one rank")
        if ufl_among(self.series):
            raise InputError(f"field {self.name}: series holds a Function; give arrays, such as g.x.array")
        given = np.tile(self.x.array, (steps, 1)) if self.series is None else np.array(self.series, float)
        if comm.allreduce(given.shape not in (shape, (steps,), (steps, 1))):
            raise InputError(
                f"field {self.name}: series has the shape {given.shape}, and there are {steps} steps; give it a number "
                f"for each, or the shape {shape}, or None"
            )
        return given if given.shape == shape else np.repeat(given.reshape(steps, 1), shape[1], axis=1)

    def _require_within_bounds(self) -> None:
        """Rounding may have carried an interpolated value a little beyond its bound."""
        values = self.x.array if self.series is None else self.series
        slack = 1e-9 * np.abs(values).max(initial=0, where=np.isfinite(values))
        inside = np.isfinite(values) & (values >= self.lower - slack) & (values <= self.upper + slack)
        self._refuse(
            ~np.atleast_2d(inside).all(axis=0),
            "its start is outside its bounds, or not finite, at {} nodes; give a start between lower and upper",
        )

    def _default_start(self) -> np.ndarray:
        """The middle, since a coefficient often degenerates at a bound. Without two bounds, as near zero as may be."""
        with np.errstate(invalid="ignore"):
            middle = (self.lower + self.upper) / 2
        return np.where(np.isfinite(middle), middle, np.clip(0, self.lower, self.upper))

    def _at_nodes(self, value: Any, what: str) -> np.ndarray:
        space = self.function_space
        is_by_row = isinstance(value, np.ndarray) and value.shape == self.x.array.shape
        if space.mesh.comm.allreduce(is_by_row, MPI.LAND) or (isinstance(value, Real) and is_nodal(space)):
            self.x.array[:] = value
        else:
            self.x.array[:] = _interpolated(value, space, f"field {self.name}, {what}")
        self.x.scatter_forward()
        values = self.x.array.copy()
        self._refuse(np.isnan(values), what + " is NaN at {} nodes. It cannot depend on a Parameter; use a Constraint")
        return values

    def _refuse(self, wrong: np.ndarray, message: str) -> None:
        V = self.function_space
        owned = V.dofmap.index_map.size_local * V.dofmap.index_map_bs
        if count := V.mesh.comm.allreduce(np.count_nonzero(wrong[:owned])):
            raise InputError(f"field {self.name}: {message.format(count)}")


def _interpolated(value: Any, space: fem.FunctionSpace, where: str) -> np.ndarray:
    source, nodes = as_values(value, space, where), Interpolation(space, rows_of(space))
    if not isinstance(source, Expr):
        return nodes.read(source)
    if any(domain != space.mesh.ufl_domain() for domain in extract_domains(source)):
        raise InputError(f"{where} lies on another mesh; bring it over with Function.interpolate_nonmatching first")
    return nodes.read(compile_expression(source, nodes.points, space.mesh))


def _validate(space: Any, name: Any, smooth: Any, is_bounded: bool) -> None:
    if not isinstance(space, fem.FunctionSpace) or not isinstance(name, str) or not name:
        raise InputError(f"Field({space!r:.40}, {name!r:.40}, ...): write Field(Q, 'name') with a function space Q")
    if space.component() or space.ufl_element().is_mixed:
        raise InputError(f"field {name}: its space is mixed, or a part of another; give each field a space of its own")
    if space.ufl_element().is_quadrature:
        raise InputError(f"field {name}: it has no values between the quadrature points; use a DG space")
    is_length = isinstance(smooth, Real) and not isinstance(smooth, bool) and 0 < float(smooth) < np.inf
    if smooth is not None and not is_length:
        raise InputError(f"field {name}: smooth is {smooth!r:.60}; give a positive length")
    if smooth is not None and not has_gradient(space):
        raise InputError(f"field {name}: smooth needs a continuous space, such as ('Lagrange', 1)")
    is_nodal_tensor = space.ufl_element().is_symmetric and space.element.interpolation_ident
    if not (is_nodal(space) or is_nodal_tensor) and is_bounded:
        raise InputError(f"field {name}: bounds need a space whose unknowns are values at nodes, such as Lagrange's")
