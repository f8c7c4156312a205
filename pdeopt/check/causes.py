"""From the pattern of a gradient's errors to the mistake that usually makes it."""

import numpy as np

from pdeopt.check.result import PointCheck

STALE = "a stale state: {}. Compute the state and the adjoint afresh from the x that is passed"
LOOSE = 5e-3  # relative errors below this, in most parameters, look like a tolerance and not like a mistake


def diagnose(names: list[str], points: list[PointCheck], unsteady: np.ndarray) -> dict[str, str]:
    """Return a cause for each wrong parameter. `unsteady` marks the derivatives that changed when asked again."""
    # Each is (parameters, points).
    g = np.column_stack([point.gradient for point in points])
    d = np.column_stack([point.difference for point in points])
    uncertainty = np.column_stack([point.uncertainty for point in points])
    wrong = np.column_stack([point.wrong for point in points])
    with np.errstate(invalid="ignore", divide="ignore"):
        small = np.nanmax(np.abs(g - d), axis=1, where=wrong, initial=0) < LOOSE * np.nanmax(abs(d), axis=1, initial=0)
    widespread = wrong.any(axis=1).mean() > 0.5

    def cause(i: int) -> str:
        if unsteady[i]:
            return STALE.format("the gradient at one point depends on the calls made before")
        if len(points) > 2 and _repeats_first(g[i], wrong[i]):
            return STALE.format("the gradient is right at the first point, and has not changed since")
        if found := _pattern(g[i], d[i], uncertainty[i]):
            return found
        for j, other in enumerate(names):
            if j != i and wrong[j].any() and _close(g[i], d[j], uncertainty[j]):
                return f"this is the derivative by {other}: the components are in the wrong order"
        if small[i] and widespread:
            return "a loose solver, or a small missing term: tighten the tolerances of the state and the adjoint"
        if len(points) > 2 and not wrong[:, 0].any() and wrong[i, 1:].all():
            return STALE.format("the gradient is right at the first point alone") + "; or else a missing term"
        if widespread:
            return "a missing term, or a wrong adjoint: is its operator transposed, and has it every boundary term?"
        return "a missing term: does the parameter also stand in a boundary term, Dirichlet data or the objective?"

    return {name: cause(i) for i, name in enumerate(names) if wrong[i].any() or unsteady[i]}


def _repeats_first(g: np.ndarray, wrong: np.ndarray) -> bool:
    return bool(g[0] and not wrong[0] and (g == g[0]).all())


def _pattern(g: np.ndarray, d: np.ndarray, uncertainty: np.ndarray) -> str | None:
    """Name a relation between one parameter's derivative and its difference that holds at every point."""
    if not g.any():
        return "a missing term: the derivative is zero, yet the objective depends on this parameter"
    if _close(-g, d, uncertainty):
        return "the sign is flipped"
    with np.errstate(invalid="ignore", divide="ignore"):
        best = np.nan_to_num(np.abs(d) / uncertainty).argmax()
    if np.isfinite(d).sum() < 2 or not abs(d[best]) > uncertainty[best] or not g[best]:
        return None
    factor = g[best] / d[best]
    if _close(g / factor, d, uncertainty + np.abs(d / d[best]) * uncertainty[best], 0.02 * min(abs(factor - 1), 0.05)):
        return f"a constant factor: the derivative is {factor:.4g} times what it should be"
    return None


def _close(g: np.ndarray, d: np.ndarray, uncertainty: np.ndarray, tolerance: float = 1e-3) -> bool:
    return not (np.abs(g - d) > uncertainty + tolerance * np.abs(d)).any()
