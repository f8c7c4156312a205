"""How a study on a mesh questions itself: by a larger box, by slightly other constants, and by rival models."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from pdeopt.errors import InputError, SolveFailed
from pdeopt.inference.diagnosis import OUTSIDE, REVERSED, REVERSED_AND_SWAPPED, SWAPPED, Suspect
from pdeopt.inference.estimate import Estimate
from pdeopt.inference.sources import SourceFit
from pdeopt.problem import LinearResponse
from pdeopt.problems.sources.lattice import Lattice
from pdeopt.problems.sources.placement import Placement
from pdeopt.problems.transport.equation import MIRRORED, SPEED, SPREAD, TURN
from pdeopt.problems.transport.model import Model
from pdeopt.problems.transport.responses import Stored
from pdeopt.readings import Readings
from pdeopt.workflows.coarse import STEPS, box_and_larger, coarsened, with_fewer_conditions

if TYPE_CHECKING:
    from pdeopt.workflows.hierarchy import Hierarchy

STEP = 1e-3  # of a constant, for a difference. Models with few solves are solved to 1e-9, and a test needs 1%.
ROUTINE = 60_000  # unknowns over all solves of one run take about 0.1 s, which any study can spare for a test.
# Each rival need only be roughly right, and should take about a second. These bound its unknowns, those over all of its
# adjoint solves, the points of its lattice, and those times the readings.
RIVAL_UNKNOWNS, RIVAL_WORK, RIVAL_POINTS, RIVAL_ENTRIES = 4_500, 2e7, 1500, 8e6
# The checks keep so many of a long record's winds. Those then lie a few degrees apart, which is less than a plume is
# wide. A rival, which has to solve every adjoint, makes do with fewer.
CONDITIONS, RIVAL_CONDITIONS = 400, 100
FAR = 4  # times the diffusivity. The test for wrong constants finds the smaller errors.
RIVALS: dict[str, dict[str, float]] = {
    REVERSED: {SPEED: -2.0},
    SWAPPED: {MIRRORED: 1.0},
    REVERSED_AND_SWAPPED: {SPEED: -2.0, MIRRORED: 1.0},
    "the diffusivity may be several times too small": {SPREAD: FAR - 1.0},
    "the diffusivity may be several times too large": {SPREAD: 1 / FAR - 1},
    OUTSIDE: {},
}


class MeshChecks:
    """The `Checks` of a `Hierarchy`."""

    def __init__(self, models: "Hierarchy") -> None:
        self._models = models

    def box_error(self, estimate: Estimate, fit: SourceFit) -> np.ndarray:
        with suppress(InputError, SolveFailed):  # A formula or a table may not reach beyond the box.
            if studies := box_and_larger(self._models.study):
                models = [self._models.model_of(study, True, readings=self._readings) for study in studies]
                own, larger = (model.at(estimate.constants).predict(fit.sources, fit.strengths) for model in models)
                return own - larger
        return np.zeros(0)

    def suspects(self, estimate: Estimate, fit: SourceFit, is_patterned: bool) -> list[Suspect]:
        models = self._models
        choices = [(models.studies[estimate.level], models.response(estimate.level, estimate.constants).model)]
        if reference := models.reference(models.own_level):
            choices.append((reference.resolution.study, reference.model))
        study, model = min(choices, key=lambda choice: _work(choice[1]))
        if _work(model) > ROUTINE and not is_patterned:
            return []
        if self._readings is not models.readings:
            model = models.model_of(study, True, readings=self._readings)
        model = model.at(estimate.constants)
        advice = {SPREAD: _factor("diffusivity")}
        if model.transport.physics.velocity is not None:
            advice |= {SPEED: _factor("wind speed"), TURN: _turn}
        with suppress(InputError, SolveFailed):
            base, *moved = (
                model.at(change).predict(fit.sources, fit.strengths)
                for change in [{}, *({name: STEP} for name in advice)]
            )
            return [
                Suspect(name, (other - base) / STEP, advice[name]) for name, other in zip(advice, moved, strict=True)
            ]
        return []

    def rivals(self, estimate: Estimate) -> dict[str, Callable[[], LinearResponse | None]]:
        has_wind = self._models.own.transport.physics.velocity is not None
        return {
            words: partial(self._rival, estimate.constants | change, words == OUTSIDE)
            for words, change in RIVALS.items()
            if has_wind or not {SPEED, MIRRORED} & change.keys()
        }

    def _rival(self, constants: dict[str, float], anywhere: bool) -> LinearResponse | None:
        if self._rough is None:
            return None
        setup, transport = self._models.setup, self._rough.transport
        placement = (
            Placement(transport.domain, None, setup.study.sources.height) if anywhere else setup.placement(transport)
        )
        space = setup.space(placement, self._rough.experiment.last_time)
        points = np.clip(RIVAL_ENTRIES / len(self._readings.value), 100, RIVAL_POINTS)
        return Stored(self._rough.at(constants), space, Lattice(transport, placement, points))

    @cached_property
    def _readings(self) -> Readings:
        return with_fewer_conditions(self._models.readings, CONDITIONS)

    @cached_property
    def _rough(self) -> Model | None:
        """A coarse model that takes sources anywhere in the mesh, unless even that would take too long."""
        models = self._models
        study = coarsened(models.study, RIVAL_UNKNOWNS, STEPS)
        unknowns = study.mesh.size[0] if study.mesh.cells else models.own.transport.unknowns
        readings, experiment = with_fewer_conditions(models.readings, RIVAL_CONDITIONS), models.own.experiment
        if study.time:
            solves = max(study.steps * experiment.adjoint_runs, experiment.adjoints)
        else:
            solves = len(np.unique(readings.condition * len(readings.start) + readings.place))
        with suppress(InputError):
            if unknowns * solves <= RIVAL_WORK:
                return models.model_of(study, True, models.setup.domain.cells.box, readings)
        return None


def _work(model: Model) -> int:
    """Return the unknowns over all factorisations of a run. A step in time costs about a twentieth of one."""
    return model.transport.unknowns * (model.experiment.forward_runs + model.experiment.steps // 20)


def _factor(name: str) -> Callable[[float], str]:
    return lambda share: (
        f"the readings call for about {np.exp(share):.2g} times the {name}; give it a `sigma`, or fit it"
    )


def _turn(angle: float) -> str:
    way = "anticlockwise" if angle > 0 else "clockwise"
    return f"the readings call for a wind turned about {abs(np.degrees(angle)):.2g}° {way}; fit physics.turn"
