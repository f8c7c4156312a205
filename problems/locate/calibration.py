"""Constants of the PDE, fitted with the sources.

A change of the constants needs new adjoints, whereas a change of the sites is nearly free. So the driver searches the
constants alone, and the value at each is that of the best layout there.
"""

import numpy as np

from pdeopt.errors import InputError, SolveFailed
from pdeopt.problems.locate.descent import condensed_jacobian, condensed_residuals
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.routes import Solved
from pdeopt.problems.locate.survey import Survey

STEP = 1e-6  # of a constant, or of its range, for the derivative of the predictions


class Calibration:
    """After `value`, `inner` is the localisation problem at those constants, left at the first of its `minima`."""

    derived_gradient = True
    scouted = False

    def __init__(self, survey: Survey, count: int) -> None:
        self.survey, self.count, fitted = survey, count, survey.study.fitted
        self.names = list(fitted)
        self.bounds = np.array([[constant.low, constant.high] for constant in fitted.values()])
        self.log = np.array([constant.log for constant in fitted.values()])
        self.starts = np.array([[constant.middle for constant in fitted.values()]])
        self._state: tuple[int, list[float]] | None = None

    @property
    def solves(self) -> int:
        return self.survey.experiment.transport.solves

    def value(self, x: np.ndarray) -> float:
        self._state = None
        self._set(x)
        try:
            self.inner = self.survey.problem(self.count)
            self.minima = self.inner.search()
        except InputError as error:  # at these constants only: the study was checked in the middle of their ranges
            raise SolveFailed(str(error)) from None
        self._state = self.count, list(x)
        return self.inner.fit.value

    def residuals(self, x: np.ndarray) -> np.ndarray:
        if self._state != (self.count, list(x)):
            self.value(x)
        return condensed_residuals(self.inner.fit.residuals, len(x))

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return self.residuals(x) @ self.jacobian(x)

    def linearise(self, x: np.ndarray) -> np.ndarray:
        """The constants' effects, less what the sites that are off their bounds, and the strengths, can take up."""
        self.residuals(x)
        best, (low, high) = self.minima[0][1], self.inner.bounds.T
        by_site = (self.inner.full_jacobian(best) * (high - low))[:, (low < best) & (best < high)]
        left = self.inner.unexplained(self.effects(x, self.inner)).T
        return condensed_jacobian(
            left - by_site @ np.linalg.lstsq(by_site, left, rcond=1e-8)[0], self.inner.fit.residuals
        )

    jacobian = linearise

    def effects(self, x: np.ndarray, inner: Localisation) -> np.ndarray:
        """(constants, m): how r changes with each constant while the sources stay, by a forward difference."""
        low, high = self.bounds.T
        steps = STEP * np.where(self.log, x, high - low) * np.where(x < (low + high) / 2, 1, -1)
        changes = []
        for step, moved in zip(steps, x + np.diag(steps), strict=True):
            self._set(moved)
            route = Solved(self.survey.experiment, self.survey.footprint)
            changes.append((route.predict(inner.sites, inner.fit.strengths) - inner.field_at_sensors) / step)
        self._set(x)
        return inner.effect(np.array(changes))

    def close(self) -> None:
        self.survey.experiment.close()

    def _set(self, x: np.ndarray) -> None:
        values = dict(zip(self.names, map(float, x), strict=True))
        self.survey.experiment.constants = self.survey.study.constant_values | values
