"""The outputs as functions of the controls alone, with their derivatives. The last solve is kept.

x holds the rows that this rank owns: of the parameters, which belong to the first rank, and then of each field.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pdeopt.errors import InputError, SolveFailed
from pdeopt.problems.fem.solver_choice import Options
from pdeopt.problems.pde.assembly import Watch, anywhere
from pdeopt.problems.pde.graph import Graph
from pdeopt.problems.pde.motion import nodes_at_rest
from pdeopt.problems.pde.outputs import Outcome, Outputs, Weights
from pdeopt.problems.pde.statement import Statement
from pdeopt.problems.pde.sweeps import Curvature, Multipliers, Sweeps, Trajectory
from pdeopt.problems.pde.variables import Arrays, in_turn


@dataclass
class Solution:
    """What is known at one x."""

    x: np.ndarray
    trajectory: Trajectory
    outcome: Outcome
    value: float
    objective: Weights  # Its derivatives by the outcome.
    multipliers: Multipliers = field(default_factory=dict)  # Those of the objective, once a Hessian action needs them.
    derivatives: dict[str, Any] = field(default_factory=dict)  # Whatever a caller has worked out here, by its name.


class Reduced:
    def __init__(self, statement: Statement, options: Options) -> None:
        self.statement, self.comm = statement, statement.mesh.comm
        self.graph = graph = Graph(statement, options)
        self._sweeps = Sweeps(graph)
        self.steps = self._sweeps.steps
        self.outputs = Outputs(graph, self.steps)
        controls = [graph.parameters, *(graph.variable[field] for field in statement.fields)]
        rows, self.size = in_turn(w.dofs.owned * (self.steps if w in self._sweeps.series else 1) for w in controls)
        self.rows = dict(zip(controls, rows, strict=True))
        self.has_hessian = graph.geometry is None and self._sweeps.has_room_for_hessian
        self.solution: Solution | None = None
        self._user_data = Watch(self.comm, statement.user_data())
        self._nodes = statement.mesh.geometry.x.copy()
        self._closed = False

    @property
    def solves(self) -> int:
        return sum(jacobian.solves for jacobian in self.graph.jacobians)

    def solve(self, x: np.ndarray) -> Solution:
        msh = self.statement.mesh
        nodes = nodes_at_rest(msh) if self.graph.geometry else msh.geometry.x
        if anywhere(self.comm, not np.array_equal(nodes, self._nodes)):  # The matrices and sensors would not follow.
            self._nodes = nodes.copy()
            self.close()
            raise InputError("the mesh has moved since the problem was built; build it again, or give a displacement")
        if self._closed:
            raise InputError("the problem has been closed; build it again")
        self.solution = None
        self._user_data.remember()
        trajectory = Trajectory(self._split(x := x.copy()))
        self._show_series(trajectory.controls)
        (outcome,) = self.outputs.read(self._sweeps.forwards(trajectory))
        value, objective = self.outputs.objective(outcome)
        if not np.isfinite(value):
            raise SolveFailed("the objective is not finite")
        self.solution = Solution(x, trajectory, outcome, value, objective)
        return self.solution

    def at(self, x: np.ndarray) -> Solution:
        """Return the last solution if it still holds, or else a new one. Either way, the variables have its values."""
        solution = self.solution
        if self._user_data.changed() or solution is None or anywhere(self.comm, not np.array_equal(x, solution.x)):
            return self.solve(x)
        self._sweeps.restore(solution.trajectory)
        return solution

    def gradients(self, solution: Solution, sums: Sequence[Weights]) -> np.ndarray:
        """Return a row like x for each weighted sum. All the adjoints share one walk back."""
        wanted = self.has_hessian and self.statement.fields and sums[0] is solution.objective
        return self._pull_back(solution, sums, solution.multipliers if wanted else None)

    def tangents(self, solution: Solution, changes: Sequence[np.ndarray]) -> list[Outcome]:
        """Return the outcome's change for each change of x. All the tangents share one walk."""
        directions: list[Arrays] = [{} for _ in changes]
        walk = self._sweeps.tangents(solution.trajectory, [self._split(change) for change in changes], directions)
        return self.outputs.read(walk, directions)

    def hessian_times(self, solution: Solution, change: np.ndarray) -> np.ndarray:
        """Return the objective's Hessian times a change of x, for one tangent and one adjoint.

        The tangent gives the change of every variable. The second derivative of each node, weighted by the objective's
        multiplier, turns that into a load, which the adjoint takes back to the controls. Data and sensors count as
        linear.
        """
        if not solution.multipliers:
            self._pull_back(solution, [solution.objective], solution.multipliers)
        direction: Arrays = {}
        by_step: dict[int, Arrays] = {}

        def noting(walk: Iterator[int]) -> Iterator[int]:
            for n in walk:
                by_step[n] = direction if n == self.steps else dict(direction)
                yield n

        walk = self._sweeps.tangents(solution.trajectory, [self._split(change)], [direction])
        (tangent,) = self.outputs.read(noting(walk), [direction])
        weights = Weights(predictions=self.outputs.fit.curvature(solution.outcome.predictions, tangent.predictions))
        return self._pull_back(solution, [weights], None, Curvature(solution.multipliers, by_step))[0]

    def again(self, solution: Solution) -> Iterator[int]:
        """Yield each step's number, from 0, while the variables hold that step."""
        self._sweeps.restore(solution.trajectory)
        return self._sweeps.again(solution.trajectory)

    def close(self) -> None:
        self.solution, self._closed = None, True
        self.graph.close()

    def _pull_back(
        self,
        solution: Solution,
        sums: Sequence[Weights],
        multipliers: Multipliers | None,
        curvature: Curvature | None = None,
    ) -> np.ndarray:
        loads = [self.outputs.final_load(weights) for weights in sums]
        has_readings = curvature is not None or any(weights.reads_steps for weights in sums)
        found: Multipliers | None = None if multipliers is None else {}
        for n in self._sweeps.adjoints(solution.trajectory, loads, has_readings, found, curvature):
            for weights, load in zip(sums, loads, strict=True):
                self.outputs.add_load(n, weights, load)
        if multipliers is not None:
            multipliers.update(found or {})  # Only a walk that has not failed counts.
        gradients = np.zeros((len(sums), self.size))
        for gradient, load in zip(gradients, loads, strict=True):
            for control in self.rows.keys() & load.keys():
                gradient[self.rows[control]] = load[control]
        return gradients

    def _split(self, x: np.ndarray) -> Arrays:
        return {control: x[rows] for control, rows in self.rows.items() if control.terminals}

    def _show_series(self, controls: Arrays) -> None:
        for variable in self._sweeps.series:
            variable.function.series = variable.dofs.share(controls[variable].reshape(self.steps, -1).T).T.copy()
