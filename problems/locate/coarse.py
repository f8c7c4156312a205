"""Coarse versions of a study, which stand in for it in the global search. Only a box's mesh can be made coarser."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from pdeopt.problems.fem.solver_choice import estimated_seconds
from pdeopt.problems.locate.model import Model
from pdeopt.study.schema import SolverSection, Study

UNKNOWNS = {2: 4_500, 3: 9_000}  # of the coarsest stand-in, by dimension
STEPS = 100  # its time steps
FEWEST_CELLS = 8  # along an axis, unless the study has fewer
FINISH = 3  # forward runs of the study's own model that correct a stand-in, typically
CALIBRATIONS = 10  # how often the adjoints are solved where constants are fitted, typically
SET_UP = 0.2  # seconds, for one more mesh and its forms
SAVING = 1.5  # how many times faster a stand-in must promise to be


def coarsened(study: Study, unknowns: float, steps: float) -> Study:
    """With about so many unknowns and time steps, or the study's own if those are fewer; and the default solver."""
    mesh = study.mesh
    if mesh.cells:
        cells, ratios = np.array(mesh.cells), np.geomspace(1, max(mesh.cells), 200)[:, None]
        choices = np.maximum(np.round(cells / ratios), np.minimum(cells, FEWEST_CELLS))
        best = np.abs(np.prod(mesh.degree * choices + 1, axis=1) - unknowns).argmin()
        mesh = mesh.model_copy(update={"cells": choices[best].astype(int).tolist()})
    shorter = study.coarser(1, max(1.0, study.steps / steps))
    return shorter.model_copy(update={"mesh": mesh, "solver": SolverSection()})


def stand_ins(own: Model) -> Iterator[Study]:
    """Each has half the cell size and time step of the last. They end where one would save too little."""
    study, experiment, dim = own.study, own.experiment, own.transport.dim
    if not study.mesh.cells or study.solver.route != "auto":
        return

    def seconds(model: Study, runs: float, passes: int) -> float:
        """Of some passes over all conditions. A lone condition keeps its factors from one pass to the next."""
        if experiment.forward_runs == 1 and not study.fitted:
            runs, passes = runs * passes, 1
        each = estimated_seconds(model.mesh.size[0], dim, model.steps * runs / experiment.forward_runs)
        return passes * experiment.forward_runs * each

    repeats = CALIBRATIONS if study.fitted else 1
    direct = seconds(study, experiment.adjoint_runs, repeats)
    if study.time:  # the field takes one more march
        direct += seconds(study, experiment.forward_runs, 1)
    finish = SET_UP + seconds(study, experiment.forward_runs, FINISH)
    for level in count():
        coarse = coarsened(study, UNKNOWNS[dim] * 2 ** (dim * level), STEPS * 2**level)
        same = (coarse.mesh.cells, coarse.steps) == (study.mesh.cells, study.steps)
        if same or SAVING * (seconds(coarse, experiment.adjoint_runs, repeats) + finish) > direct:
            return
        yield coarse
