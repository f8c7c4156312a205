"""Newton's method with a backtracking line search, and the earlier states that it starts from."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from pdeopt.errors import InputError, SolveFailed, suggest
from pdeopt.problems.pde.balance import SPREAD
from pdeopt.problems.pde.equation import Equation
from pdeopt.problems.solver import Options

LOOSEST, TIGHTEST = 0.1, 1e-5  # relative residuals of the linear solves
ROUNDING = 1e-7  # a relative step this short that gains nothing has met the rounding of the residual
SETTLED = 1e-4  # after a relative step this short, the Jacobian has hardly changed
HALVINGS = 12
EXACT = 1e-13
SMALLEST_PART = 1e-9  # of a mixed state, against the largest: a part that should be zero holds only rounding errors
# Common in scripts, and accepted: a failure is always reported, and the line search does not change the solution.
_IMPLIED = ("snes_error_if_not_converged", "snes_linesearch_type")


@dataclass(frozen=True)
class Newton:
    """It stops when the error left, relative to the state, is estimated below `stol`; or by the residual, if asked."""

    max_it: int = 50
    stol: float = 1e-12
    rtol: float = 0.0
    atol: float = 0.0
    monitor: bool = False

    @classmethod
    def split(cls, options: Options) -> tuple["Newton", Options]:
        """Newton's settings from the snes_ options among PETSc's, and the other options."""
        known = ["snes_max_it", "snes_stol", "snes_rtol", "snes_atol"]
        settings: dict[str, Any] = {}
        for key, value in options.items():
            if key in known:
                settings[key.removeprefix("snes_")] = _number(key, value)
            elif key == "snes_monitor":
                settings["monitor"] = True
            elif key.startswith("snes_") and (key, value) != ("snes_type", "newtonls") and key not in _IMPLIED:
                raise InputError(f"Newton's method has no option {key} = {value!r}; {suggest(key, known)}")
        return cls(**settings), {key: value for key, value in options.items() if not key.startswith("snes_")}

    def solve(self, equation: Equation, u: np.ndarray) -> np.ndarray:
        norm, norms, boundary = equation.state.norm, equation.state.part_norms, equation.boundary
        g, residual, first = boundary.values(), equation.residual(u), norms(u)
        uneven = _is_uneven(first)
        enough = max(self.atol, self.rtol * norm(residual))
        step = gain = 1.0  # of the last step: its relative length, and the factor by which it lowered the residual
        for iteration in range(int(self.max_it)):
            gap = np.where(boundary.covered, g - u, 0)
            plain = np.inf if norm(gap) else norm(residual)  # a residual counts once the Dirichlet data are met
            if self.monitor and equation.state.dofs.comm.rank == 0:
                print(f"Newton iteration {iteration}: residual {plain:.3e}", flush=True)
            if plain <= enough:
                return u
            if step > SETTLED or gain > LOOSEST:
                equation.linearise()
            before = equation.imbalance(residual) if plain < np.inf else plain
            # As exact as the step can make use of (Eisenstat and Walker's second choice).
            useful = max(gain**2, 0.1 * self.stol / (step * gain))
            d = equation.correction(residual, gap, EXACT if uneven else np.clip(useful, TIGHTEST, LOOSEST))
            lengths, sizes = norms(d), np.maximum(first, norms(u + d)) + np.finfo(float).tiny
            last, step = step, np.max(lengths / np.maximum(sizes, SMALLEST_PART * sizes.max()))
            uneven = _is_uneven(sizes)
            negligible = lengths.max() < ROUNDING * sizes.max()  # it may be the rounding of the largest part
            if negligible and uneven and last / 2 < step < SETTLED:
                return u + d
            for fraction in 0.5 ** np.arange(HALVINGS):
                trial = np.where(boundary.covered, g - (1 - fraction) * gap, u + fraction * d)
                after = equation.imbalance(residual := equation.residual(trial))
                if after < (1 - 1e-4 * fraction) * before:
                    break
                if step < ROUNDING and np.isfinite(after):
                    return trial
            else:
                if negligible and np.isfinite(after):
                    return u + d
                raise SolveFailed(f"Newton's method found no step that lowers the residual, {plain:.1e}")
            u, gain = trial, after / before if np.isfinite(before) and fraction == 1 else 1
            if uneven:  # the residual tells of the largest part alone
                gain = max(gain, min(step, 1))
            if step * gain <= self.stol or norm(residual) <= enough:
                return u
        raise SolveFailed(f"Newton's method did not converge in {int(self.max_it)} iterations")


def _is_uneven(sizes: np.ndarray) -> bool:
    return bool(sizes.max() > SPREAD * sizes.min())


def _number(key: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"the option {key} is {value!r}; give a number") from None


class EarlierStates:
    """The latest solutions, as many as fit in a fixed amount of memory, by their points in the unit cube."""

    def __init__(self, rows: int, most: int = 64, memory: float = 64e6) -> None:
        self._states: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=int(np.clip(memory / (8 * rows), 2, most)))

    def add(self, point: np.ndarray, u: np.ndarray) -> None:
        self._states.append((point, u))

    def nearest(self, point: np.ndarray) -> np.ndarray | None:
        return min(reversed(self._states), key=lambda state: np.linalg.norm(state[0] - point), default=(None, None))[1]
