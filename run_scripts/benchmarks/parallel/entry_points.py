"""The Python entry points, resuming and `pdeopt report`, at a usual size and at ten times it. Under a minute.

run_scripts/in-env python run_scripts/benchmarks/parallel/entry_points.py

The objectives cost next to nothing, so the times are pdeopt's own. Each case has a process to itself.
"""

import json
import os
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

import pdeopt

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


def row(name: str, size: int, unit: str, usual: tuple[float, float], large: tuple[float, float]) -> None:
    cells = " | ".join(f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in (usual, large))
    print(f"| {name} | {size:,} {unit} | {cells} |", flush=True)


def main() -> None:
    print("| entry point | usual size | CPU time and peak memory | at ten times the size |\n|---|---|---|---|")
    for name, case, size, unit in (
        ("`minimize`", minimize, 100, "evaluations"),
        ("`Optimizer.ask(16)` and `tell`, SSEI", ask_and_tell, 96, "points"),
        ("`check_gradient`", check_gradient, 100, "parameters"),
    ):
        row(name, size, unit, *(measure(__file__, case.__name__, n) for n in (size, 10 * size)))
    names = "`pdeopt run`: resume, 10 evaluations, report", "`pdeopt report`"
    for name, usual, large in zip(names, long_run(10_000), long_run(100_000), strict=True):
        row(name, 10_000, "records", usual, large)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        globals()[sys.argv[1]](int(sys.argv[2]))
    else:
        main()
