"""The order in which a solve computes its variables, and the nodes that do so.

Equations that need each other become one block. The others are solved in turn, and side by side if they have the same
operator. A solve has four phases, and each variable is computed in the earliest and least often that it can be:

    shaping   on the mesh at rest: the displacement
    before    once: whatever does not change from step to step, which in a steady problem is everything
    stepped   at every time step
    after     once, at the last step: the integrals that no step needs
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import ufl
from dolfinx import fem
from mpi4py import MPI
from ufl.classes import Expr

from pdeopt.errors import InputError
from pdeopt.problems.fem.solver_choice import Options, Use
from pdeopt.problems.pde.data import expressions
from pdeopt.problems.pde.equation import Equation
from pdeopt.problems.pde.forms import Functional
from pdeopt.problems.pde.interpolant import Interpolant
from pdeopt.problems.pde.jacobian import Jacobian
from pdeopt.problems.pde.misfit import Misfit
from pdeopt.problems.pde.motion import Geometry
from pdeopt.problems.pde.newton import split_options
from pdeopt.problems.pde.nodes import Affine, Assign, Evaluate, Formula, Node, Solve
from pdeopt.problems.pde.ordering import Order
from pdeopt.problems.pde.statement import Statement
from pdeopt.problems.pde.symbolic import Symbolic, prepare, terminals_of
from pdeopt.problems.pde.variables import Numbers, Scope, Store, Variable

MANY_CELLS = 20_000  # A hundred assemblies over so many take about as long as compiling a form.


@dataclass(frozen=True)
class Evolving:
    """A state with a time derivative."""

    state: Variable
    levels: list[Variable]
    initial: Interpolant | None


class Graph:
    def __init__(self, statement: Statement, options: Options) -> None:
        self.statement = s = statement
        self.store = store = Store(s.mesh)
        self._newton, self._options = split_options(options)
        self._posed = {each.u: each for each in (*s.extensions, *s.equations)}
        self.equations: list[Equation] = []
        self.jacobians: list[Jacobian] = []

        levels = s.time.previous if s.time else []
        self.parameters = Numbers(s.parameters.items, store)
        functions = [*s.fields, *self._posed, *levels, *([] if s.corners is None else [s.corners])]
        self.variable: dict[Expr, Variable] = {function: Variable(function, store) for function in functions}
        self.variable |= {integral: Numbers([integral], store) for integral in s.integrals}
        self.geometry = Geometry(fem.Function(s.displacement.space), store) if s.displacement else None
        variables = [self.parameters, *self.variable.values(), *filter(None, [self.geometry])]
        everything = frozenset(terminal for variable in variables for terminal in variable.terminals)
        self.steady = Scope(store, variables, everything, self.geometry, _hessians_pay(s))

        self._order = order = Order({output: self._needs(output) for output in (*self._posed, *s.integrals)})
        self.by_step = self._changing_by_step(order)  # The terminals that do, the time among them.
        self.stepping = replace(self.steady, varying=self.by_step) if s.time else self.steady
        self._refuse_cycles(order)
        each_step = self._needed_at_each_step(order)
        at_rest = {each.u for each in s.extensions}
        self.shaping = self._shaping(order.stages(at_rest))
        self.before = self._nodes(order.stages(order.outputs - self.by_step - at_rest), self.steady)
        self.stepped = self._nodes(order.stages(order.outputs & self.by_step & each_step), self.stepping)
        self.after = self._nodes(order.stages(order.outputs & self.by_step - each_step), self.steady)
        self.evolving = [self._evolving(each.u) for each in s.equations if each.previous]
        if not self._options:
            self._refuse_singular()

    def add_result(self, rows: Sequence[Expr]) -> Numbers:
        """Return a variable that holds these expressions of constants at the end of a solve."""
        result = Numbers([fem.Constant(self.store.mesh, np.zeros(len(rows)))] if rows else [], self.store)
        if rows:
            self.after.append(Evaluate(result, Formula(ufl.as_vector(rows), self.steady), 1.0, running=False))
        return result

    def needs_solve(self, item: Symbolic) -> bool:
        """Return whether it depends on the state of any equation."""
        found = terminals_of([item])
        states = [function for each in self.statement.equations for function in (each.u, *each.previous)]
        return not (found | self._order.upstream(found)).isdisjoint(states)

    def close(self) -> None:
        for jacobian in self.jacobians:
            jacobian.close()
        self.store.close()

    def _needs(self, output: Expr) -> set[Expr]:
        if output not in self._posed:
            return terminals_of([self.statement.integrals[output]])
        posed, s = self._posed[output], self.statement
        return terminals_of(posed.written()).union(s.clock if not posed.previous and posed.reads_clock(s.time) else [])

    def _changing_by_step(self, order: Order) -> frozenset[Expr]:
        s = self.statement
        sources = {*s.clock, *(field for field in s.fields if field.in_time), *(i for i in s.integrals if i.is_running)}
        sources |= {function for each in s.equations if each.previous for function in (each.u, *each.previous)}
        return frozenset(sources | {output for output in order.outputs if order.upstream([output]) & sources})

    def _needed_at_each_step(self, order: Order) -> set[Expr]:
        s = self.statement
        read = [part.field for _, part in s.goals.fit.values() if isinstance(part, Misfit)]
        read += expressions(s.pointwise.values())
        wanted = {*self._posed, *(integral for integral in s.integrals if integral.is_running), *terminals_of(read)}
        return wanted | order.upstream(wanted)

    def _refuse_cycles(self, order: Order) -> None:
        if any(integral in order.upstream([integral]) for integral in self.statement.integrals):
            raise InputError(
                "an equation holds an Integral of its own state. Make that number a state: a Function c of a Real "
                "space, with a form such as (c - u) * d * ufl.dx for the mean, where d is its test function"
            )
        for each in self.statement.equations:
            for piece in each.boundary:
                if each.u in (found := terminals_of(expressions([piece]))) | order.upstream(found):
                    raise InputError(f"{piece.where} depends on the state; use a copy of it, or put it in the form")
            for piece in each.initial:
                if terminals_of(expressions([piece])) & self.by_step.difference(self.statement.clock):
                    raise InputError(f"{piece.where} depends on the state, or on something else that changes in time")

    def _shaping(self, stages: list[list[list[Expr]]]) -> list[Node]:
        s, at_rest = self.statement, replace(self.steady, geometry=None)
        nodes = self._nodes(stages, at_rest)
        if self.geometry and s.displacement:
            nodes.append(Assign(self.geometry, Interpolant([(self.geometry.dofs.owned, [s.displacement])], at_rest)))
        if self.geometry and s.corners is not None:
            nodes.append(
                Assign(self.variable[s.corners], Affine(self.geometry, *self.geometry.corner_matrix(s.corners)))
            )
        return nodes

    def _nodes(self, stages: list[list[list[Expr]]], scope: Scope) -> list[Node]:
        is_stepped = self.statement.time is not None and scope is self.stepping
        nodes: list[Node] = []
        for stage in stages:
            nodes += [self._integral(group[0], scope) for group in stage if group[0] not in self._posed]
            blocks = [[self._posed[u] for u in group] for group in stage if group[0] in self._posed]
            equations = [Equation(block, [self.variable[each.u] for each in block], scope) for block in blocks]
            for alike in _grouped(equations, _have_one_operator):
                self._give_jacobian(alike, is_stepped)
                nodes.append(Solve(alike, self._newton, None if is_stepped else self._point()))
            self.equations += equations
        return nodes

    def _give_jacobian(self, alike: list[Equation], is_stepped: bool) -> None:
        first = alike[0]
        jacobian = next((other.jacobian for other in self.equations if _have_one_operator(first, other)), None)
        if jacobian is None:
            use: Use = "often"  # A transient's matrix is worth new factors for each x, since they serve all its steps.
            if not first.linear or (is_stepped and first.K_terminals & self.by_step):
                use = "drifting"
            elif not is_stepped and first.K_terminals & self.steady.varying:
                use = "changing" if len(alike) == 1 else "block"
            jacobian = Jacobian(first.K, first.states, first.boundary.covered, use, self._options)
            self.jacobians.append(jacobian)
        for equation in alike:
            equation.jacobian = jacobian

    def _point(self) -> Callable[[], np.ndarray]:
        parameters, values = self.statement.parameters, self.parameters
        return (lambda: np.zeros(0)) if self.statement.fields else lambda: parameters.in_unit_cube(values.whole())

    def _integral(self, integral: Expr, scope: Scope) -> Node:
        item, output, time = self.statement.integrals[integral], self.variable[integral], self.statement.time
        assert isinstance(output, Numbers)
        factor = integral.factor * (time.dt if time and integral.is_running else 1)
        if isinstance(item, Expr):
            return Evaluate(output, Formula(item, scope), factor, integral.is_running)
        functional = Functional(prepare(item), scope)
        functional.compile()
        return Evaluate(output, functional, factor, integral.is_running)

    def _evolving(self, u: fem.Function) -> Evolving:
        state, posed = self.variable[u], self._posed[u]
        initial = Interpolant([(state.dofs.owned, posed.initial)], self.steady) if posed.initial else None
        return Evolving(state, [self.variable[level] for level in posed.previous], initial)

    def _refuse_singular(self) -> None:
        """The parameters are set away from their bounds, middles and starts, at any of which a term may vanish."""
        kept = self.parameters.whole()
        self.parameters.assign(self.statement.parameters.bounds @ [0.4142, 0.5858])
        try:
            for equation in {equation.jacobian: equation for equation in self.equations}.values():
                if equation.K_terminals.isdisjoint(self.statement.computed):
                    equation.jacobian.refuse_singular(equation.names)
        finally:
            self.parameters.assign(kept)


def _hessians_pay(statement: Statement) -> bool:
    """Return whether one more compiled form pays, by letting a product take the place of an objective's assembly."""
    topology = statement.mesh.topology
    cells = topology.index_map(topology.dim).size_global * (statement.time.steps if statement.time else 1)
    return bool(statement.fields) or cells * len(statement.equations) >= MANY_CELLS


def _have_one_operator(first: Equation, second: Equation) -> bool:
    if first.K is not second.K or not (first.linear and second.linear):
        return False
    return first.states.comm.allreduce(np.array_equal(first.boundary.covered, second.boundary.covered), MPI.LAND)


def _grouped[T](items: Sequence[T], are_alike: Callable[[T, T], bool]) -> list[list[T]]:
    groups: list[list[T]] = []
    for item in items:
        if group := next((group for group in groups if are_alike(group[0], item)), None):
            group.append(item)
        else:
            groups.append([item])
    return groups
