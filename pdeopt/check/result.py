"""The outcome of a gradient check. Derivatives are with respect to the parameters in their own units."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

FORMAT = 1
SIGNATURE = "pdeopt gradient check"  # near the start of the record and of the plot, to tell them from other files


@dataclass(frozen=True)
class PointCheck:
    """What was found at one point. Arrays have an entry for each parameter that is not fixed."""

    x: np.ndarray  # all the parameters
    value: float
    noise: float  # of the value
    gradient: np.ndarray  # the problem's
    difference: np.ndarray  # the same from values alone; NaN where the solves around the point failed
    uncertainty: np.ndarray  # of `difference`
    step: np.ndarray  # as a fraction of the parameter's range
    wrong: np.ndarray  # the two differ by more than the uncertainty and the tolerance
    order: float  # of the Taylor remainder: 2 if right, 1 if wrong, infinite if it is lost in the noise
    steps: np.ndarray
    remainders: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """Relative to the difference; but to its uncertainty where that is larger, as at a stationary point."""
        size = np.maximum(np.abs(self.difference), self.uncertainty)
        size = np.where(size > 0, size, np.abs(self.gradient))
        return np.abs(self.gradient - self.difference) / np.where(size > 0, size, 1)


@dataclass(frozen=True)
class GradientCheck:
    """True if the check passed. `print` shows it as a table."""

    names: list[str]  # of the parameters that are not fixed
    points: list[PointCheck]
    causes: dict[str, str]  # the likely cause, for each parameter that is wrong
    faults: list[str]  # what is wrong with the problem as a whole
    notes: list[str]
    evaluations: int  # of the objective
    constraints: dict[str, "GradientCheck"] = field(default_factory=dict)  # the check of each, by name

    @property
    def passed(self) -> bool:
        return not self.causes and not self.faults and all(self.constraints.values())

    def __bool__(self) -> bool:
        return self.passed

    @property
    def orders(self) -> list[float]:
        return [point.order for point in self.points]

    @property
    def errors(self) -> dict[str, float]:
        """Each parameter's relative error, at the point that says most about it."""
        return {name: float(point.errors[i]) for i, name, point in self._telling()}

    @property
    def cause(self) -> str | None:
        """What is likely wrong, a line for each finding."""
        sharing: dict[str, list[str]] = {}
        for name, cause in self.causes.items():
            sharing.setdefault(cause, []).append(name)
        lines = [*(f"{', '.join(names)}: {cause}" for cause, names in sharing.items()), *self.faults]
        for name, check in self.constraints.items():
            lines += [f"In {name!r}, {line}" for line in (check.cause or "").splitlines()]
        return "\n".join(lines) or None

    def __str__(self) -> str:
        lines = [f"Point {n}: {_describe(point)}" for n, point in enumerate(self.points, 1)]
        width = max(len(name) for name in ["parameter", *self.names])
        if self.points:
            lines += ["", f"{'parameter':{width}}  point       gradient     difference  uncertainty  rel. error"]
        for i, name, p in self._telling():
            number = next(n for n, point in enumerate(self.points, 1) if point is p)
            lines.append(
                f"{name:{width}}  {number:5}  {p.gradient[i]:13.6e}  {p.difference[i]:13.6e}  {p.uncertainty[i]:11.1e}"
                f"  {p.errors[i]:10.1e}  {'WRONG' if name in self.causes else 'ok'}"
            )
        count = self.evaluations + sum(check.evaluations for check in self.constraints.values())
        verdict = f"The gradient check {'passed' if self.passed else 'FAILED'} after {count} evaluations."
        notes = [f"Note: {note}" for note in self.notes]
        return "\n".join([*lines, *self._table_of_constraints(), "", *notes, verdict, self.cause or ""]).strip()

    def record(self) -> dict[str, Any]:
        """Return everything as plain data for JSON. A number that is not finite becomes None."""
        return {
            "format": FORMAT,
            "kind": SIGNATURE,
            "passed": self.passed,
            "orders": _plain(self.orders),
            "errors": {name: _plain(error) for name, error in self.errors.items()},
            **{key: getattr(self, key) for key in ("causes", "faults", "notes", "evaluations", "names")},
            "points": [{key: _plain(item) for key, item in vars(point).items()} for point in self.points],
            "constraints": {name: check.record() for name, check in self.constraints.items()},
        }

    def _table_of_constraints(self) -> list[str]:
        width = max(len(name) for name in ["constraint", *self.constraints])
        lines = ["", f"{'constraint':{width}}  Taylor order  rel. error"] if self.constraints else []
        for name, check in self.constraints.items():
            order = min(check.orders, default=np.nan)
            shown, error = "linear" if order == np.inf else f"{order:.2f}", max(check.errors.values(), default=np.nan)
            lines.append(f"{name:{width}}  {shown:>12}  {error:10.1e}  {'ok' if check else 'WRONG'}")
        return lines

    def _telling(self) -> list[tuple[int, str, PointCheck]]:
        """Choose for each parameter the point where it is most wrong, or else resolved with the largest error."""

        def rank(point: PointCheck, i: int) -> tuple[bool, bool, float]:
            resolved = point.uncertainty[i] < 1e-3 * abs(point.difference[i])
            error = np.nan_to_num(point.errors[i], nan=np.inf)
            return point.wrong[i], resolved, error if resolved or point.wrong[i] else -error

        names = enumerate(self.names if self.points else [])
        return [(i, name, max(self.points, key=lambda point: rank(point, i))) for i, name in names]


def _describe(point: PointCheck) -> str:
    order = f"Taylor order {point.order:.2f}" if np.isfinite(point.order) else "no Taylor remainder above the noise"
    return f"{order} (objective {point.value:.6g}, noise {point.noise:.0e})"


def _plain(numbers: Any) -> Any:
    return np.where(np.isfinite(numbers), np.asarray(numbers, object), None).tolist()  # type: ignore[call-overload]
