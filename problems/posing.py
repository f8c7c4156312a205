"""From a study to the problem that the driver searches, and from the driver's result to the study's answer.

Where evaluations are costly and the mesh is a box, the global search is first done on a coarse mesh, by each rank for
itself. The problem is then `scouted`: its starts are the minima found there, and only need finishing.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI
from scipy.optimize import OptimizeResult

from pdeopt.errors import InputError, SolveFailed
from pdeopt.meshes import Domain
from pdeopt.problems.control import SourceControl
from pdeopt.problems.locate.answer import Answer
from pdeopt.problems.locate.inquiry import Inquiry
from pdeopt.problems.locate.survey import Survey
from pdeopt.problems.transport.coefficients import Values
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.transport.site import make_domain
from pdeopt.study.readings import Readings
from pdeopt.study.schema import SolverSection, Study
from pdeopt.study.thinning import thinned

SCOUT_UNKNOWNS = {2: 10_000, 3: 8_000}
CALIBRATION_UNKNOWNS = {2: 1_200, 3: 4_000}  # smaller, since each evaluation solves all the adjoints anew
CALIBRATION_BUDGET = 15  # evaluations on the coarse mesh, for each constant
SCOUT_STEPS = 100
SMALLER = 4  # how many times less work the coarse search must be
CLOSE = 1.5  # a coarse minimum within this factor of the best might be the best on the fine mesh
MOST_LEADS = 3


class PosedStudy:
    """`minimize` is `pdeopt.minimize`, for the coarse search."""

    def __init__(
        self,
        domain: Domain,
        study: Study,
        readings: Readings | None,
        values: Values,
        minimize: Callable[..., OptimizeResult],
        peers: MPI.Comm | None = None,
        store: Path | None = None,
    ) -> None:
        self._minimize, self._inquiry = minimize, None
        self.problem: Any
        if readings is None:
            self.problem = SourceControl(transport := Transport(domain, study), values, study.sources.count_or(2))
            if coarse := _coarse(study, SCOUT_UNKNOWNS):
                self._scout_control(coarse, values, transport)
            return
        survey, lead = Survey(domain, study, readings), None
        if study.fitted or (survey.lattice is None and study.solver.route == "auto"):
            fewer = thinned(survey.readings)
            target = CALIBRATION_UNKNOWNS if study.fitted else SCOUT_UNKNOWNS
            if coarse := _coarse(study, target, len(survey.readings.value) / len(fewer.value)):
                lead = self._scout_inquiry(coarse, fewer, survey.experiment.transport)
        self._inquiry = Inquiry(survey, peers, store, lead)
        self.problem = self._inquiry.problem

    def conclude(self, result: OptimizeResult, folder: Path) -> dict[str, Any]:
        """Write the study's files, and return its entries for result.json."""
        if self._inquiry is None:
            return self.problem.conclude(result.x, folder)
        self._inquiry.settle(result.x, [minimum.x for minimum in result.minima])
        entries = Answer(self._inquiry).write(folder)
        self._inquiry.resolution.close()
        return entries

    def _scout_control(self, study: Study, values: Values, fine: Transport) -> None:
        try:
            coarse = SourceControl(
                Transport(make_domain(MPI.COMM_SELF, study.mesh), study), values, study.sources.count_or(2)
            )
        except InputError:  # such as a target region that holds no coarse cell: search the fine mesh instead
            return
        result = self._minimize(coarse)
        if result.success:
            self.problem.starts, self.problem.scouted = np.array([result.x, *_close_rivals(result)]), True
        fine.solves += coarse.solves
        coarse.close()

    def _scout_inquiry(self, study: Study, readings: Readings, fine: Transport) -> Inquiry | None:
        try:
            lead = Inquiry(Survey(make_domain(MPI.COMM_SELF, study.mesh), study, readings))
        except (InputError, SolveFailed):  # such as too few readings left for the backgrounds
            return None
        limit = {"budget": CALIBRATION_BUDGET * len(study.fitted), "stop_early": True} if study.fitted else {}
        if (result := self._minimize(lead.problem, **limit)).success:
            lead.settle(result.x, _close_rivals(result))
        fine.solves += lead.problem.solves
        lead.problem.close()
        lead.resolution.close()
        return lead if result.success else None


def problem_to_check(domain: Domain, study: Study, readings: Readings | None, values: Values) -> Any:
    """For the gradient check. A stored adjoint gives value and gradient alike, so a fault in it would cancel."""
    if readings is None:
        return SourceControl(Transport(domain, study), values, study.sources.count_or(2))
    if study.solver.route == "auto" and not study.time:
        study = study.model_copy(update={"solver": study.solver.model_copy(update={"route": "solved"})})
    return Survey(domain, study, readings).problem(study.sources.count_or(2))


def _coarse(study: Study, targets: dict[int, int], saved: float = 1.0) -> Study | None:
    """The study for the coarse search, if that is much less work. Fewer readings have `saved` some already."""
    unknowns, dim = study.mesh.size
    ratio = max(1.0, (unknowns / targets[dim]) ** (1 / dim)) if study.mesh.cells else 1.0
    ratio = min(ratio, max(1.0, min(study.mesh.cells or [1]) / 8))
    in_time = max(1.0, study.time.steps / SCOUT_STEPS) if study.time else 1.0
    if ratio**dim * in_time * saved < SMALLER:
        return None
    return study.coarser(ratio, in_time).model_copy(update={"solver": SolverSection()})


def _close_rivals(result: OptimizeResult) -> list[np.ndarray]:
    return [minimum.x for minimum in result.minima if minimum.fun <= CLOSE * result.fun][: MOST_LEADS - 1]
