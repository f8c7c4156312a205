"""All the `Misfit`s and `Prior`s of an objective, as one vector of predictions under one likelihood.

The readings come first, table by table, and then the priors.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pdeopt.errors import InputError
from pdeopt.inference import misfit as likelihood
from pdeopt.inference.model_fit import Observations
from pdeopt.problems.pde.graph import Graph
from pdeopt.problems.pde.misfit import Misfit, Penalty, Prior
from pdeopt.problems.pde.sensing import Sensors
from pdeopt.problems.pde.symbolic import components
from pdeopt.problems.pde.variables import Arrays, in_turn


class FitTerms:
    """Their sum is `factor` times the likelihood's value, so that scaling a whole objective changes no interval."""

    def __init__(self, parts: Mapping[str, tuple[float, Misfit | Prior]], graph: Graph) -> None:
        misfits = [(factor, part) for factor, part in parts.values() if isinstance(part, Misfit)]
        priors = [(factor, part) for factor, part in parts.values() if isinstance(part, Prior)]
        self._misfits = [part for _, part in misfits]
        self._sensors = [Sensors(part, graph) for part in self._misfits]
        self.priors = [row for _, part in priors for row in components(part.field)]
        self._rows, self.readings = in_turn(len(sensors.readings.value) for sensors in self._sensors)
        self.names = sorted(parts, key=lambda name: isinstance(parts[name][1], Prior))

        factors = np.array([factor for factor, _ in misfits + priors])
        self.factor, self._signs = abs(factors[0]) or 1.0 if parts else 1.0, np.sign(factors)
        tables = [part.likelihood(sensors.readings) for part, sensors in zip(self._misfits, self._sensors, strict=True)]
        if not all(table.absolute for table in tables) and not all(isinstance(part, Penalty) for _, part in priors):
            raise InputError("a Prior is weighed against the readings by their sigma; give every Misfit one")
        terms = tables + [likelihood.Misfit.of_prior(part.mean, part.sigma) for _, part in priors]
        terms = [term.times(abs(factor) / self.factor) for term, factor in zip(terms, factors, strict=True)]
        self.likelihood = likelihood.Misfit.joined(terms) if terms else None
        if self.likelihood and (factors[: len(tables)] != factors[0]).any():  # The sigmas no longer say how they weigh.
            self.likelihood = replace(self.likelihood, absolute=False)

    def add_readings(self, n: int, readings: np.ndarray, direction: Arrays | None) -> None:
        """Add this rank's share of what step n gives to the predicted readings, or to their change in a direction."""
        for sensors, rows in zip(self._sensors, self._rows, strict=True):
            sensors.add_readings(n, readings[rows], direction)

    def compare(
        self, predictions: np.ndarray, misfit: likelihood.Misfit | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each term's value, and the derivatives of their sum by the predictions."""
        if not (misfit := misfit or self.likelihood) or not np.isfinite(predictions).all():
            return np.full(len(self.names), np.nan), predictions
        fit = misfit.fit(np.zeros(0), predictions)
        weighted = self.factor * self._signs[misfit.term] * fit.residuals
        return np.bincount(misfit.term, weighted * fit.residuals / 2), weighted * fit.derivative

    def curvature(self, predictions: np.ndarray, change: np.ndarray) -> np.ndarray | None:
        """Return the matrix of Gauss and Newton for the sum, times a change of the predictions."""
        if not (misfit := self.likelihood):
            return None
        fit = misfit.fit(np.zeros(0), predictions)
        (effect,) = misfit.effect(change[None], fit.derivative)
        return self.factor * self._signs[misfit.term] * fit.derivative * effect

    def pull_back(self, n: int, weights: np.ndarray, load: Arrays) -> None:
        """Add the derivatives of step n's share in the readings' sum with these weights."""
        for sensors, rows in zip(self._sensors, self._rows, strict=True):
            sensors.pull_back(n, weights[rows], load)

    def observations(self, are_the_objective: bool) -> Observations | None:
        """Return what the inference needs, if the terms are a fit to readings."""
        if not self._sensors or self.likelihood is None or (self._signs <= 0).any():
            return None
        names: list[str] = []
        coordinates, sensor, backgrounds = [], [], []
        for i, (misfit, sensors) in enumerate(zip(self._misfits, self._sensors, strict=True)):
            readings, prefix = sensors.readings, f"{self.names[i]}: " if len(self._sensors) > 1 else ""
            middles = (readings.start + readings.end)[readings.place] / 2
            times = np.zeros(len(middles)) if readings.time is None else readings.time
            coordinates.append(np.c_[middles, times, np.full(len(middles), i)])
            sensor.append(len(names) + readings.sensor)
            names += (own := [prefix + name for name in readings.names])
            backgrounds += {"per-sensor": own, "shared": [prefix + "shared"]}.get(str(misfit.background), [])
        rows = np.concatenate([sensors.readings.rows for sensors in self._sensors])
        return Observations(
            self.likelihood, np.vstack(coordinates), np.concatenate(sensor), names, rows, backgrounds, are_the_objective
        )
