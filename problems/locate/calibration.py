"""Constants of the PDE, fitted with the sources.

A change of the constants needs new adjoints, whereas a change of the sites is nearly free. So the driver searches the
constants alone, and the value at each is that of the best layout there.
"""

import numpy as np

from pdeopt.errors import InputError, SolveFailed
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.projection import condense_jacobian, condense_residuals
from pdeopt.problems.locate.survey import Survey

STEP = 1e-6  # of a constant, or of its range, for the derivative of the predictions


class Calibration:
    """After `value`, `inner` is the localisation problem at those constants, left at the first of its `minima`."""

    derived_gradient = True
    scouted = False

    def __init__(self, survey: Survey, count: int, defect: np.ndarray | None = None) -> None:
        self.survey, self.count, self._defect = survey, count, defect
        fitted = survey.study.fitted
        self.names = list(fitted)
        self.bounds = np.array([[constant.low, constant.high] for constant in fitted.values()])
        self.log = np.array([constant.log for constant in fitted.values()])
        self.starts = np.array([[constant.middle for constant in fitted.values()]])
        self._x: np.ndarray | None = None

    @property
    def solves(self) -> int:
        return self.survey.own.transport.tally.solves

    def named(self, x: np.ndarray) -> dict[str, float]:
        return dict(zip(self.names, map(float, x), strict=True))

    def value(self, x: np.ndarray) -> float:
        self._x = None
        self.survey.set_constants(self.named(x))
        try:
            self.inner = self.survey.problem(self.count).with_defect(self._defect)
            self.minima = self.inner.search()
        except InputError as error:  # at these constants only: the study was checked in the middle of their ranges
            raise SolveFailed(str(error)) from None
        self._x = np.array(x)
        return self.inner.fit.value

    def ensure(self, x: np.ndarray) -> None:
        """Make x the point last evaluated."""
        if self._x is None or not np.array_equal(x, self._x):
            self.value(x)

    def residuals(self, x: np.ndarray) -> np.ndarray:
        self.ensure(x)
        return condense_residuals(self.inner.fit.residuals, len(x))

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return self.residuals(x) @ self.jacobian(x)

    def condensed_jacobian(self, x: np.ndarray) -> np.ndarray:
        """The constants' effects, less what the sites that are off their bounds, and the strengths, can take up."""
        self.ensure(x)
        best, (low, high) = self.minima[0][1], self.inner.bounds.T
        by_site = (self.inner.full_jacobian(best) * (high - low))[:, (low < best) & (best < high)]
        left = self.inner.unexplained(constant_effects(self.survey, self.inner, self.named(x))).T
        return condense_jacobian(
            left - by_site @ np.linalg.lstsq(by_site, left, rcond=1e-8)[0], self.inner.fit.residuals
        )

    jacobian = condensed_jacobian

    def close(self) -> None:
        self.survey.close()


def constant_effects(survey: Survey, problem: Localisation, values: dict[str, float]) -> np.ndarray:
    """(constants, m): how r changes with each fitted constant while the sources stay, by a forward difference."""
    changes = np.zeros((len(values), len(problem.defect)))
    for change, (name, fitted) in zip(changes, survey.study.fitted.items(), strict=True):
        value, inwards = values[name], 1 if values[name] < (fitted.low + fitted.high) / 2 else -1
        step = inwards * STEP * (value if fitted.log else fitted.high - fitted.low)
        survey.set_constants(values | {name: value + step})
        moved = problem.route.model.predict(problem.sites, problem.fit.strengths) + problem.defect
        change[:] = (moved - problem.field_at_sensors) / step
    survey.set_constants(values)
    return problem.effect(changes)
