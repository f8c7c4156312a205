"""Expressions that are read at points, outside the forms: data, displacements, sensors and nodal limits."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import ufl
from dolfinx import fem, mesh
from ufl.algorithms import expand_derivatives
from ufl.classes import ConstantValue, Expr, MultiIndex, Terminal, Zero

from pdeopt.errors import InputError
from pdeopt.problems.fem.dofs import rows_of_nodes
from pdeopt.problems.pde.assembly import JIT
from pdeopt.problems.pde.spaces import is_nodal, standalone
from pdeopt.problems.pde.symbolic import as_numbers, contents
from pdeopt.problems.pde.variables import Numbers, Scope, Variable

type Compiled = fem.Expression | np.ndarray  # The components of an expression of plain numbers need no compiler.


class Sampling:
    """Weighted sums of an expression's components at the same reference `points` in each of some `cells`."""

    def __init__(self, msh: mesh.Mesh, points: np.ndarray, cells: np.ndarray, weights: sp.csr_array) -> None:
        self.mesh, self.points, self.cells, self.weights = msh, points, cells, weights

    def at_points(self, expression: Compiled) -> np.ndarray:
        if isinstance(expression, np.ndarray):
            return np.resize(expression, self.weights.shape[1])
        return expression.eval(self.mesh, self.cells).ravel() if len(self.cells) else np.zeros(0)

    def read(self, expression: Compiled) -> np.ndarray:
        return self.weights @ self.at_points(expression)

    def matrix(self, expression: fem.Expression, variable: Variable) -> sp.csr_array:
        """Return the same for an expression with a test function, with a column for each of its local rows."""
        dofmap, samples = variable.space.dofmap, self.weights.shape[1]
        width = dofmap.bs * dofmap.list.shape[1]
        rows = rows_of_nodes(dofmap.list[self.cells], dofmap.bs).reshape(-1, width)
        columns = np.repeat(rows, samples // max(len(rows), 1), axis=0).ravel()
        layout = self.at_points(expression), columns, width * np.arange(samples + 1)
        return self.weights @ sp.csr_array(layout, (samples, variable.dofs.local))


class Interpolation(Sampling):
    """Some local `rows` of an interpolant. `space` may be a part of the space that the rows are counted in."""

    def __init__(self, space: fem.FunctionSpace, rows: np.ndarray) -> None:
        self._space, all_rows = standalone(space)
        order = np.argsort(all_rows)
        self._places = order[np.searchsorted(all_rows, rows, sorter=order)]
        self.is_nodal = is_nodal(self._space)
        dofmap = self._space.dofmap
        nodes, component = np.divmod(self._places, dofmap.bs)
        holder = np.zeros(len(all_rows) // dofmap.bs, int)  # One cell of each node, and its place in that cell.
        holder[dofmap.list.ravel()] = np.arange(dofmap.list.size)
        cell, point = np.divmod(holder[nodes], dofmap.list.shape[1])
        cells, number = np.unique(cell, return_inverse=True)
        columns = (number * dofmap.list.shape[1] + point) * dofmap.bs + component
        shape = len(rows), len(cells) * dofmap.list.shape[1] * dofmap.bs
        weights = sp.csr_array((np.ones(len(rows)), columns, np.arange(len(rows) + 1)), shape)
        super().__init__(space.mesh, self._space.element.interpolation_points, cells.astype(np.int32), weights)

    def read(self, expression: Compiled | Callable | fem.DirichletBC) -> np.ndarray:
        if self.is_nodal and isinstance(expression, np.ndarray | fem.Expression):
            return super().read(expression)
        function = self._function
        if isinstance(expression, fem.DirichletBC):
            expression.set(function.x.array)
        elif isinstance(expression, np.ndarray) and len(self.cells):
            function.interpolate(lambda x: np.repeat(expression[:, None], x.shape[1], axis=1), self.cells)
        elif len(self.cells):
            function.interpolate(expression, self.cells)
        return function.x.array[self._places]

    @cached_property
    def _function(self) -> fem.Function:
        return fem.Function(self._space)

    def prepare_for(self, values: object, inputs: list[Variable], where: str) -> None:
        """Make the function now if it will be needed, since that is collective, and refuse what has no derivative."""
        if not self.is_nodal or not isinstance(values, Expr):
            _ = self._function
        if not self.is_nodal and not all(isinstance(variable, Numbers) for variable in inputs):
            raise InputError(
                f"{where} depends on a field, a state or the moving mesh, which needs a space whose unknowns are "
                "values at nodes, such as Lagrange's; impose it in the form instead"
            )


def compile_expression(expression: Expr, points: np.ndarray, msh: mesh.Mesh) -> Compiled:
    if all(isinstance(terminal, ConstantValue | MultiIndex) for terminal in contents(expression, Terminal)):
        return as_numbers(expression)
    return fem.Expression(expression, points, msh.comm, jit_options=JIT)


class Sampled:
    """What a sampling reads of an expression. Nothing is evaluated again unless a number in it has changed."""

    def __init__(self, expression: Expr, sampling: Sampling, scope: Scope) -> None:
        expression = expand_derivatives(expression)
        self.sampling = sampling  # A moving mesh may replace it with another at the same reference points.
        self.compiled = compile_expression(expression, sampling.points, sampling.mesh)
        self._watch, self._values = scope.watch([expression]), np.empty(0)
        slopes = (_Slope(expression, variable, sampling, scope) for variable in scope.inputs(expression))
        self._slopes = {slope.variable: slope for slope in slopes if not slope.is_zero}
        self.inputs = list(self._slopes)

    def values(self) -> np.ndarray:
        if self._watch.changed():
            self._values = self.sampling.read(self.compiled)
        return self._values

    def jacobian(self, variable: Variable) -> sp.csr_array:
        """Return the derivative of the values by the variable's local rows."""
        return self._slopes[variable].matrix(self.sampling)


class _Slope:
    """Numbers are taken one at a time, which needs little memory and works for any element."""

    def __init__(self, expression: Expr, variable: Variable, sampling: Sampling, scope: Scope) -> None:
        self.variable, self._matrix = variable, sp.csr_array((0, 0))
        self._unit = fem.Constant(sampling.mesh, np.zeros(variable.dofs.local)) if type(variable) is Numbers else None
        slope = variable.derivative(expression, ufl.TestFunction(variable.space) if self._unit is None else self._unit)
        self.is_zero = isinstance(slope, Zero)
        self._compiled = compile_expression(slope, sampling.points, sampling.mesh)
        self._watch = scope.watch([slope], ignoring=[self._unit])
        present = contents(expression, Terminal)
        self._columns = [t in present for t in variable.terminals for _ in np.ndindex(t.ufl_shape)]

    def matrix(self, sampling: Sampling) -> sp.csr_array:
        if self._watch.changed():
            by_numbers = self._unit is not None
            self._matrix = self._by_columns(sampling) if by_numbers else sampling.matrix(self._compiled, self.variable)
        return self._matrix

    def _by_columns(self, sampling: Sampling) -> np.ndarray:
        assert self._unit is not None
        matrix = np.zeros((sampling.weights.shape[0], len(self._columns)), order="F")
        for i in np.flatnonzero(self._columns):
            self._unit.value = np.arange(len(self._columns)) == i
            matrix[:, i] = sampling.read(self._compiled)
        return matrix
