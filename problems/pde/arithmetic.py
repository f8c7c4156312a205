"""Expressions of constants alone, such as (mean - 0.25)² or the distances between turbines, with their Jacobian.

They need no mesh, no compiler and no other rank. All the operations of one kind at one depth of the expressions are
done as one call of NumPy, which also gives their slopes. The chain rule then carries changes forwards through those, or
weights back, at a cost that is proportional to the expressions' length.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # loads `special` on first use
import ufl
from ufl import classes as c
from ufl.algorithms import expand_derivatives, expand_indices, strip_variables
from ufl.corealg.traversal import unique_post_traversal

from pdeopt.errors import InputError
from pdeopt.problems.pde.symbolic import balanced

# Each gives its value, and then its derivatives by the operands. A comparison has none.
_OPERATIONS: dict[type, Callable[..., tuple[Any, ...]]] = {
    c.Sum: lambda a, b: (a + b, 1, 1),
    c.Product: lambda a, b: (a * b, b, a),
    c.Division: lambda a, b: (a / b, 1 / b, -a / b**2),
    c.Power: lambda a, b: (a**b, b * a ** (b - 1), np.where(a == 0, 0, a**b * np.log(a))),
    c.Abs: lambda a: (abs(a), np.sign(a)),
    c.Conj: lambda a: (a, 1),
    c.Real: lambda a: (a, 1),
    c.Sqrt: lambda a: (np.sqrt(a), 0.5 / np.sqrt(a)),
    c.Exp: lambda a: (np.exp(a), np.exp(a)),
    c.Ln: lambda a: (np.log(a), 1 / a),
    c.Sin: lambda a: (np.sin(a), np.cos(a)),
    c.Cos: lambda a: (np.cos(a), -np.sin(a)),
    c.Tan: lambda a: (np.tan(a), np.cos(a) ** -2),
    c.Sinh: lambda a: (np.sinh(a), np.cosh(a)),
    c.Cosh: lambda a: (np.cosh(a), np.sinh(a)),
    c.Tanh: lambda a: (np.tanh(a), np.cosh(a) ** -2),
    c.Asin: lambda a: (np.arcsin(a), (1 - a**2) ** -0.5),
    c.Acos: lambda a: (np.arccos(a), -((1 - a**2) ** -0.5)),
    c.Atan: lambda a: (np.arctan(a), 1 / (1 + a**2)),
    c.Atan2: lambda a, b: (np.arctan2(a, b), b / (a**2 + b**2), -a / (a**2 + b**2)),
    c.Erf: lambda a: (scipy.special.erf(a), 2 / np.sqrt(np.pi) * np.exp(-(a**2))),
    c.BesselJ: lambda n, a: (scipy.special.jv(n, a), 0, scipy.special.jvp(n, a)),
    c.BesselY: lambda n, a: (scipy.special.yv(n, a), 0, scipy.special.yvp(n, a)),
    c.BesselI: lambda n, a: (scipy.special.iv(n, a), 0, scipy.special.ivp(n, a)),
    c.BesselK: lambda n, a: (scipy.special.kv(n, a), 0, scipy.special.kvp(n, a)),
    c.MaxValue: lambda a, b: (np.maximum(a, b), a > b, a <= b),
    c.MinValue: lambda a, b: (np.minimum(a, b), a < b, a >= b),
    c.Conditional: lambda test, a, b: (np.where(test, a, b), 0, test, 1 - test),
    c.LT: lambda a, b: (a < b,),
    c.LE: lambda a, b: (a <= b,),
    c.GT: lambda a, b: (a > b,),
    c.GE: lambda a, b: (a >= b,),
    c.EQ: lambda a, b: (a == b,),
    c.NE: lambda a, b: (a != b,),
    c.AndCondition: lambda a, b: (a * b,),
    c.OrCondition: lambda a, b: (np.maximum(a, b),),
    c.NotCondition: lambda a: (1 - a,),
}


@dataclass(frozen=True)
class Linearised:
    """The m `values` at one x, and the products with their (m, n) Jacobian."""

    values: np.ndarray
    links: list[tuple[np.ndarray, np.ndarray, np.ndarray]]  # The slots of results and of operands, and the slopes.
    rows: list[int]  # The slots of the values. Those of x are the first n.
    slots: int
    n: int

    def times(self, changes: np.ndarray) -> np.ndarray:
        """Return the Jacobian times an (n, k) array."""
        tangents = np.zeros((self.slots, changes.shape[1]))
        tangents[: self.n] = changes
        with np.errstate(all="ignore"):
            for results, operands, slopes in self.links:
                tangents[results] += _chained(slopes, tangents[operands])
        return tangents[self.rows]

    def transpose_times(self, weights: np.ndarray) -> np.ndarray:
        """Return the Jacobian's transpose times an (m, k) array."""
        adjoints = np.zeros((self.slots, weights.shape[1]))
        np.add.at(adjoints, self.rows, weights)
        with np.errstate(all="ignore"):
            for results, operands, slopes in reversed(self.links):
                np.add.at(adjoints, operands, _chained(slopes, adjoints[results]))
        return adjoints[: self.n]

    def jacobian(self) -> np.ndarray:
        m = len(self.rows)
        return self.times(np.eye(self.n)) if self.n <= m else self.transpose_times(np.eye(m)).T


def _chained(slopes: np.ndarray, derivatives: np.ndarray) -> np.ndarray:
    """A zero wins over an infinite slope, so that sqrt(a) + b has a derivative by b at a = 0."""
    return np.where((slopes != 0) & (derivatives != 0), slopes * derivatives, 0)


class Arithmetic:
    """m scalar expressions as a function of x, which holds the n components of the `unknowns`.

    Any other constant is read at each call. A call changes nothing, so threads may share it.
    """

    def __init__(self, rows: Sequence[c.Expr], unknowns: Sequence[ufl.Constant]) -> None:
        rows = [balanced(expand_indices(strip_variables(expand_derivatives(row)))) for row in rows]
        nodes = list(dict.fromkeys(node for row in rows for node in unique_post_traversal(row)))
        in_x = set(unknowns)
        self._data = [node for node in nodes if isinstance(node, ufl.Constant) and node not in in_x]
        self._size = sum(constant.value.size for constant in unknowns)
        numbers = [node for node in nodes if isinstance(node, c.ConstantValue)]
        self._numbers = np.array([float(number) for number in numbers])

        # Each scalar has a slot: first the components of the constants, then the numbers, then the operations.
        leaves = [*unknowns, *self._data, *numbers]
        starts = np.cumsum([0, *(np.prod(leaf.ufl_shape, dtype=int) for leaf in leaves)]).tolist()
        slot, self._slots = dict(zip(leaves, starts, strict=False)), starts[-1]
        depth: dict[c.Expr, int] = {}
        groups: dict[tuple[int, str], list[c.Expr]] = {}
        for node in nodes:
            if isinstance(node, c.Indexed):
                constant, index = node.ufl_operands
                slot[node] = slot[constant] + int(np.ravel_multi_index(tuple(map(int, index)), constant.ufl_shape))
            elif type(node) in _OPERATIONS:
                slot[node], self._slots = self._slots, self._slots + 1
                depth[node] = 1 + max(depth.get(operand, 0) for operand in node.ufl_operands)
                groups.setdefault((depth[node], type(node).__name__), []).append(node)
            elif node not in slot and not isinstance(node, c.MultiIndex):
                raise InputError(f"{node!s:.60} cannot stand outside an integral; multiply it by ufl.dx")
        self._stages = [
            (_OPERATIONS[type(group[0])], np.array([[slot[e] for e in (node, *node.ufl_operands)] for node in group]).T)
            for _, group in sorted(groups.items())
        ]
        self._rows = [slot[row] for row in rows]

    def at(self, x: np.ndarray) -> Linearised:
        """A value that is not real comes out as NaN."""
        leaves = np.concatenate([x, *(constant.value.ravel() for constant in self._data), self._numbers])
        values, links = np.empty(self._slots), []
        values[: len(leaves)] = leaves
        with np.errstate(all="ignore"):
            for operation, (results, *operands) in self._stages:
                values[results], *slopes = operation(*(values[operand] for operand in operands))
                links += [(results, i, np.reshape(slope, (-1, 1))) for i, slope in zip(operands, slopes, strict=False)]
        return Linearised(values[self._rows], links, self._rows, self._slots, self._size)
