"""How predictions are compared with readings, and the strengths and backgrounds that compare best.

The prediction is p = scale (base + q·A) + background, for unit responses A (k, m). The objective is |r|² / 2, with

    squares   r = √w (p - y)
    log       r = √w (log(p + floor) - log(y + floor))
    plume     r = √w (asinh((p - level) / knee) - asinh((y - level) / knee))
    robust    r = ±δ √(2 √(1 + (s/δ)²) - 2), for s = √(v w) (p - y): squares up to about δ, and then linear

The plume misfit is linear within a knee of the background's level and logarithmic beyond, where a plume's errors grow
with its size. A spike in its readings is left out by the robust weight v = 0.

The robust misfit (pseudo-Huber) is convex in the strengths, so their best is continuous in the other parameters. Gross
outliers would still pull at it, so they also get a small robust weight v. A reading below its detection limit counts
only where p is above that limit. A prior is one more reading, of a parameter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from pdeopt.errors import InputError
from pdeopt.inference.strengths import best_strengths
from pdeopt.problem import Fit

CORNER = 2.0  # δ in standard deviations, at which Gaussian noise is fitted with 97% efficiency.
GROSS = 2.5  # times δ. A reading this far off, at five standard deviations, has half its robust weight.
EXACT = 0.005  # of the signal. No model is believed to be closer than this, so that exact readings are no outliers.
DEFAULT_FLOOR = 0.01  # of the largest reading. Smaller ones say little about a plume, and much about their noise.
KNEE = 0.05  # of the largest excess over the level. Fits of measured plumes hardly differ at half or twice this.
SCATTER = 0.3  # of a plume's reading is the usual error of a model of it, against which a sigma is weighed.
CLEAR = 0.2  # of the knee. A reading to which the sources add less is taken to be out of their plumes.
LOWEST = 0.01  # The quantile of its readings that a sensor's background may reach if it is never out of the plumes.
# So many of the highest readings may be a logger's faults, or this share of all if they stand apart from the rest.
# The peak of a plume is at most SHARPEST times the readings below those.
SPIKES, SPIKES_SHARE, SHARPEST = 3, 0.02, 3.0
MOST_STEPS, HALVINGS = 60, 12  # of Gauss-Newton on the linear unknowns, which usually takes under ten steps.


@dataclass(frozen=True, kw_only=True)
class Misfit:
    """The likelihood of m readings. Every array has one entry for each of them."""

    measured: np.ndarray
    root: np.ndarray  # √w
    below: np.ndarray  # The reading is under its detection limit, which `measured` then holds.
    background: np.ndarray  # The part that is known.
    group: np.ndarray  # The readings of a group share a fitted background; -1 is no group.
    floor: np.ndarray  # It is NaN unless logarithms are compared.
    knee: np.ndarray  # It is NaN unless plumes are compared.
    level: np.ndarray  # About that of the background, for plumes.
    ceiling: np.ndarray  # The most that the fitted background may be.
    corner: np.ndarray  # δ, which is infinite unless the comparison is robust.
    robust_weight: np.ndarray
    term: np.ndarray  # The number of the table that the reading is from.
    place: np.ndarray  # It is -1 for a prior.
    condition: np.ndarray
    repeats: np.ndarray  # Readings with the same number here were taken at one place, time and condition.
    absolute: bool  # The weights are one over known variances, and need no unknown factor.
    scale: float = 1.0

    @classmethod
    def of(
        cls, readings: Any, kind: str = "squares", floor: float | None = None, background: str | float = 0.0
    ) -> Self:
        """Return the misfit of a `Readings`. The background is a number, or is fitted: "per-sensor" or "shared"."""
        y, root, m = readings.value, np.sqrt(readings.weight), len(readings.value)
        group = {"per-sensor": readings.sensor, "shared": np.zeros(m, int)}.get(str(background), np.full(m, -1))
        if isinstance(background, str) and len(np.unique(group)) == m:
            raise InputError(
                f"readings.background = {background!r} would explain every reading of {readings.path}, as "
                'no sensor has two; give a number or "shared", or readings under more conditions'
            )
        known = np.full(m, 0.0 if isinstance(background, str) else background)
        level, knee = _level_and_knee(y, group, known, floor) if kind == "plume" else (known, np.full(m, np.nan))
        if kind == "plume" and readings.absolute:  # A noisy reading has a higher knee, and so counts for less.
            knee, root = np.hypot(knee, 1 / (SCATTER * root)), np.ones(m)
        floor = (floor or DEFAULT_FLOOR * np.abs(y).max()) if kind == "log" else np.nan
        if (y + floor <= 0).any():
            row, least = readings.rows[y.argmin()], y.min()
            raise InputError(
                f"{readings.path}, row {row}: {least:g} has no logarithm; set readings.floor above {-least:g}"
            )
        if kind == "log" and readings.absolute:
            root = root * (y + floor)
        corner = np.inf
        if kind == "robust":  # Until `adapted` knows the residuals, the readings' own spread stands for them.
            spread = root * np.abs(y - np.median(y))
            corner = max(np.median(spread) or spread.max() or 1.0, CORNER * readings.absolute)
        return cls(
            measured=y,
            root=root,
            below=readings.below,
            background=known,
            group=group,
            floor=np.full(m, floor),
            knee=knee,
            level=level,
            ceiling=np.full(m, np.inf),
            corner=np.full(m, corner),
            robust_weight=np.ones(m),
            term=np.zeros(m, int),
            place=readings.place,
            condition=readings.condition,
            repeats=np.arange(m) if readings.time is not None else readings.place + m * readings.condition,
            absolute=readings.absolute and kind != "plume",
        )

    @classmethod
    def of_prior(cls, mean: np.ndarray, sigma: np.ndarray) -> Self:
        nowhere, never = np.full(len(mean), -1), np.zeros(len(mean), bool)
        labels = {"sensor": nowhere, "place": nowhere, "condition": nowhere, "time": None}
        return cls.of(SimpleNamespace(value=mean, weight=sigma**-2, below=never, absolute=True, **labels))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return the misfit of all the parts' readings, in their order."""
        arrays: dict[str, Any] = {}
        for name in (field.name for field in fields(cls) if field.type is np.ndarray):
            columns = [getattr(part, name) for part in parts]
            if name in ("group", "term", "place"):  # These are numbered within each part.
                firsts = np.cumsum([0, *(column.max() + 1 for column in columns)])
                columns = [np.where(own < 0, -1, own + first) for own, first in zip(columns, firsts, strict=False)]
            arrays[name] = np.concatenate(columns)
        return cls(**arrays, absolute=all(part.absolute for part in parts))

    @cached_property
    def logarithmic(self) -> bool:
        return bool(np.isfinite(self.floor).any())

    @cached_property
    def plume(self) -> bool:
        return bool(np.isfinite(self.knee).any())

    @cached_property
    def robust(self) -> bool:
        return bool(np.isfinite(self.corner).any())

    @cached_property
    def backgrounds(self) -> int:
        """The number of backgrounds that are fitted."""
        return int(self.group.max()) + 1

    @cached_property
    def _members(self) -> sp.csr_array:
        """The (backgrounds, m) matrix with a one where a reading has that background."""
        (rows,) = np.nonzero(self.group >= 0)
        return sp.csr_array((np.ones(len(rows)), (self.group[rows], rows)), (self.backgrounds, len(self.group)))

    @cached_property
    def _ceilings(self) -> np.ndarray:
        """That of each background."""
        ceilings = np.empty(self.backgrounds + 1)
        ceilings[self.group] = self.ceiling
        return ceilings[:-1]

    @cached_property
    def _asinh_measured(self) -> np.ndarray:
        return np.arcsinh((self.measured - self.level) / self.knee)

    @cached_property
    def _reweighted(self) -> bool:
        return bool((self.robust_weight < 1).any())

    @cached_property
    def _censored(self) -> bool:
        return bool(self.below.any())

    @cached_property
    def derivative(self) -> np.ndarray:
        """dr/dp where the predictions equal the readings."""
        return self.compare(self.measured)[1]

    def compare(self, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return r and dr/dp."""
        y, floor = self.measured, self.floor
        r, derivative = self.root * (predicted - y), self.root
        if self.logarithmic:  # The logarithm goes on as a straight line where the model undershoots.
            level = np.maximum(predicted + floor, np.minimum(floor, y + floor) / 2)
            logarithm = np.log(level / (y + floor)) + (predicted + floor) / level - 1
            r = np.where(np.isnan(floor), r, self.root * logarithm)
            derivative = np.where(np.isnan(floor), derivative, self.root / level)
        if self.plume:
            excess = (predicted - self.level) / self.knee
            r = self.root * (np.arcsinh(excess) - self._asinh_measured)
            derivative = self.root / (self.knee * np.sqrt(1 + excess**2))
        if self.robust or self._reweighted:
            size = np.sqrt(1 + self.robust_weight * (r / self.corner) ** 2)
            shrink = np.sqrt(2 / (1 + size))
            root = np.sqrt(self.robust_weight)
            r, derivative = r * shrink * root, derivative * root / (size * shrink)
        if not self._censored:
            return r, derivative
        counts = ~self.below | (predicted >= y)
        return r * counts, derivative * counts

    def errors(self, predicted: np.ndarray) -> np.ndarray:
        """Return the sizes of the weighted errors."""
        return self.root * np.abs(predicted - self.measured)

    def times(self, factor: float | np.ndarray) -> Self:
        """Return the misfit with the square of each residual multiplied by a factor, which is zero to leave it out."""
        root = np.sqrt(factor)
        return replace(self, root=self.root * root, corner=self.corner * np.where(root > 0, root, 1))

    def adapted(self, predicted: np.ndarray) -> Self:
        """Return the misfit with δ and the robust weights that these predictions call for, table by table."""
        errors, corner = self.errors(predicted), self.corner.copy()
        for term in np.unique(self.term[np.isfinite(corner)]):
            rows = self.term == term
            least = 1.0 if self.absolute else EXACT * np.std((self.root * predicted)[rows])
            deviation = max(1.48 * np.median(errors[rows]), least, 1e-150)  # 1.48 is right for Gaussian noise.
            corner[rows] = float(f"{CORNER * deviation:.1e}")  # It is rounded, to be the same on any ranks.
        return replace(self, corner=corner, robust_weight=np.round(1 / (1 + (errors / (GROSS * corner)) ** 4), 3))

    def with_ceilings(self, signal: np.ndarray) -> Self:
        """Return the plume misfit with a ceiling on each background, given what the sources add to the field.

        Errors in each reading's wind blur a plume, and free backgrounds would then swallow much of it. So one may
        reach only the median of as many of its lowest readings as are out of the plumes.
        """
        if not (self.plume and self.backgrounds):
            return self
        clear, ceiling = self.scale * signal < CLEAR * self.knee, self.ceiling.copy()
        for rows in np.split(self._members.indices, self._members.indptr[1:-1]):
            ceiling[rows] = np.quantile(self.measured[rows], max(clear[rows].mean() / 2, LOWEST))
        return replace(self, ceiling=ceiling)

    def as_squares(self) -> Self:
        """Return the misfit with plumes compared linearly, in which a spike keeps its size."""
        m, root = len(self.root), self.root / np.nan_to_num(self.knee, nan=1.0)
        return replace(self, root=root, knee=np.full(m, np.nan), ceiling=np.full(m, np.inf))

    def held(self, fit: Fit) -> np.ndarray:
        """Return a flag for each of a fit's backgrounds that is on its ceiling."""
        return fit.backgrounds >= self._ceilings

    def fit(
        self,
        x: np.ndarray,
        base: np.ndarray,
        responses: np.ndarray | None = None,
        limits: tuple[float, float] = (0.0, 0.0),
        shift: np.ndarray | float = 0.0,
    ) -> Fit:
        """Return the fit with the best backgrounds and strengths within `limits`. It minimises |r - shift|²."""
        A = np.zeros((0, len(base))) if responses is None else self.scale * responses
        offset = self.scale * base + self.background
        dof = len(base) - self.backgrounds - len(A) * (limits[0] < limits[1])

        def at(strengths: np.ndarray, backgrounds: np.ndarray) -> Fit:
            predicted = offset + strengths @ A + self._by_reading(backgrounds)
            r, derivative = self.compare(predicted)
            linear = {"strengths": strengths, "backgrounds": backgrounds}
            return Fit(x=x, **linear, predicted=predicted, residuals=r - shift, derivative=derivative, dof=dof)

        def step(predicted: np.ndarray, residuals: np.ndarray, derivative: np.ndarray, held: np.ndarray) -> Fit:
            rows = np.vstack([derivative * A, derivative * (predicted - offset) - residuals])
            return at(*self._best_linear(rows, derivative, limits, held))

        best = step(
            self.measured, np.zeros(len(base)) - shift, self.derivative * ~self.below, np.isfinite(self._ceilings)
        )
        for _ in range(MOST_STEPS if self.logarithmic or self.plume or self.robust or self._censored else 0):
            trial = step(best.predicted, best.residuals, best.derivative, self.held(best))
            for _ in range(HALVINGS):
                if trial.value <= best.value * (1 + 1e-14):  # A step is more exact than a gain of this size.
                    break
                trial = at((best.strengths + trial.strengths) / 2, (best.backgrounds + trial.backgrounds) / 2)
            else:
                break
            gain, best = best.value - trial.value, trial
            if gain <= 1e-13 * best.value:  # What is left is rounding.
                break
        return best

    def effect(self, changes: np.ndarray, derivative: np.ndarray, held: np.ndarray | None = None) -> np.ndarray:
        """Return the changes of r that (n, m) changes of the model make, once backgrounds not `held` have adjusted."""
        return self._centred(changes * (self.scale * derivative), derivative, held)[0]

    def linear_system(self, responses: np.ndarray, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return D and b such that r is about q·D - b where the predictions are near the readings."""
        lacking = (self.measured - self.background) / self.scale - base
        return self.effect(responses, self.derivative), self.effect(lacking[None], self.derivative)[0]

    def typical_derivative(self, field: np.ndarray) -> np.ndarray:
        """Return dr/du for one more reading of typical weight, taken where the field is u."""
        derivative = np.median(self.root) * self.scale
        if self.plume:
            return derivative / np.hypot(np.median(self.knee), self.scale * field)
        if not self.logarithmic:
            return np.full(field.shape, derivative)
        background = max(self.measured.min(), 0) if self.backgrounds else self.background[0]
        return derivative / np.maximum(self.scale * field + background + self.floor[0], self.floor[0])

    def _best_linear(
        self, rows: np.ndarray, derivative: np.ndarray, limits: tuple[float, float], held: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the strengths and the backgrounds with which the other rows best make up the last.

        `held` is a first guess of the backgrounds that end on their ceilings.
        """
        rows, means = self._centred(rows, derivative)
        products = rows[:-1] @ rows.T
        weights = self._members @ derivative**2 if np.isfinite(self._ceilings).any() else held
        gaps = np.vstack([means[:-1], means[-1] - self._ceilings])
        for _ in range(self.backgrounds + 1):  # A held background adds the square of its excess over the ceiling.
            total = products + (gaps[:-1, held] * weights[held]) @ gaps[:, held].T
            strengths = best_strengths(total[:, :-1], total[:, -1], *limits)
            backgrounds, before = means[-1] - strengths @ means[:-1], held
            if np.array_equal(held := backgrounds > self._ceilings, before):
                break
        return strengths, np.minimum(backgrounds, self._ceilings)

    def _by_reading(self, backgrounds: np.ndarray) -> np.ndarray | float:
        """Spread values over their groups, along the last axis. Group -1 gets the zero that is appended."""
        if not self.backgrounds:
            return 0.0
        return np.concatenate([backgrounds, np.zeros((*backgrounds.shape[:-1], 1))], axis=-1)[..., self.group]

    def _centred(
        self, rows: np.ndarray, derivative: np.ndarray, held: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, m) changes of r less what the backgrounds can take up, and those backgrounds."""
        if not self.backgrounds:
            return rows, np.zeros((len(rows), 0))
        backgrounds = (self._members @ (rows * derivative).T).T / np.maximum(self._members @ derivative**2, 1e-300)
        if held is not None:
            backgrounds[:, held] = 0
        return rows - derivative * self._by_reading(backgrounds), backgrounds


def _level_and_knee(
    y: np.ndarray, group: np.ndarray, known: np.ndarray, knee: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return those of the plume misfit, from the readings alone. A fitted background is near their lowest tenth."""
    level = known.copy()
    for each in range(group.max() + 1):
        level[group == each] = np.quantile(y[group == each], 0.1)
    noise = np.ptp(np.quantile(y - level, [0.02, 0.25]))  # It is 1.4 standard deviations for readings of plain noise.
    return level, np.full(len(y), knee or max(KNEE * peak_of(y - level), noise) or np.abs(y).max() or 1.0)


def peak_of(excess: np.ndarray) -> float:
    """Return the highest excess of the readings over their level, but for those that look like spikes."""
    highest = np.sort(excess)[-max(SPIKES, int(SPIKES_SHARE * len(excess))) - 1 :]
    below = np.minimum(highest[:-1], highest[-SPIKES - 1 :][0])
    return float(highest[np.r_[(highest[1:] > SHARPEST * below) & (below > 0), True].argmax()])
