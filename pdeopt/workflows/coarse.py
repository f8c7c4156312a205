"""Coarse versions of a study, which do its global search. Only a box's mesh can be made coarser."""

from collections.abc import Callable
from itertools import count

import numpy as np

from pdeopt.problems.fem.solver_choice import estimated_seconds
from pdeopt.problems.transport.experiment import Experiment
from pdeopt.study.schema import SolverSection, Study

STEPS = 100  # of the coarsest level. With BDF2, that is about as exact as its mesh.
FEWEST_CELLS = 8  # along an axis, unless the study has fewer, so that a thin layer keeps its profile.
CORRECTIONS = 3  # is the typical number of forward runs of the own model that correct a coarse one.
CALIBRATIONS = 10  # is the typical number of times that the adjoints are solved, where constants are fitted.
SET_UP = 0.2  # seconds go into one more mesh and its forms.
SAVING = 1.5  # times faster a coarse level must promise to be, since the estimates are rough.


def coarse_levels(study: Study, unknowns: int, is_worthwhile: Callable[[Study], bool]) -> list[Study]:
    """Return the worthwhile versions, from one with so many unknowns on. Each halves the cells and the time step."""
    levels: list[Study] = []
    for level in count() if study.mesh.cells else ():
        coarse = coarsened(study, unknowns * 2 ** (study.mesh.size[1] * level), STEPS * 2**level)
        if (coarse.mesh.cells, coarse.steps) == (study.mesh.cells, study.steps) or not is_worthwhile(coarse):
            break
        levels.append(coarse)
    return levels


def coarsened(study: Study, unknowns: float, steps: float) -> Study:
    """Return the study with about so many unknowns and time steps at most, and with the default solver."""
    mesh = study.mesh
    if mesh.cells:
        cells, ratios = np.array(mesh.cells), np.geomspace(1, max(mesh.cells), 200)[:, None]
        choices = np.maximum(np.round(cells / ratios), np.minimum(cells, FEWEST_CELLS))
        best = np.abs(np.prod(mesh.degree * choices + 1, axis=1) - unknowns).argmin()
        mesh = mesh.model_copy(update={"cells": choices[best].astype(int).tolist()})
    shorter = study.coarser(1, max(1.0, study.steps / steps))
    return shorter.model_copy(update={"mesh": mesh, "solver": SolverSection()})


def saves_adjoints(study: Study, experiment: Experiment, coarse: Study) -> bool:
    """Return whether a localisation is faster with its adjoints on the coarse version, and a few corrections."""

    def seconds(model: Study, runs: float, passes: int) -> float:
        """Estimate some passes over all conditions. A lone condition keeps its factors from one pass to the next."""
        if experiment.forward_runs == 1 and not study.fitted:
            runs, passes = runs * passes, 1
        each = estimated_seconds(*model.mesh.size, model.steps * runs / experiment.forward_runs)
        return passes * experiment.forward_runs * each

    repeats = CALIBRATIONS if study.fitted else 1
    direct = seconds(study, experiment.adjoint_runs, repeats)
    if study.time:  # The field for the results takes one more march.
        direct += seconds(study, experiment.forward_runs, 1)
    finish = SET_UP + seconds(study, experiment.forward_runs, CORRECTIONS)
    return SAVING * (seconds(coarse, experiment.adjoint_runs, repeats) + finish) <= direct
