"""One number for each point of a constrained search, so that the global side can treat it as any other.

The merit is f + ρ v, where v is the violation of the worst side, in the scales that the sides have at a good point.
It equals the objective at every feasible point. The penalty ρ is the least that leaves the best point the lowest.
"""

import numpy as np

from pdeopt.engine.sides import Sides

RESCALE = 1.2  # The scales move to the best point when the history has grown this many times.
MARGIN = 1.2  # of the penalty over that least one
SLIGHT = 1e-2  # A smaller violation cannot raise the penalty by much, since its point may lie beside a better minimum.


class Merit:
    """The violations v (n,) of a history's rows, and their gradients (n, d)."""

    def __init__(self, dim: int) -> None:
        self._reference: Sides | None = None
        self._scaled_at = 0  # the number of rows then
        self._v, self._gradients = np.empty(0), np.empty((0, dim))

    def of(self, sides: list[Sides | None], f: np.ndarray, G: np.ndarray, best: int) -> tuple[np.ndarray, np.ndarray]:
        """The merits and their gradients, given the objective's. The rows of earlier calls come first."""
        if sides[best] is not self._reference and len(sides) >= RESCALE * self._scaled_at:
            self._reference, self._scaled_at = sides[best], len(sides)
            self._v, self._gradients = self._v[:0], self._gradients[:0]
        new = [self._worst(each) for each in sides[len(self._v) :]]
        self._v = np.append(self._v, [v for v, _ in new])
        self._gradients = np.vstack([self._gradients, *(gradient for _, gradient in new)])
        v = self._v - self._v[best]
        needed = (f[best] - f) / np.maximum(v, SLIGHT)
        steepness = np.nan_to_num(np.linalg.norm(G[best])) or np.nanmax(f) - np.nanmin(f) or 1.0
        penalty = max(steepness / 2, MARGIN * np.max(needed[v > 0], initial=0.0))
        merits, slopes = f + penalty * self._v, G + penalty * self._gradients
        return np.maximum(merits, merits[best]), slopes

    def _worst(self, sides: Sides | None) -> tuple[float, np.ndarray]:
        assert self._reference is not None
        if sides is None or not sides.violated.any():
            return 0.0, np.zeros(self._gradients.shape[1])
        scales = self._reference.scales_for(sides)
        worst = (sides.violations / scales).argmax()
        gradient = np.sign(sides.excess[worst]) * sides.jacobian[worst]
        return sides.violations[worst] / scales[worst], gradient / scales[worst]
