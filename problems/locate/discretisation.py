"""How far the mesh and the time step move the predictions, by solving once more at another resolution."""

from functools import cached_property

import numpy as np

from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.routes import Solved
from pdeopt.problems.locate.survey import Survey, make_experiment
from pdeopt.problems.transport.footprints import make_footprint
from pdeopt.problems.transport.site import make_domain

SMALL = 20_000  # unknowns, over all conditions, for which a finer mesh costs next to nothing
LARGEST = 1_500_000  # unknowns of the comparison, for a mesh file


class Discretisation:
    """A box gets fewer cells or, if small, more, with Richardson's factor. A mesh file gets elements of the next degree."""

    def __init__(self, survey: Survey) -> None:
        self._survey, study, transport = survey, survey.study, survey.experiment.transport
        unknowns = transport.V.dofmap.index_map.size_global * 2**transport.dim
        mesh, degree = study.mesh, study.mesh.degree
        if mesh.cells:
            ratio = 0.5 if unknowns * len(survey.readings.conditions) < SMALL or min(mesh.cells) < 8 else 2.0
            ratio *= 2 if min(mesh.cells) >= 256 else 1
            mesh = mesh.model_copy(update={"cells": [round(n / ratio) for n in mesh.cells]})
            self._factor = 1 / (ratio ** (degree + 1) - 1)
            self.method: str | None = f"a mesh of {' × '.join(map(str, mesh.cells or []))} cells"
        else:
            ratio, mesh, self._factor = 0.5, mesh.model_copy(update={"degree": degree + 1}), -1.0
            self.method = f"elements of degree {degree + 1}" if unknowns < LARGEST else None
        time = study.time and study.time.model_copy(update={"steps": max(2, round(study.time.steps / ratio))})
        self._study = study.model_copy(update={"mesh": mesh, "time": time})

    def error(self, problem: Localisation) -> np.ndarray:
        """The part of the residuals that is due to the resolution, for the layout last evaluated."""
        strengths = problem.fit.strengths
        if self.method is None or not (strengths.any() or problem.transport.driven):
            return np.zeros(len(problem.fit.residuals))
        experiment, footprint = self._other.experiment, self._other.footprint
        experiment.constants = self._survey.experiment.constants
        before = experiment.transport.solves
        other = Solved(experiment, footprint).predict(problem.sites, strengths)
        problem.transport.solves += experiment.transport.solves - before
        return problem.effect(self._factor * (other - problem.route.base - strengths @ problem.responses[:, 0])[None])[
            0
        ]

    def close(self) -> None:
        if "_other" in vars(self):
            self._other.experiment.close()

    @cached_property
    def _other(self) -> Solved:
        domain = self._survey.experiment.transport.domain
        if self._study.mesh.cells:
            domain = make_domain(domain.mesh.comm, self._study.mesh)
        experiment = make_experiment(domain, self._study, self._survey.readings)
        return Solved(
            experiment, make_footprint(experiment.transport, self._study.sources.width, self._survey.placement.hull)
        )
