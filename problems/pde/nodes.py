"""The operations that a solve is made of. Each computes some variables from others, and knows its own derivatives."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
from ufl.classes import Expr

from pdeopt.errors import SolveFailed
from pdeopt.problems.pde.arithmetic import Arithmetic
from pdeopt.problems.pde.equation import Equation
from pdeopt.problems.pde.interpolant import Interpolant
from pdeopt.problems.pde.newton import Newton
from pdeopt.problems.pde.symbolic import components
from pdeopt.problems.pde.variables import Arrays, Numbers, Scope, Stack, Variable, add

# Of the steady solutions that Newton's method may start from.
MOST_KEPT = 64
BYTES_KEPT = 64e6
DIFFERENCE = 1e-5  # The relative step at which a central difference loses as much to rounding as to curvature.


class Node(Protocol):
    """Every method works at the values that the variables hold."""

    @property
    def outputs(self) -> Sequence[Variable]: ...

    def forward(self) -> None:
        """Put the outputs."""

    def tangent(self, directions: Sequence[Arrays]) -> None:
        """Enter the outputs' changes in each direction."""

    def adjoint(self, loads: Sequence[Arrays]) -> Any:
        """In each load, pass the outputs' entries on to the inputs. Return the multiplier that the first load had."""

    def add_curvature(self, multiplier: Any, direction: Arrays, load: Arrays) -> None:
        """Add the node's second derivative, weighted by the multiplier, times the direction."""


class Solve:
    """Equations with one Jacobian, none of which needs another. Their right sides are solved for as one block."""

    def __init__(self, equations: Sequence[Equation], newton: Newton, point: Callable[[], np.ndarray] | None) -> None:
        """`point` places the parameters in the unit cube. It is None in a time step, where the last is the guess."""
        self._equations, self._newton, self._point = equations, newton, point
        self._jacobian, states = equations[0].jacobian, equations[0].states
        self.outputs = [u for equation in equations for u in equation.states.variables]
        self._first_guess = states.get()
        kept = int(np.clip(BYTES_KEPT / (8 * max(states.comm.allgather(states.size))), 2, MOST_KEPT))
        self._earlier: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=kept)  # points, and their states

    def forward(self) -> None:
        if not (first := self._equations[0]).linear:  # Its Jacobian holds its own states, so it is alone.
            first.states.put(self._by_newton(first))
            return
        self._jacobian.update()
        residuals = [equation.residual_at_zero() for equation in self._equations]
        solutions = self._jacobian.corrections(residuals, [equation.boundary.values() for equation in self._equations])
        for equation, u in zip(self._equations, solutions, strict=True):
            equation.states.put(u)

    def tangent(self, directions: Sequence[Arrays]) -> None:
        for direction in directions:
            for u in self.outputs:
                direction.pop(u, None)
        jobs = [(equation, d) for equation in self._equations for d in directions if equation.inputs & d.keys()]
        if jobs:
            self._jacobian.update()
            gaps = [equation.boundary.tangent(direction) for equation, direction in jobs]
            changes = self._jacobian.corrections([equation.tangent(direction) for equation, direction in jobs], gaps)
            for (equation, direction), change in zip(jobs, changes, strict=True):
                direction.update(equation.states.split(change))

    def adjoint(self, loads: Sequence[Arrays]) -> dict[Equation, np.ndarray]:
        jobs = [(e, load) for e in self._equations for load in loads if e.states.rows.keys() & load.keys()]
        sides = [e.states.join({u: load.pop(u) for u in e.states.variables if u in load}) for e, load in jobs]
        if not jobs:
            return {}
        self._jacobian.update()
        adjoints = self._jacobian.adjoints(sides)
        for (equation, load), b, z in zip(jobs, sides, adjoints, strict=True):
            equation.pull_back(b, z, load)
        return {equation: z for (equation, load), z in zip(jobs, adjoints, strict=True) if load is loads[0]}

    def add_curvature(self, multiplier: dict[Equation, np.ndarray], direction: Arrays, load: Arrays) -> None:
        for equation, z in multiplier.items():
            equation.add_curvature(z, direction, load)

    def _by_newton(self, equation: Equation) -> np.ndarray:
        if self._point is None:
            return self._newton.solve(equation, equation.states.get())
        point = self._point()
        u = self._from_nearest(equation, point)
        if not len(point):  # With fields, the last solution is the nearest.
            self._earlier.clear()
        self._earlier.append((point, u))
        return u

    def _from_nearest(self, equation: Equation, point: np.ndarray) -> np.ndarray:
        if self._earlier:
            _, nearest = min(reversed(self._earlier), key=lambda earlier: np.linalg.norm(earlier[0] - point))
            with suppress(SolveFailed):
                return self._newton.solve(equation, nearest)
        return self._newton.solve(equation, self._first_guess)


class Summand(Protocol):
    """m numbers that are the same on every rank."""

    @property
    def inputs(self) -> Sequence[Variable]: ...

    def values(self) -> np.ndarray: ...

    def tangents(self, directions: Sequence[Arrays]) -> np.ndarray:
        """Return this rank's share of the m changes, in a row for each direction."""

    def pull_back(self, weights: np.ndarray, loads: Sequence[Arrays]) -> None:
        """Add to each load the derivatives of the sum that its row of m weights gives."""

    def add_curvature(self, weights: np.ndarray, direction: Arrays, load: Arrays) -> None: ...


class Evaluate:
    """output = factor * summand. If it is `running`, that is added to what the output held after the step before."""

    def __init__(self, output: Numbers, summand: Summand, factor: float, running: bool) -> None:
        self.outputs = [output]
        self._output, self._summand, self._factor, self._running = output, summand, factor, running

    def forward(self) -> None:
        self._output.assign(self._factor * self._summand.values() + (self._output.whole() if self._running else 0))

    def tangent(self, directions: Sequence[Arrays]) -> None:
        if not self._running:
            for direction in directions:
                direction.pop(self._output, None)
        if reached := [direction for direction in directions if not direction.keys().isdisjoint(self._summand.inputs)]:
            for direction, share in zip(reached, self._summand.tangents(reached), strict=True):
                add(direction, self._output, self._factor * self._output.dofs.collect(share))

    def adjoint(self, loads: Sequence[Arrays]) -> np.ndarray | None:
        """A load without a weight here gets nothing, so that a constraint pays for no solve that it does not need."""
        reached, weights = [], []
        for load in (load for load in loads if self._output in load):
            owned = load[self._output] if self._running else load.pop(self._output)
            if (row := self._factor * self._output.dofs.share(owned)).any():
                reached.append(load)
                weights.append(row)
        if not reached:
            return None
        self._summand.pull_back(np.array(weights), reached)
        return weights[0] if reached[0] is loads[0] else None

    def add_curvature(self, multiplier: np.ndarray | None, direction: Arrays, load: Arrays) -> None:
        if multiplier is not None:
            self._summand.add_curvature(multiplier, direction, load)


class Formula:
    """A `Summand` for an expression of constants."""

    def __init__(self, expression: Expr, scope: Scope) -> None:
        self.inputs = [w for w in scope.inputs(expression) if isinstance(w, Numbers)]
        self._arithmetic = Arithmetic(components(expression), [c for w in self.inputs for c in w.terminals])
        self._owned = Stack(self.inputs, scope.comm)  # The first rank has all the numbers, and the others none.
        self._comm = scope.comm

    def values(self) -> np.ndarray:
        return self._arithmetic.at(self._point()).values

    def tangents(self, directions: Sequence[Arrays]) -> np.ndarray:
        point = self._point()
        changes = np.zeros((len(point), len(directions)))
        changes[: self._owned.size] = np.column_stack([self._owned.join(direction) for direction in directions])
        return self._arithmetic.at(point).times(changes).T

    def pull_back(self, weights: np.ndarray, loads: Sequence[Arrays]) -> None:
        for gradient, load in zip(self._gradients(self._point(), weights), loads, strict=True):
            self._add(gradient, load)

    def add_curvature(self, weights: np.ndarray, direction: Arrays, load: Arrays) -> None:
        """Take a difference of exact gradients, which is exact for squares and otherwise good to about ten digits."""
        point, change = self._point(), self._comm.bcast(self._owned.join(direction))
        if not change.any():
            return
        sizes = np.maximum(np.abs(point), DIFFERENCE * np.abs(point).max())  # A number at zero has no size of its own.
        step = DIFFERENCE / np.max(np.abs(change) / (sizes if sizes.any() else 1))
        ahead, behind = (self._gradients(point + h * change, weights[None])[0] for h in (step, -step))
        self._add((ahead - behind) / (2 * step), load)

    def _point(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(w.whole() for w in self.inputs)])

    def _gradients(self, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._arithmetic.at(point).transpose_times(weights.T).T

    def _add(self, gradient: np.ndarray, load: Arrays) -> None:
        for variable, values in self._owned.split(gradient).items():
            add(load, variable, values)


class Affine:
    """offset + matrix @ variable, with the methods of an `Interpolant`."""

    def __init__(self, variable: Variable, offset: np.ndarray, matrix: sp.csr_array) -> None:
        self._variable, self._offset, self._matrix = variable, offset, matrix

    def values(self) -> np.ndarray:
        return self._offset + self.tangent({self._variable: self._variable.get()})

    def tangent(self, direction: Arrays) -> np.ndarray:
        return self._matrix @ self._variable.dofs.share(direction[self._variable])

    def pull_back(self, weights: np.ndarray, load: Arrays) -> None:
        add(load, self._variable, self._variable.dofs.collect(weights @ self._matrix))


class Assign:
    """output = data. It serves the moving mesh, for which no second derivatives are offered."""

    def __init__(self, output: Variable, data: Interpolant | Affine) -> None:
        self.outputs = [output]
        self._output, self._data = output, data

    def forward(self) -> None:
        self._output.put(self._data.values())

    def tangent(self, directions: Sequence[Arrays]) -> None:
        for direction in directions:
            direction[self._output] = self._data.tangent(direction)

    def adjoint(self, loads: Sequence[Arrays]) -> None:
        for load in loads:
            if self._output in load:
                self._data.pull_back(load.pop(self._output), load)

    def add_curvature(self, multiplier: None, direction: Arrays, load: Arrays) -> None:
        raise NotImplementedError("a moving mesh has no second derivatives")
