"""The CPU time and the memory of each reader, at a usual size and at ten times it.

Each is measured in a process of its own, after one reading at a hundredth of the usual size has done the imports. The
least of five times counts, since a virtual machine's first use of a page of memory can double a time. The memory is the
growth of that process's peak. A mesh's reader is called directly, with its checks.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import meshio
import numpy as np
import tomli_w
from damage import Grid
from samples import as_csv, as_open_document, as_parquet, as_workbook, workbook

from pdeopt.meshes.formats import process
from pdeopt.readings.case import load_case
from pdeopt.readings.timeline import Timeline
from pdeopt.study.load import load_study

type Files = dict[str, bytes]  # The first is the one that is read.

ON_A_BOX = {
    "mesh": {"box": [[0, 0], [1, 1]], "cells": [4, 4]},
    "physics": {"diffusivity": 1},
    "boundary": {"default": "open"},
    "sources": {"count": 1, "width": 0.1},
    "readings": {"file": "r"},
}
IN_THE_AIR = {"atmosphere": {"gas": "CH4"}, "wind": {"convention": "from"}, "sources": {"count": 1}}
WIDE = {"file": "r", "sensors": "s", "unit": "ppm"}


def table(rows: int, *headers: str, **columns: Any) -> Grid:
    """Return the given columns, and one of random numbers for each of the headers."""
    columns |= dict(zip(headers, np.random.default_rng(0).uniform(1, 9, (len(headers), rows)).round(6), strict=True))
    return [list(columns), *map(list, zip(*(map(str, np.asarray(c).tolist()) for c in columns.values()), strict=True))]


def moments(count: int, seconds: int = 60) -> np.ndarray:
    return np.datetime_as_string(np.datetime64("2024-04-01") + np.arange(count) * np.timedelta64(seconds, "s"))


def study(document: dict[str, Any], **tables: Grid | bytes) -> Files:
    files = {name: each if isinstance(each, bytes) else as_csv(each) for name, each in tables.items()}
    return {"study.toml": tomli_w.dumps(document).encode()} | files


def long_table(write: Callable[[Grid], bytes], rows: int) -> Files:
    return study(ON_A_BOX, r=write(table(rows, "x", "y", "value")))


def sheets(count: int) -> Files:
    others = {f"Day {day}": table(50, "a", "b") for day in range(count)}
    return study(ON_A_BOX, r=workbook(others | {"Readings": table(5, "x", "y", "value")}))


def sensor_columns(count: int) -> Files:
    """Each has a unit under the key `units`, and a logger's word for no value."""
    names = [f"S{i}" for i in range(count)]
    keys = WIDE | {"units": dict.fromkeys(names, "ppb"), "missing": ["off"]}
    readings = [*table(200, *names), ["1", *["off"] * (count - 1)]]
    return study(ON_A_BOX | {"readings": keys}, r=readings, s=table(count, "x", "y", sensor=names))


def listed_sensors(count: int) -> Files:
    names = [f"S{i}" for i in range(count)]
    readings = table(10 * count, "value", sensor=names * 10)
    return study(ON_A_BOX | {"readings": WIDE}, r=readings, s=table(count, "x", "y", sensor=names))


def candidates(count: int) -> Files:
    sources = {"sources": {"count": 1, "width": 0.1, "candidates": "c"}}
    listed = table(count, "x", "y", name=[f"C{i}" for i in range(count)])
    return study(ON_A_BOX | sources, r=table(5, "x", "y", "value"), c=listed)


def monitoring(minutes: int) -> Files:
    document = IN_THE_AIR | {"sources": {"intermittent": True}, "readings": WIDE | {"timezone": "Australia/Perth"}}
    readings = table(minutes, "speed", "direction", *"ABCDEFGH", time=moments(minutes))
    return study(document, r=readings, s=table(8, "x", "y", "z", sensor=list("ABCDEFGH")))


def fast_wind(rows: int) -> Files:
    document = IN_THE_AIR | {"wind": {"convention": "from", "file": "w"}, "readings": {"file": "r", "unit": "ppm"}}
    readings = table(rows // 60, "x", "y", "z", "value", time=moments(rows // 60))
    return study(document, r=readings, w=table(rows, "speed", "direction", time=moments(rows, 1)))


def schedule(winds: int) -> Files:
    document = ON_A_BOX | {"wind": {"convention": "from", "file": "w"}, "time": {"steps": 9}}
    times = np.arange(winds)
    return study(document, r=table(winds, "x", "y", "value", t=times), w=table(winds, "speed", "direction", t=times))


def target(points: int) -> Files:
    document = {key: value for key, value in ON_A_BOX.items() if key != "readings"} | {"target": {"file": "t"}}
    return study(document, t=table(points, "x", "y", "value"))


def regions(count: int) -> Files:
    physics = {"diffusivity": {f"region{i}": f"{i} + k{i} * x" for i in range(count)}}
    document = ON_A_BOX | {"physics": physics, "constants": {f"k{i}": i for i in range(count)}}
    return study(document, r=table(5, "x", "y", "value"))


def mesh_file(name: str, options: dict[str, Any], nodes: int) -> Files:
    """Return a strip of triangles, with a group for every 100 nodes."""
    x = np.c_[np.arange(nodes) // 10, np.arange(nodes) % 10, np.zeros(nodes)]
    first = np.flatnonzero(x[:-10, 1] < 9)[:, None]
    cells = np.c_[first + np.array([0, 10, 11]), first + np.array([0, 11, 1])].reshape(-1, 3)
    tags = 1 + cells[:, 0] // 100
    data = {"gmsh:physical": [tags], "gmsh:geometrical": [np.ones_like(tags)]}
    mesh = meshio.Mesh(x, [("triangle", cells)], cell_data=data)
    if name.endswith(".inp"):
        parts = np.split(np.arange(len(cells)), np.flatnonzero(np.diff(tags)) + 1)
        mesh.cell_sets = {f"cells{i}": [part] for i, part in enumerate(parts)}
        mesh.point_sets = {f"nodes{i}": np.unique(cells[part]) for i, part in enumerate(parts)}
    with tempfile.TemporaryDirectory() as folder:
        mesh.write(Path(folder, name), **options)
        return {name: b""} | {file.name: file.read_bytes() for file in Path(folder).iterdir()}


CASES: dict[str, tuple[Callable[[int], Files], int]] = {
    "rows of CSV": (partial(long_table, as_csv), 100_000),
    "rows of Parquet": (partial(long_table, as_parquet), 100_000),
    "rows of `.xlsx`": (partial(long_table, as_workbook), 20_000),
    "rows of `.ods`": (partial(long_table, as_open_document), 10_000),
    "sheets": (sheets, 99),
    "sensors with a column each": (sensor_columns, 500),
    "sensors in a table of their own": (listed_sensors, 5000),
    "candidates": (candidates, 1000),
    "minutes of 8 sensors, for monitoring": (monitoring, 40_000),
    "rows of wind that are averaged": (fast_wind, 100_000),
    "winds of a schedule": (schedule, 2000),
    "points of a target": (target, 100_000),
    "regions and constants in a study": (regions, 1000),
    "nodes of `.msh` 2.2": (partial(mesh_file, "m.msh", {"file_format": "gmsh22"}), 30_000),
    "nodes of `.xdmf`": (partial(mesh_file, "m.xdmf", {}), 30_000),
    "nodes of `.inp`": (partial(mesh_file, "m.inp", {}), 30_000),
    "nodes of `.vtk`": (partial(mesh_file, "m.vtk", {}), 30_000),
    "nodes of `.vtu`": (partial(mesh_file, "m.vtu", {}), 30_000),
    "nodes of `.med`": (partial(mesh_file, "m.med", {}), 30_000),
}


def read(path: Path) -> None:
    if path.suffix != ".toml":
        process.read_here(path)
        return
    case = load_case(load_study(path), path, 2, measured=True)
    if case.readings and case.study.sources.intermittent:
        Timeline.of(case.readings, True)


def measure(small: Path, path: Path) -> tuple[float, float]:
    """Return the seconds and the megabytes."""
    read(small)
    start, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    read(path)
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1e3


def write(make: Callable[[int], Files], size: int, folder: Path) -> Path:
    folder.mkdir()
    for name, content in (files := make(size)).items():
        (folder / name).write_bytes(content)
    return folder / next(iter(files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="measure only the cases with one of these in their name")
    words = parser.parse_args().words
    print("| input | usual size | s | MB | at ten times, s | MB | ratio of times |\n|---|---|---|---|---|---|---|")
    with get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name, (make, usual) in CASES.items():
            if not any(word in name for word in words):
                continue
            with tempfile.TemporaryDirectory() as folder:
                sizes = usual // 100 + 10, usual, 10 * usual
                small, *paths = (pool.apply(write, (make, size, Path(folder, str(size)))) for size in sizes)
                (seconds, memory), (more_seconds, more_memory) = (
                    min(pool.apply(measure, (small, path)) for _ in range(5)) for path in paths
                )
            figures = f"{seconds:.2f} | {memory:.0f} | {more_seconds:.2f} | {more_memory:.0f}"
            print(f"| {name} | {usual:,} | {figures} | {more_seconds / seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
