"""The steps of a localisation around the driver's search.

Before it: choose the model to search, the count, and for a robust misfit the readings to trust. After it: finish the
estimate in the study's own model, and confirm the count.
"""

from collections.abc import Sequence

import numpy as np
from mpi4py import MPI

from pdeopt.problems.locate.calibration import Calibration
from pdeopt.problems.locate.count import Ladder, Rung
from pdeopt.problems.locate.discretisation import Discretisation
from pdeopt.problems.locate.estimate import Estimate, corrected, finished, is_trusted, refitted
from pdeopt.problems.locate.exchange import exchanged
from pdeopt.problems.locate.outliers import settle_trust
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.survey import Survey

RECOUNTS = 2  # how often the estimate is made again because the count has changed


class Inquiry:
    """`problem` is for the driver, and `settle` takes its result. `ladder` holds the fits of other counts, if any.

    `lead` is the estimate of the same study on a cheaper model. Groups of ranks that are `peers` share the set-up.
    """

    def __init__(self, survey: Survey, peers: MPI.Comm | None = None, lead: Estimate | None = None) -> None:
        self.survey, self._study, self._peers = survey, survey.study, peers
        self.resolution = Discretisation(survey, survey.own)
        self.ladder: Ladder | None = None
        self.problem: Localisation | Calibration
        count = max(lead.problem.count, 1) if lead else self._study.sources.count_or(1)
        if self._study.fitted:
            self.problem = self._calibration(count, lead)
        else:
            self.problem = self._localisation(count)

    def settle(self, x: np.ndarray, minima: Sequence[np.ndarray]) -> Estimate:
        """From the driver's best point and its other minima."""
        model_changes = self.survey.coarse or bool(self._study.fitted)
        if isinstance(self.problem, Calibration):
            estimate = Estimate.calibrated(self.problem, x)
        else:
            best = exchanged(self.problem, x)
            estimate = Estimate(self.problem, best, rivals=[*minima] if best is x else [x, *minima])
        estimate = finished(self.survey, estimate)
        if self._study.sources.count == "auto":
            estimate = self._with_chosen_count(self._recounted(estimate) if model_changes else estimate)
        self.survey.set_constants(estimate.constants)
        return estimate

    def _localisation(self, count: int) -> Localisation:
        """On the coarsest model that proves close enough to the study's own, at a first estimate."""
        survey = self.survey
        while survey.coarse:
            rough = self._adapted(survey.problem(count, self._peers), Discretisation(survey, survey.searched))
            minima = np.array([x for _, x in rough.search()])
            first = corrected(survey, Estimate(rough, minima[0], survey.constants))
            trusted = is_trusted(first)
            if self._peers.bcast(trusted) if self._peers else trusted:
                problem = first.problem.trial(first.x)
                problem.starts = minima  # which saves a second scan of the lattice
                return self._adapted(problem, self.resolution)
            survey.refine()
        return self._adapted(survey.problem(count, self._peers), self.resolution)

    def _calibration(self, count: int, lead: Estimate | None) -> Calibration:
        """A lead has chosen the count already. The rest of `_localisation` is done at its constants."""
        if lead:
            self.survey.set_constants(lead.constants)
        counted = lead is not None or self._study.sources.count != "auto"
        if counted and not self.survey.coarse and self.survey.misfit.kind != "robust":
            problem = Calibration(self.survey, count)
        else:
            inner = self._localisation(count)
            problem = Calibration(self.survey, inner.count, inner.defect)
        if lead:
            problem.starts, problem.scouted = np.array([list(lead.constants.values())]), True
        return problem

    def _adapted(self, problem: Localisation, resolution: Discretisation) -> Localisation:
        """With the count, and the trust in each reading, that the readings call for."""
        problem = self._counted(problem, resolution)
        if self.survey.misfit.kind == "robust":
            settle_trust(problem)
            problem = self._counted(problem, resolution)
        return problem

    def _counted(self, problem: Localisation, resolution: Discretisation) -> Localisation:
        if self._study.sources.count != "auto":
            return problem
        rung = self._climb(problem, resolution)
        return problem.with_count(rung.count, rung.x)

    def _climb(self, problem: Localisation, resolution: Discretisation) -> Rung:
        """Fit each count, and return the fit to go on from. A search needs at least one source."""
        self.ladder = Ladder(problem, self._study.sources.max_count, resolution.error)
        return self.ladder.rungs[max(self.ladder.chosen.count, 1)]

    def _recounted(self, estimate: Estimate) -> Estimate:
        """The ladder was climbed with other constants or another defect, so climb it again with the estimate's."""
        for left in range(RECOUNTS, -1, -1):
            self.survey.set_constants(estimate.constants)
            rung = self._climb(estimate.problem.trial(estimate.x), self.resolution)
            if rung.count == estimate.problem.count or not left:
                break
            estimate = finished(self.survey, refitted(self.survey, _at_rung(estimate, rung)))
        return estimate

    def _with_chosen_count(self, estimate: Estimate) -> Estimate:
        assert self.ladder is not None
        self.ladder.improve(estimate.problem.count, estimate.x)
        if self.ladder.chosen.count == estimate.problem.count:
            return estimate
        return finished(self.survey, _at_rung(estimate, self.ladder.chosen))


def _at_rung(estimate: Estimate, rung: Rung) -> Estimate:
    return Estimate(estimate.problem.with_count(rung.count), rung.x, estimate.constants)
