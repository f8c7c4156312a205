"""From a study to the problem that the driver searches, and from the driver's result to the study's answer.

Where evaluations need solves, the global search is first done on a cheaper model, by each rank for itself. The problem
is then `scouted`: its starts are the minima found there, and only need finishing.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from pdeopt.errors import InputError, SolveFailed
from pdeopt.meshes import Domain
from pdeopt.problems.control import SourceControl
from pdeopt.problems.locate.answer import Answer
from pdeopt.problems.locate.coarse import STEPS, coarsened
from pdeopt.problems.locate.estimate import Estimate
from pdeopt.problems.locate.inquiry import Inquiry
from pdeopt.problems.locate.survey import Survey
from pdeopt.problems.locate.verified import Verified
from pdeopt.problems.transport.coefficients import Values
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.transport.meshing import make_domain
from pdeopt.readings.case import Case
from pdeopt.readings.thinning import thinned

SCOUT_UNKNOWNS = {2: 10_000, 3: 8_000}
CALIBRATION_UNKNOWNS = {2: 1_200, 3: 4_000}  # smaller, since each evaluation solves all the adjoints anew
CALIBRATION_BUDGET = 15  # evaluations on the coarse mesh, for each constant
SMALLER = 4  # how many times less work the coarse search must be
CLOSE = 1.5  # a coarse minimum within this factor of the best might be the best on the fine mesh
MOST_LEADS = 3
MANY_SOURCES = 7  # from here on, a solve for each point of a lattice costs less than a global search of a target
MANY_UNKNOWNS = {2: 4_500, 3: 8_000}  # of the mesh for those solves
LARGEST_FILE = 30_000  # unknowns of a mesh file that they can be done on

# This layer may not import the optimiser, so it is handed `pdeopt.minimize`, and results with `x`, `fun` and `minima`.
type Result = Any
type Minimize = Callable[..., Result]


class PosedControl:
    def __init__(self, domain: Domain, case: Case, minimize: Minimize) -> None:
        self.problem = SourceControl(Transport(domain, case.study), case.values, case.study.sources.count_or(2))
        with suppress(InputError):  # such as a target region that holds no coarse cell: search the fine mesh instead
            _scout_control(self.problem, case.values, minimize)

    def conclude(self, result: Result, folder: Path) -> dict[str, Any]:
        """Write the study's files, and return its entries for result.json."""
        return self.problem.conclude(result.x, folder)


class PosedLocalisation:
    def __init__(
        self,
        domain: Domain,
        case: Case,
        minimize: Minimize,
        peers: MPI.Comm | None = None,
        store: Path | None = None,
    ) -> None:
        assert case.readings is not None
        study = case.study
        survey = Survey(Transport(domain, study), case.readings, store)
        costly = study.fitted or (not survey.stored and study.solver.route == "auto")
        self._inquiry = Inquiry(survey, peers, _scout_localisation(survey, minimize) if costly else None)
        self.problem = self._inquiry.problem

    def conclude(self, result: Result, folder: Path) -> dict[str, Any]:
        """Write the study's files, and return its entries for result.json."""
        estimate = self._inquiry.settle(result.x, [minimum.x for minimum in result.minima])
        entries = Answer(self._inquiry, estimate).write(folder)
        self._inquiry.survey.close()
        return entries


def problem_to_check(domain: Domain, case: Case) -> Any:
    """For the gradient check: the problem over the sources' sites that a run starts from, before any search."""
    transport, count = Transport(domain, case.study), case.study.sources.count_or(2)
    if case.readings is None:
        return SourceControl(transport, case.values, count)
    problem = Survey(transport, case.readings).problem(count)
    return Verified(problem.route, problem.misfit, problem.placement, count, {}) if problem.stored else problem


def _scout_control(problem: SourceControl, values: Values, minimize: Minimize) -> None:
    """Give the problem starts from a coarse mesh, if that saves work."""
    transport = problem.transport
    many = problem.count >= MANY_SOURCES and bool(transport.study.mesh.box or transport.unknowns <= LARGEST_FILE)
    cheaper = _cheaper(transport, MANY_UNKNOWNS, np.inf) if many else _cheaper(transport, SCOUT_UNKNOWNS)
    if cheaper is None:
        return
    with closing(SourceControl(cheaper, values, problem.count)) as scout:
        if many and (starts := scout.promising_starts()) is not None:
            scout.starts, scout.scouted = starts, True
            scout.cheap = problem.cheap = True  # with so many parameters, a Gaussian process costs more than it saves
        if (result := minimize(scout)).success:
            problem.starts, problem.scouted = np.array([result.x, *_close_rivals(result)]), True


def _scout_localisation(survey: Survey, minimize: Minimize) -> Estimate | None:
    """The estimate from fewer readings on a coarse mesh. Its layouts become the survey's leads."""
    fitted, fewer = survey.study.fitted, thinned(survey.readings)
    targets = CALIBRATION_UNKNOWNS if fitted else SCOUT_UNKNOWNS
    try:
        if (cheaper := _cheaper(survey.own.transport, targets, len(survey.readings.value) / len(fewer.value))) is None:
            return None
        inquiry = Inquiry(Survey(cheaper, fewer))
    except (InputError, SolveFailed):  # such as too few readings left for the backgrounds
        return None
    limit = {"budget": CALIBRATION_BUDGET * len(fitted), "stop_early": True} if fitted else {}
    lead = None
    if (result := minimize(inquiry.problem, **limit)).success:
        lead = inquiry.settle(result.x, _close_rivals(result))
        survey.leads |= {rung.count: [rung.x] for rung in (inquiry.ladder.rungs if inquiry.ladder else [])}
        survey.leads[lead.problem.count] = [lead.x, *lead.rivals]
    inquiry.survey.close()
    return lead


def _cheaper(transport: Transport, targets: dict[int, int], saved: float = 1.0) -> Transport | None:
    """The PDE of the coarse search, if that is much less work. Fewer readings have `saved` some already."""
    study = transport.study
    coarse = coarsened(study, targets[transport.dim], STEPS)
    unknowns = coarse.mesh.size[0] if study.mesh.box else transport.unknowns
    if saved * transport.unknowns * study.steps < SMALLER * unknowns * coarse.steps:
        return None
    return Transport(make_domain(MPI.COMM_SELF, coarse.mesh, quadrilaterals=True), coarse, transport.tally)


def _close_rivals(result: Result) -> list[np.ndarray]:
    return [minimum.x for minimum in result.minima if minimum.fun <= CLOSE * result.fun][: MOST_LEADS - 1]
