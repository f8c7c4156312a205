"""`pdeopt simulate`: the field of given sources, and their readings with noise."""

import json
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from pdeopt.driver.process import say, world
from pdeopt.errors import InputError
from pdeopt.readings import Readings, write_readings
from pdeopt.readings.case import load_case
from pdeopt.readings.simulated import CANDIDATES, study_of_written
from pdeopt.readings.writing import write_candidates
from pdeopt.study.load import load_study, read_document
from pdeopt.study.schema import OpenAirStudy
from pdeopt.workflows.folder import require_writable
from pdeopt.workflows.job import digest
from pdeopt.workflows.study_file import StudyJob

FORMAT = 1
RECORD, READINGS, STUDY = "simulation.json", "readings.csv", "simulated.toml"
FILES = (RECORD, READINGS, CANDIDATES, STUDY, "field.xdmf", "field.h5", "field.png", "site.npz")


def simulate(path: Path, out: Path, noise: float, sigma: float, seed: int) -> None:
    if path.suffix.lower() == ".py":
        raise InputError(f"{path}: simulate takes a study (.toml), not a model")
    if not math.isfinite(noise + sigma):
        raise InputError(f"--noise {noise} and --sigma {sigma} must be finite")
    job = StudyJob(path, "simulate")
    comm = world()
    _refuse_to_overwrite(out, job.inputs)
    from pdeopt.workflows.open_air_simulation import OpenAirSimulation
    from pdeopt.workflows.simulation import Simulation

    simulation: Simulation | OpenAirSimulation
    with job.named():
        if (case := job.early_case) and isinstance(case.study, OpenAirStudy):
            simulation, dim = OpenAirSimulation(case, comm), 3
        else:
            domain, case = job.load(comm)
            simulation, dim = Simulation(domain, case), domain.cells.dim
    out.mkdir(parents=True, exist_ok=True)
    stage = Path(comm.bcast(tempfile.mkdtemp(prefix=".pdeopt-stage-", dir=out) if comm.rank == 0 else None))
    integral = simulation.write(stage)
    comm.barrier()
    if comm.rank > 0:
        return
    from pdeopt.report.figures import save_site

    layout = zip(simulation.sources[:, :dim].tolist(), simulation.strengths.tolist(), strict=True)
    record = {"format": FORMAT, "title": job.title, "noise": noise, "sigma": sigma, "seed": seed, "integral": integral}
    record["sources"] = [{"position": position, "strength": strength} for position, strength in layout]
    record["units"] = case.units
    save_site(stage, record, stage / "field.png")
    lines = [f"The field is drawn in {out / 'field.png'}."]
    if integral is not None:
        lines = [f"The field is {out / 'field.xdmf'}, drawn in {out / 'field.png'}. Its integral is {integral:.6g}."]
    lines += case.notes
    if (readings := simulation.readings) is not None:
        size = np.abs(simulation.predicted)
        deviation = np.hypot(noise * np.maximum(size, 1e-3 * size.max()), sigma)
        values = simulation.predicted + deviation * np.random.default_rng(seed).standard_normal(len(size))
        write_readings(stage / READINGS, readings, values, deviation)
        if case.candidates:
            write_candidates(stage / CANDIDATES, case.candidates, case.units)
        document = study_of_written(read_document(path), path.parent, case, READINGS)
        (stage / STUDY).write_text(tomli_w.dumps(document), encoding="utf-8")
        study = f", and a study of them {out / STUDY}"
        if not _has_history_of(readings, stage / STUDY):
            (stage / STUDY).unlink()
            study = ". They come with no study, as the rows that were left out hold part of the conditions' history"
        lines += [*readings.notes, f"The readings are {out / READINGS}{study}"]
    _publish(stage, out, record)
    say("\n".join(lines))


def _has_history_of(readings: Readings, study: Path) -> bool:
    """Return whether the study's conditions change in time as those of the readings do."""
    if readings.time is None:
        return True
    other = load_case(load_study(study), study, readings.start.shape[1], measured=False).readings
    assert other is not None
    first, second = ([[time, *r.conditions[i].values()] for time, i in r.schedule] for r in (readings, other))
    return len(first) == len(second) and np.allclose(first, second, rtol=1e-9, atol=1e-12)


def _publish(stage: Path, out: Path, record: dict[str, Any]) -> None:
    """Move the files to `out`. The record lists their hashes, so that a later simulation knows what it may replace."""
    record["files"] = {file.name: digest(file) for file in sorted(stage.iterdir())}
    (stage / RECORD).write_text(json.dumps(record, indent=2) + "\n")
    for name in FILES:
        (out / name).unlink(missing_ok=True)
    for name in (RECORD, *record["files"]):
        (stage / name).replace(out / name)
    stage.rmdir()


def _refuse_to_overwrite(out: Path, inputs: list[Path]) -> None:
    require_writable(out)
    try:
        ours = json.loads((out / RECORD).read_bytes())["files"] | {RECORD: digest(out / RECORD)}
    except (OSError, ValueError, TypeError, KeyError):
        ours = {}
    for path in filter(os.path.lexists, (out / name for name in FILES)):
        if not path.is_file() or ours.get(path.name) != digest(path) or any(map(path.samefile, inputs)):
            raise InputError(
                f"{path} is an input, or not as simulate left it, and will not be overwritten; choose another --out"
            )
