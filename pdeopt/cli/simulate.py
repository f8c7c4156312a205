"""`pdeopt simulate`: the field of given sources, and their readings with noise."""

import json
import math
import os
from pathlib import Path

import numpy as np

from pdeopt.cli.guard import world
from pdeopt.cli.progress import say
from pdeopt.cli.study import StudyJob
from pdeopt.errors import InputError
from pdeopt.study import write_readings

FORMAT = 1
RECORD = "simulation.json"
FILES = (RECORD, "readings.csv", "field.xdmf", "field.h5", "field.png", "site.npz")


def simulate(path: Path, out: Path, noise: float, sigma: float, seed: int) -> None:
    if path.suffix.lower() == ".py":
        raise InputError(f"{path}: simulate takes a study (.toml), not a model")
    if not math.isfinite(noise + sigma):
        raise InputError(f"--noise {noise} and --sigma {sigma} must be finite")
    job = StudyJob(path, "simulate")
    comm = world()
    _refuse_to_overwrite(out)
    from pdeopt.problems.simulation import Simulation

    with job.named():
        domain = job.domain(comm)
        simulation = Simulation(domain, job.study, job.readings, job.values)
    record = {"format": FORMAT, "simulation": job.title, "noise": noise, "sigma": sigma, "seed": seed}
    if comm.rank == 0:
        out.mkdir(parents=True, exist_ok=True)
        (out / RECORD).write_text(json.dumps(record))  # first, since it marks the other files as pdeopt's
    comm.barrier()
    record["integral"] = simulation.write(out)
    if comm.rank > 0:
        return
    from pdeopt.report.figures import save_site

    sources = zip(simulation.sites[:, : domain.cells.dim].tolist(), simulation.strengths.tolist(), strict=True)
    record["sources"] = [{"position": position, "strength": strength} for position, strength in sources]
    (out / RECORD).write_text(json.dumps(record, indent=2) + "\n")
    save_site(out, record, out / "field.png")
    say(f"The field is {out / 'field.xdmf'}, drawn in {out / 'field.png'}. Its integral is {record['integral']:.6g}.")
    if job.readings is None:
        (out / "readings.csv").unlink(missing_ok=True)
        return
    size = np.abs(simulation.predicted)
    deviation = np.hypot(noise * np.maximum(size, 1e-3 * size.max()), sigma)
    values = simulation.predicted + deviation * np.random.default_rng(seed).standard_normal(len(size))
    write_readings(out / "readings.csv", job.readings, values, deviation)
    say("\n".join([*job.readings.notes, f"The {len(values)} readings are in {out / 'readings.csv'}"]))


def _refuse_to_overwrite(out: Path) -> None:
    try:
        ours = "simulation" in json.loads((out / RECORD).read_bytes())
    except (OSError, ValueError, TypeError):
        ours = False
    for name in () if ours else FILES:
        if os.path.lexists(out / name):
            raise InputError(
                f"{out / name} is not from a simulation, and will not be overwritten; choose another --out"
            )
    nearest = next(place for place in (out, *out.absolute().parents) if os.path.lexists(place))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"--out {out}: {nearest} is not a folder that can be written to; choose another")
