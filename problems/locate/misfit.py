"""How predictions are compared with readings, and the strengths and backgrounds that compare best.

The prediction is p = base + q·A + background, for unit responses A (k, m). The objective is |r|² / 2, with

    squares   r = √w (p - y)
    log       r = √w (log(p + floor) - log(y + floor))
    robust    r = ±δ √(2 √(1 + (s/δ)²) - 2), for s = √(trust w) (p - y): squares up to about δ, then linear

The robust misfit is convex in the strengths, so their best is continuous in the sites. Gross outliers, which would
still pull at it, lose their `trust` in fits before the search.

A reading below its detection limit counts only where p is above that limit. `slope` is dr/dp.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from pdeopt.errors import InputError
from pdeopt.problems.sources.strengths import best_strengths
from pdeopt.readings.readings import Readings
from pdeopt.study.data_sections import ReadingsSection

MAX_STEPS = 60
CORNER = 2.0  # δ, in deviations
EXACT = 0.005  # of the signal: no model is trusted to be closer than this
GROSS = 2.5  # in δ: a reading this far off has half its trust


@dataclass(frozen=True)
class Fit:
    strengths: np.ndarray
    levels: np.ndarray  # the fitted backgrounds
    predicted: np.ndarray
    residuals: np.ndarray
    slope: np.ndarray

    @property
    def value(self) -> float:
        return float(self.residuals @ self.residuals) / 2


class Misfit:
    def __init__(self, readings: Readings, section: ReadingsSection, strengths: tuple[float, float]) -> None:
        self.readings, self.kind, self.scale, self._range = readings, section.misfit, section.scale, strengths
        y, m = readings.value, len(readings.value)
        self._root = np.sqrt(readings.weight)
        self._known = 0.0 if isinstance(section.background, str) else section.background
        self._group = {"per-sensor": readings.sensor, "shared": np.zeros(m, int)}.get(str(section.background))
        self.backgrounds = 0 if self._group is None else int(self._group.max()) + 1
        if self._group is not None:
            self._members = sp.csr_array((np.ones(m), (self._group, np.arange(m))))
            if len(np.unique(self._group)) == m:
                raise InputError(
                    f"readings.background = {section.background!r} would explain every reading of {readings.path}, as "
                    'no sensor has two; give a number or "shared", or readings under more conditions'
                )
        self._linear = self.kind == "squares" and not readings.below.any()
        if self.kind == "log":
            self._floor = section.floor or 0.01 * np.abs(y).max()
            if (y + self._floor <= 0).any():
                row, least = readings.rows[y.argmin()], y.min()
                raise InputError(
                    f"{readings.path}, row {row}: {least:g} has no logarithm; set readings.floor above {-least:g}"
                )
            if readings.absolute:
                self._root = self._root * (y + self._floor)
        spread = self._root * np.abs(y - np.median(y))
        self.corner = max(np.median(spread) or spread.max() or 1.0, CORNER * readings.absolute)  # δ, until `adapt`
        self.trust = np.ones(m)

    def compare(self, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """r and its slope."""
        y = self.readings.value
        r, slope = self._root * (predicted - y), self._root
        if self.kind == "log":  # continued as a straight line where the model undershoots
            level = np.maximum(predicted + self._floor, np.minimum(self._floor, y + self._floor) / 2)
            r = self._root * (np.log(level / (y + self._floor)) + (predicted + self._floor) / level - 1)
            slope = self._root / level
        elif self.kind == "robust":
            root = np.sqrt(1 + self.trust * (r / self.corner) ** 2)
            shrink = np.sqrt(2 / (1 + root))
            r, slope = r * shrink * np.sqrt(self.trust), slope * np.sqrt(self.trust) / (root * shrink)
        if self._linear:
            return r, slope
        counts = ~self.readings.below | (predicted >= y)
        return r * counts, slope * counts

    def typical_slope(self, field: np.ndarray) -> np.ndarray:
        """dr/du for one more reading of typical weight, taken where the field is u."""
        slope = np.median(self._root) * self.scale
        if self.kind == "log":
            level = self._known if self._group is None else max(self.readings.value.min(), 0)
            return slope / np.maximum(self.scale * field + level + self._floor, self._floor)
        return np.full(field.shape, slope)

    def without(self, rows: np.ndarray) -> "Misfit":
        """The same, with some readings left out."""
        fewer = copy(self)
        fewer._root = self._root.copy()
        fewer._root[rows] = 0
        return fewer

    def adapt(self, predicted: np.ndarray) -> None:
        """Set δ from the deviation that most residuals have, but no less than `sigma`; and then `trust`."""
        errors = self._root * np.abs(predicted - self.readings.value)
        least = 1.0 if self.readings.absolute else EXACT * np.std(self._root * predicted)
        deviation = max(1.48 * np.median(errors), least, 1e-150)
        self.corner = float(f"{CORNER * deviation:.1e}")  # rounded: the same on any ranks
        self.trust = np.round(1 / (1 + (errors / (GROSS * self.corner)) ** 4), 3)

    def fit(self, responses: np.ndarray, base: np.ndarray, shift: np.ndarray | float = 0.0) -> Fit:
        """The best strengths and backgrounds, by Gauss-Newton steps. With `shift`, minimise |r - shift|² instead."""
        A, offset = self.scale * responses, self.scale * base + self._known

        def state(strengths: np.ndarray, levels: np.ndarray) -> Fit:
            predicted = offset + strengths @ A + (0 if self._group is None else levels[self._group])
            r, slope = self.compare(predicted)
            return Fit(strengths, levels, predicted, r - shift, slope)

        def step(predicted: np.ndarray, residuals: np.ndarray, slope: np.ndarray) -> Fit:
            rows, levels = self.centre(np.vstack([slope * A, slope * (predicted - offset) - residuals]), slope)
            products = rows[:-1] @ rows.T
            strengths = best_strengths(products[:, :-1], products[:, -1], *self._range)
            return state(strengths, levels[-1] - strengths @ levels[:-1])

        residuals, slope = self.compare(self.readings.value)
        best = step(self.readings.value, residuals - shift, slope * ~self.readings.below)  # a limit asks for nothing
        for _ in range(0 if self._linear else MAX_STEPS):
            trial = step(best.predicted, best.residuals, best.slope)
            for _ in range(12):
                if trial.value <= best.value * (1 + 1e-14):
                    break
                trial = state((best.strengths + trial.strengths) / 2, (best.levels + trial.levels) / 2)
            gain, best = best.value - trial.value, min(best, trial, key=lambda fit: fit.value)
            if gain <= 1e-13 * best.value:
                break
        return best

    def centre(self, rows: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Changes of r, (n, m), less what the backgrounds can take up; and those backgrounds, (n, groups)."""
        if self._group is None:
            return rows, np.zeros((len(rows), 0))
        levels = (self._members @ (rows * slope).T).T / np.maximum(self._members @ slope**2, 1e-300)
        return rows - slope * levels[:, self._group], levels

    def linear_system(self, responses: np.ndarray, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """D and b such that r is about q·D - b where the predictions are near the readings."""
        y = self.readings.value
        slope = self.compare(y)[1]
        unexplained = slope * (y - self.scale * base - self._known)
        return self.centre(responses * (self.scale * slope), slope)[0], self.centre(unexplained[None], slope)[0][0]
