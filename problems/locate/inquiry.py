"""The steps of a localisation study around the driver's search: choose the count before it, and confirm it after."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from mpi4py import MPI

from pdeopt.problems.locate.calibration import Calibration
from pdeopt.problems.locate.count import Ladder, chosen
from pdeopt.problems.locate.descent import descend
from pdeopt.problems.locate.discretisation import Discretisation
from pdeopt.problems.locate.outliers import settle_trust
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.survey import Survey
from pdeopt.problems.locate.uncertainty import Constants

RECOUNTS = 2  # how often the constants are fitted again because the count has changed


class Inquiry:
    """`problem` is for the driver. `settle` leaves `fitted` at the answer `x`, with other minima in `rivals`."""

    def __init__(
        self, survey: Survey, peers: MPI.Comm | None = None, store: Path | None = None, lead: "Inquiry | None" = None
    ) -> None:
        """`lead` is the same inquiry, settled, on a coarser mesh."""
        self.survey, self.resolution, study = survey, Discretisation(survey), survey.study
        self.ladder: Ladder | None = None
        self.problem: Localisation | Calibration
        self._auto = study.sources.count == "auto"
        count, adapt = study.sources.count_or(1), survey.misfit.kind == "robust"
        if lead is not None:
            survey.leads |= {rung.count: [rung.x] for rung in (lead.ladder.rungs if lead.ladder else [])}
            survey.leads[lead.fitted.count] = [lead.x, *lead.rivals]
            survey.experiment.constants, count = lead.survey.experiment.constants, max(lead.fitted.count, 1)
        if not study.fitted or adapt or (self._auto and lead is None):
            self.problem = trial = self._counted(survey.problem(count, peers, None if study.fitted else store))
            if adapt:
                settle_trust(trial)
                self.problem = trial = self._counted(trial)
            count = trial.count
        if study.fitted:
            self.problem = Calibration(survey, count)
            if lead is not None:
                self.problem.starts, self.problem.scouted = lead.values[None], True

    def settle(self, x: np.ndarray, minima: Sequence[np.ndarray]) -> None:
        """Take the driver's best point and its other minima."""
        if isinstance(self.problem, Calibration):
            self._settle_constants(self.problem, x)
        else:
            self.fitted, self.x, self.rivals, self.values = self.problem, x, list(minima), np.zeros(0)
            if self.ladder:
                self.ladder.improve(self.problem.count, x)
        if self.ladder and (rung := chosen(self.ladder.rungs)).count != self.fitted.count:
            self.fitted, self.x, self.rivals = self.fitted.with_count(rung.count), rung.x, []
        self.fitted.value(self.x)

    def constants(self) -> Constants:
        if not isinstance(problem := self.problem, Calibration):
            return Constants(np.zeros(0), np.zeros((0, 2)), np.zeros((0, len(self.survey.readings.value))))
        z, bounds = self.values.copy(), problem.bounds.copy()
        z[problem.log], bounds[problem.log] = np.log(z[problem.log]), np.log(bounds[problem.log])
        effects = problem.effects(self.values, self.fitted)
        return Constants(z, bounds, effects * np.where(problem.log, self.values, 1)[:, None])

    def _counted(self, problem: Localisation) -> Localisation:
        """With the count that the readings call for; the driver needs at least one source to search for."""
        if not self._auto:
            return problem
        self.ladder = Ladder(problem, self.survey.study.sources.max_count, self.resolution.error)
        rung = chosen(self.ladder.rungs)
        counted = problem.with_count(max(rung.count, 1))
        counted.known.insert(0, self.ladder.rungs[counted.count].x)
        return counted

    def _settle_constants(self, problem: Calibration, x: np.ndarray) -> None:
        problem.residuals(x)
        for recounts in range(RECOUNTS, -1, -1):
            count = self._counted(problem.inner).count
            if count == problem.count or not recounts:
                break
            problem.count = count
            x = descend(problem, x, 1e-4)
        self.fitted, self.values = problem.inner, x
        self.x, *self.rivals = [point for _, point in problem.minima]
