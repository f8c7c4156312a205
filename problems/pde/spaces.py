"""The parts of vector and mixed function spaces."""

import numpy as np
import ufl
from dolfinx import fem
from ufl.pullback import IdentityPullback

from pdeopt.problems.fem.dofs import Dofs


def unmixed_parts(V: fem.FunctionSpace) -> list[fem.FunctionSpace]:
    """Return the parts that are not mixed themselves, such as a velocity and a pressure."""
    if not V.ufl_element().is_mixed:
        return [V]
    return [part for i in range(V.num_sub_spaces) for part in unmixed_parts(V.sub(i))]


def scalar_parts(V: fem.FunctionSpace) -> list[fem.FunctionSpace]:
    """Return the parts that have no parts themselves, such as each component of a velocity."""
    if V.num_sub_spaces == 0:
        return [V]
    return [part for i in range(V.num_sub_spaces) for part in scalar_parts(V.sub(i))]


def leaves_of(element: ufl.AbstractFiniteElement) -> list[ufl.AbstractFiniteElement]:
    """Return the elements of those parts."""
    return [leaf for part in element.sub_elements for leaf in leaves_of(part)] or [element]


def standalone(space: fem.FunctionSpace) -> tuple[fem.FunctionSpace, np.ndarray]:
    """Return a part of a space as a space of its own, and the whole space's local row for each of its rows."""
    if not space.component():
        return space, rows_of(space)
    collapsed, rows = space.collapse()
    return collapsed, np.ravel(rows)


def rows_of(space: fem.FunctionSpace) -> np.ndarray:
    """Return the local rows that a space, or a part of one, has in the whole."""
    return np.unique(space.dofmap.list) if space.component() else np.arange(Dofs(space).local)


def is_nodal(V: fem.FunctionSpace) -> bool:
    """Return whether each degree of freedom is the value of one component at one point."""
    element = V.ufl_element()
    return not element.is_mixed and V.element.interpolation_ident and isinstance(element.pullback, IdentityPullback)
