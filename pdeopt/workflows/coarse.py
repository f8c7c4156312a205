"""Other versions of a study: coarse ones that do its global search, and those that its errors are judged by.

Only a box's mesh can be made coarser.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from pdeopt.problems.fem.solver_choice import estimated_seconds
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.transport.experiment import Experiment
from pdeopt.readings import Readings
from pdeopt.study.schema import SolverSection, Study

STEPS = 100  # of the coarsest level. With BDF2, that is about as exact as its mesh.
FEWEST_CELLS = 8  # along an axis, unless the study has fewer, so that a thin layer keeps its profile.
CORRECTIONS = 3  # is the typical number of forward runs of the own model that correct a coarse one.
CALIBRATIONS = 10  # is the typical number of times that the adjoints are solved, where constants are fitted.
SET_UP = 0.2  # seconds go into one more mesh and its forms.
SAVING = 1.5  # times faster a coarse level must promise to be, since the estimates are rough.
SMALL, LARGE = 20_000, 500_000  # unknowns over all conditions: a finer mesh is free; half the cells cost too much.
LARGEST = 1_500_000  # unknowns of the next degree on a mesh file, past which the comparison would outlast the run.
BOX_UNKNOWNS = {2: 700, 3: 1_000}  # What a box's limits do is smooth, so a very coarse mesh shows it.


class Resolution(NamedTuple):
    """The study at another resolution. The error of its own is the `factor` times the other less its own."""

    study: Study
    factor: float
    method: str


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


def other_resolution(study: Study, own: Transport, conditions: int) -> Resolution | None:
    """A box gets fewer cells or, if it is small, more, with Richardson's factor. A mesh file gets the next degree."""
    cells, degree = study.mesh.cells, study.mesh.degree
    if not cells:
        other = study.model_copy(update={"mesh": study.mesh.model_copy(update={"degree": degree + 1})}).coarser(1, 0.5)
        return (
            Resolution(other, -1.0, f"elements of degree {degree + 1}") if 2**own.dim * own.unknowns < LARGEST else None
        )
    work = 2**own.dim * study.mesh.size[0] * conditions
    ratio = 0.5 if work < (SMALL if min(cells) > 3 else LARGE) else 4 if work > LARGE and min(cells) >= 64 else 2
    other, order = study.coarser(ratio, ratio), 2 if study.time else degree + 1
    return Resolution(other, 1 / (ratio**order - 1), f"a mesh of {' × '.join(map(str, other.mesh.cells or []))} cells")


def box_and_larger(study: Study) -> tuple[Study, Study] | None:
    """Return a coarse version of a box, and the same with as large cells and each open side half the box further out.

    An axis whose cells are graded stays as it is. Its outer cells are large so that its sides can be far away.
    """
    if not study.mesh.box:
        return None
    coarse = coarsened(study, BOX_UNKNOWNS[len(study.mesh.box[0])], STEPS / 2)
    box, cells = np.array(study.mesh.box), np.array(coarse.mesh.cells)
    conditions = [
        [study.boundary.get(axis + end) or study.boundary["default"] for axis in "xyz"[: len(cells)]]
        for end in ("min", "max")
    ]
    is_open = np.array([[condition.kind == "open" for condition in row] for row in conditions])
    added = is_open * (np.array(study.mesh.grading or 1) == 1) * (cells // 2)
    if not added.any():
        return None
    box += added * np.array([[-1], [1]]) * (box[1] - box[0]) / cells
    larger = coarse.mesh.model_copy(update={"box": tuple(box.tolist()), "cells": (cells + added.sum(axis=0)).tolist()})
    return coarse, coarse.model_copy(update={"mesh": larger})


def with_fewer_conditions(readings: Readings, most: int) -> Readings:
    """Return steady readings as if each had been taken under the nearest of so many of their conditions.

    Those are a random sample, and so lie closest together where the wind blew most often.
    """
    if len(readings.conditions) <= most or readings.time is not None:
        return readings
    from scipy.spatial import KDTree  # It is slow to import, and most runs have no need of it.

    values = np.array([list(condition.values()) for condition in readings.conditions])
    points = values / np.where(values.std(axis=0) > 0, values.std(axis=0), 1)
    kept = np.random.default_rng(0).choice(len(points), most, replace=False)
    _, nearest = KDTree(points[kept]).query(points)
    return replace(readings, conditions=[readings.conditions[i] for i in kept], condition=nearest[readings.condition])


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
