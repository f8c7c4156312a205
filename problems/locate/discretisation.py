"""How far the mesh and the time step move the predictions, by solving once more at another resolution."""

import numpy as np

from pdeopt.errors import InputError, SolveFailed
from pdeopt.problems.locate.model import Model
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.survey import Survey

SMALL = 20_000  # unknowns, over all conditions, for which a finer mesh costs next to nothing
LARGE = 500_000  # the same, past which even half the cells cost too much
LARGEST = 1_500_000  # unknowns of the comparison, for a mesh file


class Discretisation:
    """A box gets fewer cells or, if small, more, with Richardson's factor. A mesh file gets the next degree.

    `method` names the other resolution, or is None if there is none to be had.
    """

    def __init__(self, survey: Survey, model: Model) -> None:
        self._survey, self._stand_in, study = survey, model is not survey.own, model.study
        finer = model.transport.unknowns * 2**model.transport.dim
        work, degree = finer * model.experiment.forward_runs, study.mesh.degree
        self.method: str | None
        self._other: Model | None = None  # set up when it is first needed
        if cells := study.mesh.cells:
            ratio: float = 4 if work > LARGE and min(cells) >= 64 else 2
            if work < (SMALL if min(cells) > 3 else LARGE):
                ratio = 0.5
            order = 2 if study.time else degree + 1
            self._study, self._factor = study.coarser(ratio, ratio), 1 / (ratio**order - 1)
            self.method = f"a mesh of {' × '.join(map(str, self._study.mesh.cells or []))} cells"
        else:
            mesh = study.mesh.model_copy(update={"degree": degree + 1})
            self._study, self._factor = study.model_copy(update={"mesh": mesh}).coarser(1, 0.5), -1.0
            self.method = f"elements of degree {degree + 1}" if finer < LARGEST else None

    def error(self, problem: Localisation) -> np.ndarray:
        """The part of the residuals that is due to the resolution, for the layout last evaluated."""
        nothing = np.zeros(len(problem.fit.residuals))
        if self.method is None or not (problem.fit.strengths.any() or problem.transport.driven):
            return nothing
        try:
            self._other = self._other or self._survey.model_of(self._study, self._stand_in)
            other = self._other.predict(problem.sites, problem.fit.strengths)
        except (InputError, SolveFailed):  # such as a formula that is undefined closer to a wall
            self.method = None
            return nothing
        return problem.effect(self._factor * (other - problem.field_at_sensors)[None])[0]

    @property
    def coarser_model(self) -> Model | None:
        """The model that `error` has set up, if it is the cheaper one."""
        return self._other if self.method and self._factor > 0 else None
