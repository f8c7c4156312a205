"""Localisation: from sensor readings to their sources, and how sure those are. Read it from top to bottom.

Before this, readings/from_tables.py has made `Readings` of the study's tables. After it, the report draws the
entries and the files that answer.py writes.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pdeopt.driver.stages import Driver, Stage
from pdeopt.engine.result import Result
from pdeopt.inference import attribution, count, diagnosis, joint_diagnosis, levels, minima, resampling, robust
from pdeopt.inference.estimate import Estimate
from pdeopt.inference.misfit import Misfit
from pdeopt.inference.nuisance import JointProblem
from pdeopt.inference.sources import SourceFit, SourceProblem
from pdeopt.inference.uncertainty import Uncertainty
from pdeopt.readings import Readings, pooled
from pdeopt.readings.case import Case
from pdeopt.workflows.answer import Answer
from pdeopt.workflows.candidate_entries import positions_within
from pdeopt.workflows.job import Finding
from pdeopt.workflows.study_models import StudyModels
from pdeopt.workflows.verified import Verified

RECOUNTS = 2  # A count that still changes after the constants or the defect have been refitted twice is a close call.


class Localisation:
    """A `Workflow`. Each stage takes an `Estimate`, and returns a better one, or the same if it is cut short.

    `models_of` makes the models that predict some readings, on a mesh or in the open air.
    """

    bounds = None

    def __init__(self, case: Case, models_of: Callable[[Readings], StudyModels]) -> None:
        self.study, section, given = case.study, case.study.readings, case.readings
        assert section is not None and given is not None

        # Many repeats of a reading are pooled into their mean. `pool` leads from each given reading to its mean.
        readings, self.pool = given, np.arange(len(given.value))
        if section.misfit == "squares":
            readings, self.pool = pooled(given)

        # The misfit compares readings with predictions. The models predict them, from each sensor's adjoint.
        misfit = replace(Misfit.of(readings, section.misfit, section.floor, section.background), scale=section.scale)
        self.models = models = models_of(readings)
        # The driver hands its recipes the workflow, and they ask it for these.
        self.response, self.ranges, self.descend = models.response, models.ranges, models.descend
        constants = {name: constant.middle for name, constant in self.study.fitted.items()}
        level = models.enter(0, constants)
        has_priors = bool(np.isfinite(self.ranges.std).all())  # They locate the constants' basin.
        first_count = self.study.sources.count_or(1)
        self.start = Estimate(misfit=misfit, count=first_count, constants=constants, level=level, calibrated=has_priors)
        if case.candidates:
            positions = positions_within(case.candidates, models.space, self.start.count)
            self.start = replace(self.start, candidates=positions)
        if nuisance := models.nuisance:
            self.start = self.start.with_joint(JointProblem.before_any_source(self.start.problem(models), nuisance))

    @property
    def solves(self) -> int:
        return self.models.solves

    def close(self) -> None:
        self.models.close()

    def enter(self, level: int, constants: dict[str, float]) -> int:
        return self.models.enter(level, constants)

    def run(self, driver: Driver) -> Finding:
        estimate = self._coarse_to_fine(driver, self._as_last_time(driver))
        estimate, result = self._main_search(driver, estimate)
        estimate = self._finish(driver, estimate)
        if self.study.sources.count == "auto":
            estimate = self._confirm_count(driver, estimate)
        if estimate.candidates is not None:
            return Finding(result, self._judge_candidates(driver, estimate).write)
        return Finding(result, self._judge(driver, estimate).write)

    def _as_last_time(self, driver: Driver) -> Estimate:
        """If the choice of the count is cut short, the main search keeps the count that it had in the last sitting."""
        if self.study.sources.count != "auto" or self.study.fitted:
            return self.start
        return replace(self.start, count=max(driver.recorded_size() // len(self.models.space.names), 1))

    def _coarse_to_fine(self, driver: Driver, estimate: Estimate) -> Estimate:
        """Find the coarsest level that proves close enough to the study's own, which is the last resort."""
        while estimate.level < self.models.own_level:
            estimate = self._count_and_outliers(driver, estimate)
            estimate = driver.stage("coarse search", partial(self._coarse_search, estimate), estimate)
            if estimate.adequate:
                break
            estimate = self._next_level(driver, estimate)
        return self._count_and_outliers(driver, estimate)  # On a coarse level, the defect may have changed both.

    def _count_and_outliers(self, driver: Driver, estimate: Estimate) -> Estimate:
        """Outliers are told by a fit with about the right count, and the count is told without the outliers."""
        estimate = self._count(driver, estimate)
        if estimate.misfit.robust:
            estimate = driver.stage(
                "robust weights", partial(robust.with_robust_weights, self.models, estimate), estimate
            )
            estimate = self._count(driver, estimate)
        for _ in range(robust.SPIKE_ROUNDS if estimate.nuisance and estimate.misfit.plume else 0):
            estimate = estimate if estimate.scouted else self._with_starts(driver, estimate)
            if not (estimate.scouted and (cleaner := robust.without_spikes(self.models, estimate))):
                break
            estimate = self._count(driver, cleaner)
        return estimate

    def _count(self, driver: Driver, estimate: Estimate) -> Estimate:
        if self.study.sources.count != "auto":
            return estimate
        most = self.study.sources.max_count
        most = most if estimate.candidates is None else min(most, len(estimate.candidates))
        return driver.stage("count", lambda stage: count.counted(self.models, estimate, stage, most), estimate)

    def _coarse_search(self, estimate: Estimate, stage: Stage) -> Iterator[Estimate]:
        """Fit the sources and any constants on this level, and then compare it with the own one."""
        if estimate.constants and not estimate.calibrated:
            estimate = minima.refitted(self.models, estimate, stage)
        elif not estimate.scouted:
            estimate = minima.searched(self.models, estimate, stage)
        yield estimate
        yield from levels.checked(self.models, estimate, stage)

    def _next_level(self, driver: Driver, estimate: Estimate) -> Estimate:
        level = driver.everywhere(
            "set-up", partial(Localisation.enter, level=estimate.level + 1, constants=estimate.constants)
        )
        return replace(estimate, level=level, defect=0.0, adequate=True, scouted=False, corrected_at=None)

    def _main_search(self, driver: Driver, estimate: Estimate) -> tuple[Estimate, Result]:
        """Search the constants if any are fitted, and else the sources, with the user's method."""
        if estimate.nuisance and not estimate.scouted:  # The main search holds the nuisance parameters.
            estimate = self._with_starts(driver, estimate)
        label = replace(estimate, constants={}).label(digits=1)  # Rounding must never part a run from its journal.
        problem = estimate.problem(self.models)
        if estimate.constants:
            if not (problem.response.free or estimate.scouted):  # Each evaluation then needs sources to start from.
                estimate = self._with_starts(driver, estimate)
            start, recipe = list(estimate.constants.values()), partial(minima.calibration, estimate)
            result = driver.main_search(recipe, label, starts=[start], scouted=estimate.calibrated)
            with driver.timed("finish"):
                return minima.with_constants(self.models, estimate, result.x), result
        lattice = [] if estimate.scouted else problem.lattice_starts()  # A lattice is a global search in itself.
        starts, scouted = [*estimate.minima, *lattice], estimate.scouted or bool(lattice)
        first = starts[:1] if estimate.nuisance else starts  # The other minima belong to other nuisance parameters.
        result = driver.main_search(estimate.problem, label, starts=first, scouted=scouted)
        found = (result.x, *(minimum.x for minimum in result.minima), *starts)
        return replace(estimate, minima=found, corrected_at=None), result

    def _with_starts(self, driver: Driver, estimate: Estimate) -> Estimate:
        return driver.stage("starts", lambda stage: [minima.searched(self.models, estimate, stage)], estimate)

    def _finish(self, driver: Driver, estimate: Estimate, refit: bool = False) -> Estimate:
        """Make the estimate that of the own level. If a coarse one proves too coarse after all, search a finer one."""

        def steps(stage: Stage) -> Iterator[Estimate]:
            yield from levels.finished(
                self.models, minima.refitted(self.models, estimate, stage) if refit else estimate, stage
            )

        finished = driver.stage("finish", steps, estimate)
        if finished.adequate:
            return finished
        return self._finish(driver, self._coarse_to_fine(driver, self._next_level(driver, finished)), refit=True)

    def _confirm_count(self, driver: Driver, estimate: Estimate) -> Estimate:
        """Count again with the final constants and defect. The count may now be zero, which no search can have."""
        for _ in range(RECOUNTS if estimate.constants or np.any(estimate.defect) else 0):
            recounted = self._count(driver, replace(estimate, counts=None))
            if recounted.count == estimate.count:
                estimate = replace(estimate, counts=recounted.counts)
                break
            estimate = self._finish(driver, recounted, refit=True)
        if not (counts := estimate.counts):
            return estimate

        def steps(stage: Stage) -> Iterator[Estimate]:
            yield replace(
                estimate, counts=count.with_final_fit(counts, estimate, minima.best_fit(self.models, estimate, stage))
            )

        final = driver.stage("count", steps, estimate)
        assert final.counts is not None
        if final.counts.chosen.count == final.count:
            return final
        return self._finish(driver, count.at_count(final, final.counts.chosen))

    def _judge(self, driver: Driver, estimate: Estimate) -> Answer:
        """Find the uncertainty of the answer and its verdict. Its sources are numbered from left to right."""
        problem = estimate.problem(self.models)
        with driver.timed("intervals"):
            sources, _ = self.models.space.sources(estimate.minima[0])
            x = estimate.minima[0].reshape(sources.shape)[np.lexsort(sources.T[::-1])].ravel()
            fit = problem.linearised(problem.fit(x, problem.response.respond(self.models.space.sources(x)[0], True)))
            mesh_error = self.models.mesh_error(estimate, fit)
            linear = resampling.source_uncertainty(self.models, estimate, fit, mesh_error, driver.converged)
        uncertainty = driver.stage(
            "intervals", lambda stage: [resampling.with_refits(linear, problem, fit, stage.descend)], linear
        )
        found = self._verdict(driver, estimate, fit, uncertainty)
        discretisation = self.models.discretisation() if len(mesh_error) else None
        return Answer(self.models, self.pool, estimate, fit, found, discretisation)

    def _judge_candidates(self, driver: Driver, estimate: Estimate) -> Answer:
        """Weigh the chosen candidates against the others, and against sources that may lie anywhere."""
        moves: list[attribution.Move] = []
        estimate, moves = driver.stage(
            "candidates", partial(attribution.best_set, self.models, estimate), (estimate, moves)
        )
        answer = self._judge(driver, estimate)
        weighed = partial(attribution.attributed, self.models, estimate, answer.fit, moves, answer.uncertainty)
        return replace(answer, attribution=driver.stage("candidates", lambda stage: [weighed(stage)], None))

    def _verdict(self, driver: Driver, estimate: Estimate, fit: SourceFit, sure: Uncertainty) -> diagnosis.Diagnosis:
        problem, checks = estimate.problem(self.models), self.models.checks
        with driver.timed("verdict"):
            if nuisance := estimate.nuisance:
                found = joint_diagnosis.diagnosed(nuisance, problem, fit, sure)
                rivals = partial(
                    joint_diagnosis.with_rivals, checks, estimate, JointProblem(problem, nuisance), fit, found
                )
            else:
                found = diagnosis.diagnosed(checks, estimate, problem, fit, sure, self.models.readings.coordinates)
                rivals = partial(diagnosis.with_causes, checks, estimate, found, self.descend)
        # An unfinished search is cause enough for a poor fit.
        return driver.stage("verdict", rivals, found) if driver.converged else found

    def problem_to_check(self) -> SourceProblem | JointProblem:
        """Return the problem that a run starts from, for the gradient check."""
        problem = replace(self.start, count=self.study.sources.count_or(2)).anywhere(self.models)
        if self.start.nuisance:
            return JointProblem(problem, self.start.nuisance)
        return Verified(problem.response, problem.misfit, problem.count) if problem.response.free else problem
