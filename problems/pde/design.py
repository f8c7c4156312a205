"""A problem with fields, or with a continuation, as the search sees it. `pdeopt.design.Design` describes each name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import ufl
from dolfinx import fem

from pdeopt.design import Control, NodalLimit, Values
from pdeopt.errors import InputError, SolveFailed
from pdeopt.problem import Limit
from pdeopt.problems.fem.controls import FieldSpace, parameter_control
from pdeopt.problems.pde.assembly import Watch, anywhere
from pdeopt.problems.pde.data import expressions
from pdeopt.problems.pde.field import Field
from pdeopt.problems.pde.outputs import Weights
from pdeopt.problems.pde.reduced import Reduced
from pdeopt.problems.pde.statement import Statement
from pdeopt.problems.pde.symbolic import as_floats, contents, terminals_of, ufl_among


class PdeDesign:
    def __init__(self, reduced: Reduced, continuation: dict[fem.Constant, np.ndarray]) -> None:
        self._reduced, self._statement, self._continuation = reduced, reduced.statement, continuation
        self.comm = reduced.comm
        self.limits: list[Limit] = []
        self.nodal_limits: list[NodalLimit] = []
        pointwise = dict(zip(reduced.statement.pointwise, reduced.outputs.pointwise, strict=True))
        for name, constraint in reduced.statement.goals.constraints.items():
            for i, (lower, upper) in enumerate(zip(constraint.lower.tolist(), constraint.upper.tolist(), strict=True)):
                if name in pointwise:
                    self.nodal_limits.append(NodalLimit(name, lower, upper, pointwise[name].nodes))
                else:
                    self.limits.append(Limit(f"{name}[{i}]" if len(constraint.lower) > 1 else name, lower, upper))
        self.steps = [
            ", ".join(f"{value:g}" for value in values) for values in zip(*continuation.values(), strict=True)
        ]
        for field in self._statement.fields:
            field.prepare_start(reduced.steps)
        self._bounds = Watch(self.comm, [side for f in self._statement.fields for side in (f.lower, f.upper)])
        self.take_step(0)

    @property
    def solves(self) -> int:
        return self._reduced.solves

    @property
    def controls(self) -> list[Control]:
        """Their starts are the values that they have now, so that a second search goes on from the first."""
        parameters, solution = self._statement.parameters, self._reduced.solution
        first = self._reduced.graph.parameters.whole() if solution else parameters.first
        entries = zip(parameters.names, parameters.bounds, first, parameters.log, strict=True)
        controls = [parameter_control(self.comm, *entry) for entry in entries]
        if self._bounds.changed():  # A metric depends on the nodes that they fix.
            self.close()
        for field, space in zip(self._statement.fields, self._spaces, strict=True):
            field.prepare_start(self._reduced.steps)
            start = self._owned(field, field.series if field.in_time else field.x.array)
            controls.append(replace(space.control, start=start.clip(space.control.lower, space.control.upper)))
        return controls

    def take_step(self, index: int) -> None:
        for constant, values in self._continuation.items():
            constant.value = values[index]

    def evaluate(self, x: np.ndarray) -> Values:
        solution = self._reduced.at(self.vector(x))
        outcome = solution.outcome
        self._require_finite([outcome.scalars, *outcome.rows], "a constraint")
        return Values(solution.value, outcome.scalars.copy(), [rows.copy() for rows in outcome.rows])

    def gradient(
        self,
        x: np.ndarray,
        objective: float = 1.0,
        scalars: np.ndarray | None = None,
        rows: Sequence[np.ndarray] | None = None,
    ) -> np.ndarray:
        solution = self._reduced.at(self.vector(x))
        weighted = {i: part for i, part in enumerate(rows or []) if anywhere(self.comm, bool(part.any()))}
        if objective and not weighted and (scalars is None or not np.any(scalars)):
            gradient = objective * self._reduced.gradients(solution, [solution.objective])[0]
        else:
            fit = solution.objective.predictions
            predictions = objective * fit if objective and fit is not None else None
            weights = Weights(objective, predictions, None if scalars is None else np.asarray(scalars), weighted)
            (gradient,) = self._reduced.gradients(solution, [weights])
        self._require_finite([gradient], "the gradient")
        return gradient

    @property
    def hessian(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray] | None:
        return self._hessian_times if self._reduced.has_hessian else None

    def vector(self, x: Any) -> np.ndarray:
        if ufl_among(x):
            raise InputError("x is a Function; give this rank's entries as an array, such as f.x.array on one rank")
        x = np.asarray(x, float)
        if anywhere(self.comm, x.shape != (self._reduced.size,)):
            raise InputError(
                f"x has the shape {x.shape}; give this rank's {self._reduced.size} entries of the parameters and fields"
            )
        return x

    def close(self) -> None:
        for space in vars(self).pop("_spaces", []):
            space.close()

    def _hessian_times(self, x: np.ndarray, v: np.ndarray) -> np.ndarray:
        product = self._reduced.hessian_times(self._reduced.at(self.vector(x)), self.vector(v))
        self._require_finite([product], "the Hessian")
        return product

    def _require_finite(self, arrays: list[np.ndarray], what: str) -> None:
        if anywhere(self.comm, not all(np.isfinite(array).all() for array in arrays)):
            raise SolveFailed(f"{what} is not finite")

    def _owned(self, field: Field, values: Any) -> np.ndarray:
        owned = self._reduced.graph.variable[field].dofs.owned
        return np.broadcast_to(values[..., :owned], (self._reduced.steps if field.in_time else 1, owned)).flatten()

    @cached_property
    def _spaces(self) -> list[FieldSpace]:
        """The metrics are those of the mesh at rest."""
        s, geometry = self._statement, self._reduced.graph.geometry
        in_objective = {integral for term in s.goals.terms.values() for integral in contents(term, fem.Constant)}
        forms = [
            item for integral, item in s.integrals.items() if integral in in_objective and isinstance(item, ufl.Form)
        ]
        nodes = s.mesh.geometry.x.copy()
        if geometry:
            geometry.rest()
        spaces = [
            FieldSpace(
                field,
                field.name,
                *(self._owned(field, values) for values in (field.lower, field.upper, field.x.array)),
                forms=forms,
                smooth=field.smooth,
                displacement=moves_mesh(field, s),
                measure=ufl.ds if _acts_on_boundary(field, s) else ufl.dx,
                copies=self._reduced.steps if field.in_time else 1,
            )
            for field in s.fields
        ]
        s.mesh.geometry.x[:] = nodes
        return spaces


def moves_mesh(field: Field, statement: Statement) -> bool:
    pieces = [*filter(None, [statement.displacement]), *(p for each in statement.extensions for p in each.boundary)]
    return field in terminals_of(expressions(pieces))


def _acts_on_boundary(field: Field, statement: Statement) -> bool:
    """Return whether the equations see the field only in their conditions and their integrals over the boundary."""
    inside, outside = [], []
    for each in statement.equations:
        inside += expressions(each.initial)
        outside += expressions(each.boundary)
        for integral in each.F.integrals():
            (outside if integral.integral_type() == "exterior_facet" else inside).append(integral.integrand())
    return field in terminals_of(outside) - terminals_of(inside) and not moves_mesh(field, statement)


def continuation_steps(given: Any, statement: Statement) -> dict[fem.Constant, np.ndarray]:
    """Return the values of each constant, checked."""
    advice = "give the values of a fem.Constant of the problem, as in continuation={q: [0.01, 0.1]}"
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not given:
        raise InputError(f"continuation is {given!r:.60}; {advice}")
    steps, used = {}, statement.terminals().difference(statement.clock)
    for constant, values in given.items():
        if type(constant) is not fem.Constant or constant.ufl_shape or constant not in used:
            raise InputError(
                f"continuation: {constant!s:.40} is no scalar constant that stands in the problem; {advice}"
            )
        try:
            steps[constant] = as_floats(values)
        except (TypeError, ValueError):
            steps[constant] = np.array(np.nan)
        if steps[constant].ndim != 1 or not len(steps[constant]) or not np.isfinite(steps[constant]).all():
            raise InputError(f"continuation has the values {values!r:.60}; {advice}")
    if len({len(values) for values in steps.values()}) > 1:
        raise InputError("continuation: the constants are stepped together, so give each the same number of values")
    return steps
