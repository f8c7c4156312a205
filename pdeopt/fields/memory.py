"""L-BFGS in a function space: an inverse Hessian H from the last steps s, and the changes y of the gradient in them.

H is the metric's Riesz map times γ = s·y / (y·riesz(y)), updated by each pair. It is applied in the compact form of
Byrd, Nocedal and Schnabel (1994), which takes two reductions over the ranks for any number of pairs:

    R = triu(S Yᵀ),    a = R⁻¹ S g,    z = γ riesz(g - Yᵀa),    H g = z + Sᵀ R⁻ᵀ (diag(R) a - Y z)

All vectors are restricted to the free entries, which no bound holds. `engine/limited_memory.py` keeps the Hessian
itself, for its active sets. That would take the metric's matrix, where a control offers only solves with it.
"""

import numpy as np

from pdeopt.fields.space import ControlSpace

PAIRS, FEWEST_PAIRS = 30, 10
STIFF_PAIRS = 100  # with pointwise constraints, where each active node adds a direction of high curvature
MOST_NUMBERS = 80_000_000  # over all ranks, which is 640 MB. Past that there are fewer pairs.
# A pair is left out once bounds have taken all but this share of its curvature. It would make steps far too long.
LEAST_LEFT = 0.1
LEAST_COSINE = 1e-8  # between s and y. Below it, rounding decides the sign of the curvature.


class Memory:
    """`length` is γ, which until the first pair is the length of a steepest descent."""

    def __init__(self, space: ControlSpace, length: float, pairs: int) -> None:
        self.space, self.length = space, length
        pairs = int(np.clip(MOST_NUMBERS // (2 * space.unknowns), FEWEST_PAIRS, pairs))
        self._S, self._Y = np.zeros((2, pairs, len(space.start)))  # The system maps their pages only on first use.
        self._products = np.zeros((pairs, pairs))  # S Yᵀ on the free entries
        self._floors = np.zeros(pairs)  # A pair whose curvature has fallen below its floor is not used.
        self._order: list[int] = []  # the rows in use, oldest first
        self._free: np.ndarray | None = None  # None: all
        self._value = 0.0

    def __len__(self) -> int:
        return len(self._order)

    def forget(self) -> None:
        self._order = []

    def move_to(self, value: float, free: np.ndarray) -> None:
        """Prepare for a point where the objective has this value, and these entries are free."""
        self._value = value
        changed = free != (True if self._free is None else self._free)
        if self.space.bounded and self.space.any(changed):
            self._free, count, signs = free, len(self), np.where(free[changed], 1.0, -1.0)
            self._products[:count, :count] += self.space.dot(self._S[:count, changed] * signs, self._Y[:count, changed])

    def masked(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self._free is None else vectors * self._free

    def add(self, s: np.ndarray, y: np.ndarray) -> bool:
        """Return whether the pair shows a positive curvature. If not, it is left out."""
        space, free_s, free_y = self.space, self.masked(s), self.masked(y)
        sy, yy, ss = space.total(np.array([free_s @ y, free_y @ self._riesz(y), free_s @ (s / space.compliance)]))
        if not sy > LEAST_COSINE * np.sqrt(yy) * np.sqrt(ss):
            return False
        row = len(self) if len(self) < len(self._S) else self._order.pop(0)
        self._order.append(row)
        self._S[row], self._Y[row], count, self.length = s, y, len(self), sy / yy
        self._floors[row] = LEAST_LEFT * sy
        both = space.total(np.array([self._Y[:count] @ free_s, self._S[:count] @ free_y]))
        self._products[row, :count], self._products[:count, row] = both
        return True

    def apply(self, gradients: np.ndarray) -> np.ndarray:
        """Return H g for each of the (k, n) gradients."""
        space, g = self.space, self.masked(gradients)
        rows = [row for row in self._order if self._products[row, row] > self._floors[row]]
        if not rows:
            return self.length * self._riesz(g)
        S, Y = self._S[: len(self)], self._Y[: len(self)]
        R = np.triu(self._products[np.ix_(rows, rows)])
        a, b = np.zeros((2, len(self), len(g)))
        a[rows] = np.linalg.solve(R, space.dot(S, g)[rows])
        z = self.length * self._riesz(g - a.T @ Y)
        b[rows] = np.linalg.solve(R.T, np.diag(R)[:, None] * a[rows] - space.dot(Y, z)[rows])
        return z + self.masked(b.T @ S)

    def _riesz(self, gradients: np.ndarray) -> np.ndarray:
        return self.masked(self.space.riesz(self.masked(gradients), self._value))
