"""The numbers that are optimised, as constants of UFL."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
import ufl
from dolfinx import fem, mesh

from pdeopt.errors import InputError
from pdeopt.problems.pde.capacity import require_at_most
from pdeopt.problems.pde.symbolic import as_floats
from pdeopt.space import Space


class Parameter(fem.Constant):
    """A number or a vector between bounds, for use in any UFL expression. Lists of bounds, or `size`, make a vector.

    Its value is NaN until a problem is solved. Whatever copies that value too early is thereby found out, where it
    would otherwise silently drop out of the gradient.
    """

    def __init__(
        self,
        msh: mesh.Mesh,
        name: str,
        lower: Any,
        upper: Any,
        *,
        size: int | None = None,
        log: bool = False,
        start: Any = None,
    ) -> None:
        if not isinstance(msh, mesh.Mesh) or not isinstance(name, str) or not name:
            raise InputError(f"Parameter({msh!r:.40}, {name!r:.40}, ...): write Parameter(msh, 'name', lower, upper)")
        try:
            shaped = np.broadcast_to(0.0, () if size is None else size)
            given = [as_floats(item) for item in (lower, upper, lower if start is None else start)]
            low, high, first, _ = np.broadcast_arrays(*given, shaped)
        except (TypeError, ValueError):
            raise InputError(
                f"parameter {name}: the bounds are {lower!r:.60} and {upper!r:.60}; give two numbers, or two lists of "
                "one length (which `size` and `start` must have too)"
            ) from None
        require_at_most(low.size, "entries of Parameters")
        super().__init__(msh, np.full(low.shape, np.nan))
        self.name = name
        self.log = log
        self.names = [name + "".join(f"[{i}]" for i in index) for index in np.ndindex(low.shape)]
        self.bounds = np.column_stack([low.ravel(), high.ravel()])
        space = Space(self.bounds, self.names, log)
        if not np.isfinite(self.bounds).all():
            raise InputError(f"parameter {name}: the bounds are {lower!r:.60} and {upper!r:.60}; give finite ones")
        self.middle = space.from_unit(np.full(space.dim, 0.5))
        self.start = None if start is None else space.points(first.ravel(), "start")[0]

    def __float__(self) -> NoReturn:
        raise InputError(
            f"the parameter {self.name} was turned into a plain number, which has no derivative; use UFL's functions, "
            f"such as ufl.exp, in place of those of math and NumPy. To read it after a solve, use {self.name}.value"
        )


class Parameters:
    """The parameters of one problem as a flat vector, which is x unless there are fields."""

    def __init__(self, listed: Iterable[Parameter] | None, constants: Iterable[ufl.Constant]) -> None:
        """`constants` are all those that the problem uses."""
        used = sorted({constant for constant in constants if isinstance(constant, Parameter)}, key=Parameter.count)
        self.items: Sequence[Parameter] = used if listed is None else list(listed)
        require_at_most(sum(parameter.value.size for parameter in used), "entries of Parameters")
        self._validate(used)
        self.names = [name for parameter in self.items for name in parameter.names]
        self.bounds = np.vstack([np.zeros((0, 2)), *(parameter.bounds for parameter in self.items)])
        self.log = [parameter.log for parameter in self.items for _ in parameter.names]
        self._space = Space(self.bounds, self.names, self.log) if self.items else None
        firsts = (item.middle if item.start is None else item.start for item in self.items)
        self.first = np.concatenate([np.zeros(0), *firsts])

    @property
    def starts(self) -> list[np.ndarray] | None:
        """One point if any parameter has a start. The others are then at their middles."""
        if all(parameter.start is None for parameter in self.items):
            return None
        return [self.first.copy()]

    def in_unit_cube(self, x: np.ndarray) -> np.ndarray:
        return self._space.to_unit(x.clip(*self.bounds.T)) if self._space else x

    def vector(self, x: Any) -> np.ndarray:
        try:
            return as_floats(x).reshape(len(self.names))
        except (TypeError, ValueError):
            raise InputError(f"x is {x!r:.80}; give one number for each of {', '.join(self.names)}") from None

    def _validate(self, used: list[Parameter]) -> None:
        for item in self.items:
            if not isinstance(item, Parameter):
                raise InputError(f"parameters holds {item!r:.60}; make each with Parameter(msh, name, lower, upper)")
        listed, present = set(self.items), set(used)
        for parameter in self.items:
            if parameter not in present:
                raise InputError(
                    f"the parameter {parameter.name} stands nowhere in the problem, so its derivative would be zero; "
                    "use it in a form, a condition or the objective itself (not its .value), or remove it"
                )
        for parameter in used:
            if parameter not in listed and np.isnan(parameter.value).any():
                raise InputError(
                    f"the problem uses the parameter {parameter.name}, which is not in parameters; add it there, or "
                    f"hold it fixed with {parameter.name}.value = ..."
                )
