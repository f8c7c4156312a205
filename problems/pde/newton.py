"""Newton's method with a backtracking line search.

A step d solves K d = -F(u) on the free rows, and closes the *gap* g - u on the fixed ones. Its *length* is relative to
the state, in the part of a mixed state where that is largest. Its *gain* is the factor by which it lowers the residual,
so length times gain estimates the error that is left. A state is *uneven* if its parts differ so much in size that the
residual tells of the largest alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pdeopt.errors import InputError, SolveFailed, suggest
from pdeopt.problems.fem.solver_choice import Options
from pdeopt.problems.pde.balance import SPREAD
from pdeopt.problems.pde.equation import Equation
from pdeopt.problems.pde.jacobian import EXACT

LOOSEST, TIGHTEST = 0.1, 1e-5  # relative residuals of the linear solves
ROUNDING = 1e-7  # a step this short that gains nothing has met the rounding of the residual
SETTLED = 1e-4  # after a step this short, the Jacobian has hardly changed
ARMIJO = 1e-4  # the share of the predicted decrease that a step must achieve
HALVINGS = 12
SMALLEST_PART = 1e-9  # of a mixed state, against the largest: a part that should be zero holds only rounding errors
_NUMBERS = ["snes_max_it", "snes_stol", "snes_rtol", "snes_atol"]
# Common in scripts, and accepted: a failure is always reported, and the line search does not change the solution.
_IMPLIED = ("snes_error_if_not_converged", "snes_linesearch_type")


@dataclass(frozen=True)
class _Iterate:
    """With what is known of the step that led to it. A gain of 0 says that nothing is left to gain."""

    u: np.ndarray
    residual: np.ndarray
    uneven: bool
    length: float = 1.0
    gain: float = 1.0


@dataclass(frozen=True)
class _Step:
    d: np.ndarray
    length: float
    uneven: bool
    negligible: bool  # against the largest part, so that it may be the rounding of that


@dataclass(frozen=True)
class Newton:
    """It stops when the error left, relative to the state, is estimated below `stol`; or by the residual, if asked."""

    max_it: float = 50
    stol: float = 1e-12
    rtol: float = 0.0
    atol: float = 0.0
    monitor: bool = False

    def solve(self, equation: Equation, guess: np.ndarray) -> np.ndarray:
        state = equation.states
        g = equation.boundary.values()
        first_sizes = state.part_norms(guess)
        now = _Iterate(guess, equation.residual(guess), _is_uneven(first_sizes))
        enough = max(self.atol, self.rtol * state.norm(now.residual))
        for iteration in range(int(self.max_it)):
            gap = np.where(equation.boundary.covered, g - now.u, 0)
            error = np.inf if state.norm(gap) else state.norm(now.residual)  # it counts once the gap is closed
            if self.monitor and state.comm.rank == 0:
                print(f"Newton iteration {iteration}: residual {error:.3e}", flush=True)
            if error <= enough:
                return now.u
            if now.length > SETTLED or now.gain > LOOSEST:
                equation.linearise(now.u)
            (d,) = equation.jacobian.corrections([now.residual], [gap], self._tolerance(now))
            step = _measure(d, state.part_norms(d), np.maximum(first_sizes, state.part_norms(now.u + d)))
            if _has_stalled(step, now):
                return now.u + d
            now = _search_line(equation, now, step, g, error)
            if now.length * now.gain <= self.stol or state.norm(now.residual) <= enough:
                return now.u
        raise SolveFailed(f"Newton's method did not converge in {int(self.max_it)} iterations")

    def _tolerance(self, now: _Iterate) -> float:
        """Return the accuracy of the linear solve that the next step can use (Eisenstat and Walker's choice 2)."""
        if now.uneven:
            return EXACT
        useful = max(now.gain**2, 0.1 * self.stol / (now.length * now.gain))
        return float(np.clip(useful, TIGHTEST, LOOSEST))


def split_options(options: Options) -> tuple[Newton, Options]:
    """Newton's method as the snes_ options among PETSc's set it, and the other options."""
    if not isinstance(options, Mapping):
        raise InputError(f"petsc_options is {options!r:.60}; give a dict, such as {{'pc_type': 'lu'}}")
    settings: dict[str, Any] = {}
    others = {}
    for key, value in options.items():
        if not key.startswith("snes_"):
            others[key] = value
        elif key in _NUMBERS:
            settings[key.removeprefix("snes_")] = _number(key, value)
        elif key == "snes_monitor":
            settings["monitor"] = True
        elif key not in _IMPLIED and (key, value) != ("snes_type", "newtonls"):
            raise InputError(f"Newton's method has no option {key} = {value!r}; {suggest(key, _NUMBERS)}")
    return Newton(**settings), others


def _measure(d: np.ndarray, lengths: np.ndarray, sizes: np.ndarray) -> _Step:
    """Describe the step d, given the norms of each part of it and of the state."""
    sizes = sizes + np.finfo(float).tiny
    length = np.max(lengths / np.maximum(sizes, SMALLEST_PART * sizes.max()))
    return _Step(d, length, _is_uneven(sizes), negligible=lengths.max() < ROUNDING * sizes.max())


def _has_stalled(step: _Step, now: _Iterate) -> bool:
    """Short steps in a small part that have stopped shrinking come from the rounding of a large part."""
    return step.negligible and step.uneven and now.length / 2 < step.length < SETTLED


def _search_line(equation: Equation, now: _Iterate, step: _Step, g: np.ndarray, error: float) -> _Iterate:
    """Halve the step until it lowers the residual. While `error` is infinite, any finite residual will do."""
    norm = equation.jacobian.balanced_norm
    before = norm(now.residual) if error < np.inf else error
    for fraction in 0.5 ** np.arange(HALVINGS):
        u = np.where(equation.boundary.covered, g - (1 - fraction) * step.d, now.u + fraction * step.d)
        residual = equation.residual(u)
        after = norm(residual)
        if after < (1 - ARMIJO * fraction) * before:
            gain = after / before if np.isfinite(before) and fraction == 1 else 1.0
            if step.uneven:
                gain = max(gain, min(step.length, 1))
            return _Iterate(u, residual, step.uneven, step.length, gain)
        if step.length < ROUNDING and np.isfinite(after):
            return _Iterate(u, residual, step.uneven, gain=0.0)
    if step.negligible and np.isfinite(after):
        return _Iterate(now.u + step.d, residual, step.uneven, gain=0.0)
    raise SolveFailed(f"Newton's method found no step that lowers the residual, {error:.1e}")


def _is_uneven(sizes: np.ndarray) -> bool:
    return bool(sizes.max() > SPREAD * sizes.min())


def _number(key: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"the option {key} is {value!r}; give a number") from None
