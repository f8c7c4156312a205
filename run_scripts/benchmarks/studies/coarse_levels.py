"""Large localisations by default, beside the same with every adjoint solved on the study's own mesh.

Usage: coarse_levels.py [STUDIES]. Two in three have a sensor within three coarse cells of a source: the hard case.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI
from series import Series, columns_of, random_sources, write_study

from pdeopt import run
from pdeopt.workflows.simulation import Simulation
from pdeopt.workflows.study_file import StudyJob

FIRST_SEED = 1000  # the rules were set on lower ones


def drawn(folder: Path, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """A study's tables and the columns of its readings."""
    rng, dim = np.random.default_rng(seed), 2 if seed % 4 else 3
    count = int(rng.integers(1, 5))
    width = float(rng.choice([0, 0, 0.004, 0.01, 0.03] if dim == 2 else [0, 0.02, 0.05, 0.05]))
    series = Series(width, float(rng.choice([0.2, 0.2, 0.02])), (1.0, 0.3, 0.0)[:dim])
    tables = series.study(360 if dim == 2 else 36, count) | {"boundary": {"default": "open", "xmin": {"value": 0}}}
    truth = random_sources(rng, count, dim, apart=0.12)
    truth[:, -1] *= rng.choice([1, 1, 0.2], count)
    points = rng.uniform(0.05, 0.95, (rng.choice([12 * count, 100]), dim))
    if seed % 3:
        way = rng.standard_normal(dim)
        points[0] = truth[0, :dim] + way / np.linalg.norm(way) * rng.uniform(0, 0.045 if dim == 2 else 0.15)
    study = write_study(folder, tables | {"sources": tables["sources"] | {"given": truth}}, columns_of(points))
    values = Simulation(*StudyJob(study, "simulate").load(MPI.COMM_SELF)).predicted
    noise = rng.choice([3e-4, 2e-3, 1e-2]) * values.std() * rng.standard_normal(len(values))
    return tables, columns_of(points, value=values + noise)


def both_ways(seed: int) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as place, contextlib.redirect_stdout(io.StringIO()):
        tables, columns = drawn(folder := Path(place), seed)
        return [
            run(write_study(folder, tables | {"solver": {"route": route}}, columns), out=folder / route, report=False)
            for route in ("auto", "stored")
        ]


def main(studies: int = 40) -> None:
    pairs = [both_ways(FIRST_SEED + i) for i in range(studies)]
    kept = [(ours, own) for ours, own in pairs if ours["searched_on"]]
    excess = max(ours["objective"] / own["objective"] - 1 for ours, own in pairs)
    sources = [pair for ours, own in kept for pair in zip(ours["sources"], own["sources"], strict=True)]
    moves = np.concatenate([np.abs(np.subtract(a["position"], b["position"])) / b["position_std"] for a, b in sources])
    ratios = np.concatenate([np.divide(a["position_std"], b["position_std"]) for a, b in sources])
    print(f"{len(kept)} of {studies} kept a coarse level; the objective is at most {excess:.2%} higher")
    print(f"coordinates differ by {np.median(moves):.2f} deviations in the median, and {moves.max():.2f} at most")
    print("the deviations' ratio at 0, 5, 50, 95 and 100%:", np.percentile(ratios, [0, 5, 50, 95, 100]).round(2))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
