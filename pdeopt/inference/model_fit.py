"""The fit of a forward model's parameters to readings."""

from dataclasses import dataclass, replace

import numpy as np

from pdeopt.inference.misfit import Misfit
from pdeopt.problem import Fit, ForwardModel, Hints


@dataclass(frozen=True)
class Observations:
    """The m readings that a forward model is fitted to. In the `misfit` and in a prediction, any priors follow them."""

    misfit: Misfit
    coordinates: np.ndarray  # (m, c): where and when each was taken, and in which table.
    sensor: np.ndarray  # (m,) indices into `names`.
    names: list[str]
    rows: np.ndarray  # (m,) in their tables.
    backgrounds: list[str]  # The names of those that are fitted.
    are_the_objective: bool  # The problem's value is a multiple of the misfit's.


@dataclass(frozen=True)
class ModelFit:
    """A `Fitting`. The backgrounds are solved for at each x."""

    model: ForwardModel
    misfit: Misfit
    bounds: np.ndarray
    hints: Hints

    def fit(self, x: np.ndarray) -> Fit:
        fit = self.misfit.fit(x, self.model.predict(x).values)
        return replace(fit, dof=fit.dof - int(np.count_nonzero(np.diff(self.bounds))))

    def linearised(self, fit: Fit) -> Fit:
        derivatives = self.model.predict(fit.x).jacobian()
        return replace(fit, jacobian=self.misfit.effect(derivatives.T, fit.derivative).T)

    def gradient(self, fit: Fit) -> np.ndarray:
        return fit.residuals @ self.linearised(fit).jacobian
