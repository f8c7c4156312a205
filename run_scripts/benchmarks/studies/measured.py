"""Studies of the Chilbolton and Prairie Grass releases, given the folder that holds those data. The tests use them too.

Usage: measured.py DATA [SEEDS]
"""

import csv
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from series import errors, write_study
from timing import pdeopt_run

# For each release: its sources' numbers, and the distance and the factor in rate that are acceptable.
RELEASES = {"1": ([1], 6, 2), "2": ([2], 2, 1.25), "3and4": ([3, 4], 7, 1.3)}
UTM = np.array([609_000.0, 5_667_000.0])
PRAIRIE_GRASS = np.array([[0, 0, 0.46, 50.9]])


def true_sources(data: Path, release: str) -> np.ndarray:
    table = np.loadtxt(data / "chilbolton/truth.csv", delimiter=",", skiprows=1)
    return table[np.isin(table[:, 0], RELEASES[release][0])][:, [1, 2, 4]]


def prepared(data: Path, release: str, form: str = "as given") -> tuple[dict[str, Any], dict[str, Any], np.ndarray]:
    """A Chilbolton study's tables, readings and true sources: "as given", "UTM", "ppb" or "shuffled"."""
    stem = data / f"chilbolton/release_{release}"
    tables, truth = tomllib.loads(stem.with_suffix(".toml").read_text()), true_sources(data, release)
    rows = list(csv.DictReader(stem.with_suffix(".csv").read_text().splitlines()))
    if form == "shuffled":
        rows = [rows[i] for i in np.random.default_rng(0).permutation(len(rows))]
    columns = {name: np.array([row[name] for row in rows], str if name == "sensor" else float) for name in rows[0]}
    tables["readings"]["file"] = "readings.csv"
    if form == "UTM":
        tables["mesh"]["box"] += UTM
        tables["sources"]["region"] += UTM
        truth[:, :2] += UTM
        for name, shift in zip(("x", "y", "x2", "y2"), np.tile(UTM, 2), strict=True):
            columns[name] += shift
    if form == "ppb":
        tables["readings"]["scale"] *= 1000
        columns["value"] *= 1000
    return tables, columns, truth


def raw(data: Path, release: str, fitted: bool = False, auto: bool = False) -> dict[str, Any]:
    """The same from the logger's files, with complete minutes grouped by 10° of direction."""
    tables, folder = prepared(data, release)[0], data.resolve() / "chilbolton/raw"
    tables["readings"] |= {
        "file": f"{folder}/source_{release}.csv",
        "sensors": f"{folder}/beams.csv",
        "select": "beam2 > 0",
    }
    tables["wind"] = {"convention": "anticlockwise-from-x", "bin_degrees": 10, "min_count": 3}
    del tables["physics"]["velocity"]
    if fitted:
        tables["physics"] = {"diffusivity": "mixing * speed", "decay": "speed / reach"}
        tables["constants"] = {"mixing": {"fit": [0.1, 3]}, "reach": {"fit": [10, 500]}}
    if auto:
        tables["sources"]["count"] = "auto"
    return tables


def prairie_grass(data: Path, alpha: float = 5) -> dict[str, Any]:
    folder, vertical = data.resolve() / "prairie_grass", "0.4 * u_star * (z + z0)"
    return {
        "mesh": {
            "box": [[-430, -100, 0], [300, 850, 100]],
            "cells": [56, 54, 16],
            "grading": [30, 12, 80],
            "focus": [0, 20, 0],
        },
        "wind": {"convention": "from", "direction": 175.5, "profile": f"{folder}/run21_wind.csv"},
        "physics": {"diffusivity": [f"{alpha} * {vertical}", f"{alpha} * {vertical}", vertical]},
        "boundary": {"default": "open"},
        "sources": {"count": 1, "width": 0, "height": 0.46, "region": [[-60, -80], [60, 45]], "strength": [0, 500]},
        "readings": {
            "file": f"{folder}/run21_arcs.csv",
            "columns": {"value": "so2"},
            "select": "(bearing_deg >= 330) + (bearing_deg <= 20)",
            "detection_limit": 0.02,
            "scale": 1000,
            "misfit": "log",
            "floor": 1,
        },
    }


def holds(found: dict[str, Any], truth: np.ndarray) -> bool:
    """Whether a source's 95% region holds the true position."""
    offset = truth[:2] - found["position"][:2]
    return bool(offset @ np.linalg.solve(np.array(found["region"])[:2, :2], offset) <= 1)


def cases(data: Path, seeds: int) -> Iterator[tuple[str, dict[str, Any], dict[str, Any] | None, np.ndarray, int, int]]:
    """Name, tables, readings, truth, ranks and seeds."""
    for release in RELEASES:
        for form in ("as given", "UTM", "ppb", "shuffled"):
            yield f"{release}, {form}", *prepared(data, release, form), 1, seeds
        yield f"{release}, mesh split over 2 ranks", *prepared(data, release), 2, seeds
        for name, fitted, auto in (("raw", False, False), ("raw, auto", False, True), ("raw, fitted", True, False)):
            yield f"{release}, {name}", raw(data, release, fitted, auto), None, true_sources(data, release), 1, 1
    for alpha in (3, 5, 8):
        yield f"Prairie Grass, α = {alpha}", prairie_grass(data, alpha), None, PRAIRIE_GRASS, 1, 1


def main(data: Path, seeds: int = 10) -> None:
    print("| study | counts | worst distance | rate / true | region holds | s | MB |\n|---|---|---|---|---|---|---|")
    for name, tables, columns, truth, ranks, runs in cases(data, seeds):
        with tempfile.TemporaryDirectory() as folder:
            study = write_study(Path(folder), tables, columns)
            done = [pdeopt_run(study, "--seed", seed, "--ranks-per-solve", ranks, ranks=ranks) for seed in range(runs)]
        distances, ratios, matches = zip(*(errors(result["sources"], truth) for _, result in done), strict=True)
        cells = [
            name,
            sorted({len(result["sources"]) for _, result in done}),
            np.max(distances, axis=0).round(1),
            f"{np.min(ratios):.2f} to {np.max(ratios):.2f}",
            [holds(*pair) for pair in zip(matches[0], truth, strict=False)],
            f"{max(cost.seconds for cost, _ in done):.1f}",
            max(cost.megabytes for cost, _ in done),
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
