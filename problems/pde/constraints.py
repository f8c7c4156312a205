"""The limits of a design, as its user writes them."""

from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh
from ufl import classes
from ufl.algorithms import estimate_total_polynomial_degree, expand_derivatives

from pdeopt.errors import InputError
from pdeopt.problems.pde.data import Piece, are_indices, as_marker
from pdeopt.problems.pde.spaces import leaves_of, rows_of
from pdeopt.problems.pde.symbolic import contents, ufl_among


class Constraint:
    """lower <= quantity <= upper. Equal limits make an equality.

    The quantity is a form, an `OverTime`, a sum of these, a scalar or vector expression of Integrals and Parameters,
    or a `Pointwise`. The limits of a vector may be lists.
    """

    def __init__(self, quantity: Any, lower: Any = None, upper: Any = None, *, name: str | None = None) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise InputError(f"Constraint: name is {name!r:.60}; give some text")
        where = f"the constraint {name!r}" if name else "Constraint"
        shape = quantity.ufl_shape if isinstance(quantity, classes.Expr) else ()
        if isinstance(quantity, list | tuple):
            raise InputError(
                f"{where} is a list. To limit each entry, give ufl.as_vector of them, with Integral(form) for a form; "
                "to limit their sum, add them"
            )
        if ufl_among([lower, upper]):  # Even a Constant would be read only now, and not when it changes.
            raise InputError(
                f"{where}: its limits must be plain numbers. For one that varies, constrain the difference, as in "
                "Constraint(Pointwise(u - ceiling), upper=0)"
            )
        try:
            given = -np.inf if lower is None else lower, np.inf if upper is None else upper
            low, high = (np.broadcast_to(np.array(limit, float), shape).ravel() for limit in given)
        except (TypeError, ValueError):
            raise InputError(
                f"{where}: the limits are {lower!r:.60} and {upper!r:.60}; give numbers, or for a vector lists of them"
            ) from None
        if not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
            raise InputError(f"{where}: no value lies between lower = {lower!r:.60} and upper = {upper!r:.60}")
        if np.isinf([low, high]).all():
            raise InputError(f"{where} has no limit; give lower, upper or both")
        self.quantity, self.lower, self.upper, self.name = quantity, low, high, name


class Pointwise:
    """The values of a scalar expression at every node, and in a transient problem at the end of every step.

    An expression that jumps between cells, such as a stress, has a value in each of them. `where` keeps some of the
    nodes: it is a function of x that marks them, or holds the numbers of cells.
    """

    def __init__(self, expression: classes.Expr, where: Any = None) -> None:
        is_scalar = isinstance(expression, classes.Expr) and expression.ufl_shape in ((), (1,))
        if not is_scalar or expression.ufl_free_indices or contents(expression, ufl.Argument):
            raise InputError(
                f"Pointwise: the expression is {expression!s:.60}; give a scalar one without ufl.dx, such as u, u[0] "
                "or ufl.dot(u, u)"
            )
        self.expression = expression[0] if expression.ufl_shape else expression
        self._where = where

    def piece(self, expression: classes.Expr, msh: mesh.Mesh, name: str) -> Piece:
        """Return the nodes, in a Lagrange space as fine as the functions in the expression. The mesh is at rest."""
        V = _space_for(expand_derivatives(expression), msh)
        rows = rows_of(V)
        if marker := as_marker(self._where, name):
            rows = fem.locate_dofs_geometrical(V, marker)
        elif self._where is not None:
            cells = np.asarray(self._where)
            if msh.comm.allreduce(not are_indices(cells, len(V.dofmap.list))):
                raise InputError(f"{name}: where is {self._where!r:.60}; give cell numbers, or a function of x")
            msh.topology.create_connectivity(msh.topology.dim, msh.topology.dim)
            rows = fem.locate_dofs_topological(V, msh.topology.dim, cells.astype(np.int32))
        if not msh.comm.allreduce(len(rows)):
            raise InputError(f"{name} holds no node; check its `where`")
        return Piece(name, expression, V, rows)


def _space_for(expression: classes.Expr, msh: mesh.Mesh) -> fem.FunctionSpace:
    elements = [leaf for f in contents(expression, fem.Function) for leaf in leaves_of(f.ufl_element())]
    finest = max([msh.ufl_domain().ufl_coordinate_element().degree, *(e.embedded_superdegree for e in elements)])
    degree = min(int(np.max(estimate_total_polynomial_degree(expression))), finest)
    of_cells = contents(expression, classes.GeometricQuantity) - {ufl.SpatialCoordinate(msh)}
    if of_cells or contents(expression, classes.Grad) or not all(e in ufl.H1 for e in elements):
        return fem.functionspace(msh, ("DG", degree))
    return fem.functionspace(msh, ("Lagrange", max(degree, 1)))
