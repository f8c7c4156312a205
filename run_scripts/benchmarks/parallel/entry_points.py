"""The Python entry points, resuming and `pdeopt report`, at a usual size and at ten times it. About three minutes.

run_scripts/in-env python run_scripts/benchmarks/parallel/entry_points.py

The objectives cost next to nothing, so the times are pdeopt's own. Each case has a process to itself.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

import pdeopt
from pdeopt.cli.examples import examples

DIMENSION = 4


class Ripples:
    def __init__(self, dimension: int = DIMENSION) -> None:
        self.bounds = [(-2.0, 3.0)] * dimension

    def value(self, x: np.ndarray) -> float:
        return float(np.sum(x**2 - np.cos(5 * x)))

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return 2 * x + 5 * np.sin(5 * x)


def build(comm: object) -> Ripples:
    """This file is also the model of the run that is resumed."""
    return Ripples()


def minimize(evaluations: int) -> None:
    pdeopt.minimize(Ripples(), budget=evaluations)


def ask_and_tell(points: int) -> None:
    problem = Ripples()
    optimizer = pdeopt.Optimizer(problem.bounds, method="ssei")
    for _ in range(points // 16):
        X = optimizer.ask(16)
        optimizer.tell(X, [problem.value(x) for x in X], [problem.gradient(x) for x in X])


def check_gradient(parameters: int) -> None:
    assert pdeopt.check_gradient(Ripples(parameters)).passed


def measure(*arguments: object) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of a Python process, its start included."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def long_run(records: int) -> list[tuple[float, float]]:
    """Resuming a journal of random points for ten more evaluations, and drawing its report."""
    problem, rng = Ripples(), np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as folder:
        run, journal = ("-m", "pdeopt", "run", __file__, "--out", folder, "--budget"), Path(folder, "journal.jsonl")
        measure(*run, 1)
        first = json.loads(journal.read_text())
        del first["crc32"]
        with journal.open("a") as file:
            for number, x in enumerate(rng.uniform(*problem.bounds[0], (records - 1, DIMENSION)), start=1):
                entry = {"number": number, "kind": "global", "steps": [["absorb", number - 1], ["propose", 1]]}
                entry |= {"x": x.tolist(), "value": problem.value(x), "gradient": problem.gradient(x).tolist()}
                line = json.dumps(first | entry).removesuffix("}")
                print(f'{line}, "crc32": {zlib.crc32(line.encode())}}}', file=file)
        return [measure(*run, records + 10), measure("-m", "pdeopt", "report", folder)]


def grown_report(example: str, key: str, count: int) -> tuple[float, float]:
    """Measure the report of an example whose result has been given so many sensors, events or constraints."""
    with tempfile.TemporaryDirectory() as folder:
        measure("-m", "pdeopt", "run", examples()[example], "--out", folder)
        result, picture = json.loads(Path(folder, "result.json").read_text()), dict(np.load(f"{folder}/site.npz"))
        if key == "sensors":
            sensor, places = np.arange(count), np.random.default_rng(0).uniform(*picture["box"], (count, 2))
            picture |= {"names": sensor.astype(str), "sensor_at": sensor, "start": places, "end": places}
            picture |= {name: np.resize(picture[name], 50 * count) for name in ("measured", "predicted", "below")}
            picture["sensor"] = np.repeat(sensor, 50)
        elif key == "events":
            result[key] = [result[key][i % len(result[key])] for i in range(count)]
            picture["event_times"] = np.resize(picture["event_times"], (count, 2))
        else:
            limit = {"lower": 0, "upper": 2, "value": 1, "margin": 1, "multiplier": 0}
            result[key] = [limit | {"name": f"limit {i}"} for i in range(count)]
        Path(folder, "result.json").write_text(json.dumps(result))
        np.savez(f"{folder}/site.npz", **picture)
        return measure("-m", "pdeopt", "report", folder)


def finished_field(unknowns: int) -> tuple[float, float]:
    """Measure a run over a field that resumes from its checkpoint with its budget spent, and draws its report."""
    cells, text = round((unknowns / 2) ** 0.5), examples()["distributed-source"].read_text()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(re.sub(r"comm, \d+, \d+", f"comm, {cells}, {cells}", text))
        run = "-m", "pdeopt", "run", f"{folder}/model.py", "--out", f"{folder}/out", "--budget", 3
        measure(*run)
        return measure(*run)


def row(name: str, size: int, unit: str, usual: tuple[float, float], large: tuple[float, float]) -> None:
    cells = " | ".join(f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in (usual, large))
    print(f"| {name} | {size:,} {unit} | {cells} |", flush=True)


def main() -> None:
    print("| entry point | usual size | CPU time and peak memory | at ten times the size |\n|---|---|---|---|")
    for name, case, size, unit in (
        ("`minimize`", minimize, 100, "evaluations"),
        ("`minimize`", minimize, 500, "evaluations"),
        ("`Optimizer.ask(16)` and `tell`, SSEI", ask_and_tell, 96, "points"),
        ("`Optimizer.ask(16)` and `tell`, SSEI", ask_and_tell, 480, "points"),
        ("`check_gradient`", check_gradient, 100, "parameters"),
    ):
        row(name, size, unit, *(measure(__file__, case.__name__, n) for n in (size, 10 * size)))
    names = "`pdeopt run`: resume, 10 evaluations, report", "`pdeopt report`"
    for name, usual, large in zip(names, long_run(10_000), long_run(100_000), strict=True):
        row(name, 10_000, "records", usual, large)
    row("`pdeopt run`: resume a field, report", 20_000, "unknowns", finished_field(20_000), finished_field(200_000))
    for example, key in ("localisation", "sensors"), ("monitoring", "events"), ("localisation", "constraints"):
        row("`pdeopt report`", 1000, key, *(grown_report(example, key, count) for count in (1000, 10_000)))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        globals()[sys.argv[1]](int(sys.argv[2]))
    else:
        main()
