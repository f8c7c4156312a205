"""Each command along each axis of size, in CPU seconds, beside its floor; and a second run with other readings.

Usage: scale.py [WORD], for the studies whose name has WORD.
"""

import sys
import tempfile
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from series import Series, columns_of, errors, random_sources, write_study
from timing import Cost, measure, pdeopt_run


@dataclass(frozen=True)
class Size:
    cells: int = 128
    dim: int = 2
    sensors: int = 24
    repeats: int = 1
    winds: int = 1
    sources: int = 2
    steps: int = 0


SIZES = {
    "usual: 128², 24 sensors, 2 sources": Size(),
    "100,000 unknowns, 2D": Size(cells=316),
    "1 million unknowns, 2D": Size(cells=1000),
    "50,000 unknowns, 3D": Size(cells=36, dim=3),
    "500,000 unknowns, 3D": Size(cells=78, dim=3),
    "200 sensors": Size(sensors=200),
    "2,000 sensors": Size(sensors=2000),
    "100,000 readings": Size(sensors=100, repeats=1000),
    "1 million readings": Size(sensors=100, repeats=10_000),
    "50 winds": Size(winds=50),
    "500 winds": Size(winds=500),
    "20 sources": Size(sources=20, sensors=400),
    "500 time steps": Size(cells=96, sensors=6, steps=500),
    "5,000 time steps": Size(cells=96, sensors=6, steps=5000),
    "1 million unknowns and readings, 2,000 sensors, 20 sources": Size(
        cells=1000, sensors=2000, repeats=500, sources=20
    ),
}


def write(folder: Path, size: Size, seed: int) -> tuple[Path, np.ndarray]:
    """The seed changes the sources and the noise, and so only the readings' values."""
    series, rng = Series(0.03 if size.dim == 2 else 0.05, 0.2, (1.0, 0.3, 0.0)[: size.dim]), np.random.default_rng(seed)
    truth = random_sources(rng, size.sources, size.dim, apart=0.2 if size.sources < 8 else 0.07)
    points = np.random.default_rng(99).uniform(0.05, 0.95, (size.sensors, size.dim))
    tables, more = series.study(size.cells, size.sources), {}
    if size.winds > 1:
        winds = np.linspace(-1.5, 1.5, size.winds)
        values = [replace(series, velocity=(wind, 0.3)).field(points, truth) for wind in winds]
        tables["physics"]["velocity"], more = ["wind", 0.3], {"wind": np.repeat(winds, size.sensors)}
    elif size.steps:
        times = np.linspace(0.05, 0.5, 10)
        values = [series.field(points, truth, time) for time in times]
        tables["time"], more = {"steps": size.steps}, {"t": np.repeat(times, size.sensors)}
    else:
        values = [series.field(points, truth)] * size.repeats
    readings = np.concatenate(values) + rng.normal(0, 0.001, len(values) * size.sensors)
    columns = columns_of(np.tile(points.round(6), (len(values), 1)), **more, value=readings.round(6))
    return write_study(folder, tables, columns), truth


def beside_floor(cost: Cost, command: str, study: Path) -> str:
    floor = measure(Path(__file__).with_name("floor.py"), command, study)
    return f"{cost.cpu:.1f} / {floor.cpu:.1f} = **{cost.cpu / floor.cpu:.1f}**"


def row(folder: Path, size: Size) -> list[str]:
    study, truth = write(folder, size, 0)
    tables, out = tomllib.loads(study.read_text()), folder / "out"
    first, result = pdeopt_run(study, out=out)
    distance = errors(result["sources"], truth)[0].max()
    second, _ = pdeopt_run(write(folder, size, 1)[0], out=out)
    cells = [beside_floor(first, "run", study), f"{first.megabytes:,}", f"{distance:.4f}", f"{second.cpu:.1f}"]
    cells.append(beside_floor(measure("-m", "pdeopt", "check", study), "check", study))

    write_study(folder, tables | {"sources": tables["sources"] | {"given": truth}})
    simulation = measure("-m", "pdeopt", "simulate", study, "--out", folder / "simulated")
    cells.append(beside_floor(simulation, "simulate", study))

    if size == Size(size.cells, size.dim) or size == SIZES["20 sources"]:  # the axes that source control has
        del tables["readings"]
        write_study(folder, tables | {"target": {"value": "x * y"}})
        cells.append(beside_floor(pdeopt_run(study)[0], "run", study))
    else:
        cells.append("")
    return [*cells, f"{measure('-m', 'pdeopt', 'report', out).cpu:.1f}"]


def main(word: str = "") -> None:
    with tempfile.TemporaryDirectory() as place:
        for i, size in enumerate([Size(40), Size(10, 3), Size(40, steps=10), Size(40, winds=2)]):
            row(Path(place, str(i)), size)  # compiles the forms
    print(
        "| study | `run` | MB | worst distance | second run | `check` | `simulate` | `run`, source control | `report` |"
    )
    print("|---" * 9 + "|")
    for name, size in SIZES.items():
        if word in name:
            with tempfile.TemporaryDirectory() as place:
                print(f"| {name} | {' | '.join(row(Path(place), size))} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
