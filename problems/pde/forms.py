"""Forms as functions of the variables, with their derivatives. What is linear in a variable is assembled once.

The *coupling* B of a linear form L to a variable w is the matrix dL/dw. If B is fixed, L = B w + L(w = 0), and a
product takes the place of an assembly. The gradients of a functional are linear forms, whose couplings are its Hessian.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import ufl
from dolfinx import fem
from mpi4py import MPI
from ufl.classes import Condition

from pdeopt.problems.pde.assembly import Matrix, Vector, compile_form
from pdeopt.problems.pde.symbolic import at_zero, contents, depends, separate, substitute, terminals_of
from pdeopt.problems.pde.variables import Arrays, Numbers, Scope, Variable, add

# A quadratic is expanded about a new point once its value has fallen this far, so that it keeps all but two digits.
CANCELLATION = 1e-2
FEW_NUMBERS = 10  # parameters. The code for their Hessian grows with the square of their number.


class Coupling:
    """B = dL/dw. Its fixed integrals are kept as a matrix. The others become one only if B itself is needed."""

    def __init__(self, form: ufl.Form, rows: Variable, variable: Variable, scope: Scope) -> None:
        self._rows, self._variable, self._scope = rows, variable, scope
        trial = ufl.TrialFunction(variable.space)
        self._fixed: list[ufl.Integral] = []
        self._varying: list[ufl.Integral] = []
        self._sources: list[ufl.Integral] = []  # The integrals of L that the varying ones come from.
        for integral in form.integrals():
            slope = variable.derivative(ufl.Form([integral]), trial)
            if scope.is_fixed(slope):
                self._fixed += slope.integrals()
            elif not slope.empty():
                self._varying += slope.integrals()
                self._sources.append(integral)
        self.is_fixed = not self._varying
        self.form = ufl.Form(self._fixed + self._varying)

    def times(self, change: np.ndarray, transpose: bool = False) -> np.ndarray:
        return self._product([self._fixed_matrix, self._varying_matrix], change, transpose)

    def pull_back(self, z: np.ndarray) -> np.ndarray:
        """Return B^T z. For a single z, assembling that vector costs less than assembling B."""
        product = self._product([self._fixed_matrix], z, True)
        if self._pulled_back is not None:
            self._scope.store.weights(self._rows.space).put(z)
            product += self._pulled_back.values()
        return product

    def compile(self) -> None:
        """Compile what `pull_back` needs now, rather than in the middle of a search."""
        _ = self._fixed_matrix, self._pulled_back

    def _product(self, matrices: list[Matrix | None], x: np.ndarray, transpose: bool) -> np.ndarray:
        given, result = (self._rows, self._variable) if transpose else (self._variable, self._rows)
        product = np.zeros(result.dofs.owned)
        for matrix in filter(None, matrices):
            matrix.update()
            product += result.from_matrix(matrix.times(given.for_matrix(x), transpose))
        return product

    @cached_property
    def _fixed_matrix(self) -> Matrix | None:
        return self._scope.matrix([[ufl.Form(self._fixed)]]) if self._fixed else None

    @cached_property
    def _varying_matrix(self) -> Matrix | None:
        return self._scope.matrix([[ufl.Form(self._varying)]]) if self._varying else None

    @cached_property
    def _pulled_back(self) -> Vector | None:
        if self.is_fixed:
            return None
        scalar = weighted(ufl.Form(self._sources), self._scope)
        form = self._variable.derivative(scalar, ufl.TestFunction(self._variable.space))
        return Vector(form, self._variable.dofs, self._scope.watch([form]))


def weighted(form: ufl.Form, scope: Scope) -> ufl.Form:
    """Return z · L, where z is the store's function of weights for the test space."""
    (v,) = form.arguments()
    return substitute(form, {v: scope.store.weights(v.ufl_function_space()).function})


class LinearForm:
    """A form whose test function is from the space of the variable `rows`."""

    def __init__(
        self, form: ufl.Form, rows: Variable, scope: Scope, by_products: bool, vanishing: Sequence[Variable] = ()
    ) -> None:
        """`values` takes the `vanishing` variables as zero, and with `by_products` uses the fixed couplings."""
        self.form, self._rows, self._scope = form, rows, scope
        self._by_products, self._vanishing = by_products, vanishing
        self.inputs = [] if form.empty() else scope.inputs(form)
        # The gradient of a kink jumps. Its coupling does not show that, and may be as fixed as that of a linear term.
        tests = contents(form, Condition)
        self.jumps_with = [w for w in self.inputs if any(depends(test, w.terminals) for test in tests)]
        self._couplings: dict[Variable, Coupling] = {}

    def coupling(self, variable: Variable) -> Coupling:
        if variable not in self._couplings:
            self._couplings[variable] = Coupling(self.form, self._rows, variable, self._scope)
        return self._couplings[variable]

    def values(self) -> np.ndarray:
        varying, fixed = self._assembled
        total = varying.values() + fixed.values()
        for variable in self._multiplied:
            total += self.coupling(variable).times(variable.get())
        return total

    def compile(self) -> None:
        """Compile what `values` needs."""
        _ = self._assembled
        for variable in self._multiplied:
            self.coupling(variable).compile()

    @cached_property
    def _multiplied(self) -> list[Variable]:
        candidates = [w for w in self.inputs if self._by_products and w not in (*self._vanishing, *self.jumps_with)]
        return [w for w in candidates if w.terminals[0] in self._scope.varying and self.coupling(w).is_fixed]

    @cached_property
    def _assembled(self) -> list[Vector]:
        """What no matrix accounts for, in two parts, since one of them is seldom assembled again."""
        gone = [terminal for variable in (*self._vanishing, *self._multiplied) for terminal in variable.terminals]
        parts = separate(at_zero(self.form, gone), self._scope.varying)
        return [Vector(part, self._rows.dofs, self._scope.watch([part])) for part in parts]


class Functional:
    """A form without a test function. It is a `Summand` with one row."""

    def __init__(self, form: ufl.Form, scope: Scope) -> None:
        self._form, self._scope = form, scope
        self.inputs = [] if form.empty() else scope.inputs(form)
        terminals = [terminal for variable in self.inputs for terminal in variable.terminals]
        others = terminals_of([form]).difference(terminals)
        by_products = (
            scope.keeps_hessians
            and scope.geometry is None
            and not others & scope.varying  # With the time in it, it is assembled anyway.
            and all(w.dofs.local <= FEW_NUMBERS for w in self.inputs if isinstance(w, Numbers))
        )
        parts: dict[Variable, list[ufl.Integral]] = {w: [] for w in self.inputs}  # A sum may have a term for each.
        for integral in form.integrals():
            for w in scope.inputs(ufl.Form([integral])):
                parts[w].append(integral)
        self._gradients = {
            w: LinearForm(w.derivative(ufl.Form(part), ufl.TestFunction(w.space)), w, scope, by_products)
            for w, part in parts.items()
        }
        self._data = scope.watch([form], ignoring=terminals)
        hessian = (gradient.coupling(w).form for gradient in self._gradients.values() for w in gradient.inputs)
        is_smooth = not any(gradient.jumps_with for gradient in self._gradients.values())
        self._is_quadratic = by_products and is_smooth and not any(depends(block, terminals) for block in hessian)
        self._anchor: tuple[float, Arrays, Arrays] | None = None  # A value, its point and its gradients.

    def compile(self) -> None:
        _ = self._compiled
        for gradient in self._gradients.values():
            gradient.compile()

    def values(self) -> np.ndarray:
        if not self._is_quadratic:
            return self._total(self._assemble())
        point = {w: w.get() for w in self.inputs}
        gradients = self._gradient_values()
        if not self._data.changed() and self._anchor:
            before, origin, slopes = self._anchor
            # The trapezoidal rule is exact for the integral of a quadratic's gradient.
            value = before + self._total(sum((gradients[w] + slopes[w]) @ (point[w] - origin[w]) for w in point) / 2)
            if abs(value[0]) >= CANCELLATION * abs(before):
                return value
        value = self._total(self._assemble())
        self._anchor = value[0], point, gradients
        return value

    def tangents(self, directions: Sequence[Arrays]) -> np.ndarray:
        gradients = self._gradient_values()
        return np.array([[sum(g @ d[w] for w, g in gradients.items() if w in d)] for d in directions], float)

    def pull_back(self, weights: np.ndarray, loads: Sequence[Arrays]) -> None:
        for w, gradient in self._gradient_values().items():
            for (weight,), load in zip(weights, loads, strict=True):
                add(load, w, weight * gradient)

    def add_curvature(self, weights: np.ndarray, direction: Arrays, load: Arrays) -> None:
        """Add the Hessian times the direction. Each block above the diagonal also serves as the one below."""
        for i, (w, gradient) in enumerate(self._gradients.items()):
            for other in (other for other in self.inputs[i:] if other in gradient.inputs):
                if other in direction:
                    add(load, w, weights[0] * gradient.coupling(other).times(direction[other]))
                if w in direction and other is not w:
                    add(load, other, weights[0] * gradient.coupling(other).times(direction[w], transpose=True))

    @cached_property
    def _compiled(self) -> fem.Form | None:
        return compile_form(self._form)

    def _gradient_values(self) -> Arrays:
        return {w: gradient.values() for w, gradient in self._gradients.items()}

    def _assemble(self) -> float:
        return fem.assemble_scalar(self._compiled) if self._compiled else 0.0

    def _total(self, share: float) -> np.ndarray:
        total = np.array([share], float)
        self._scope.comm.Allreduce(MPI.IN_PLACE, total)
        return total
