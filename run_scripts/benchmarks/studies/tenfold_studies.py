"""The studies of tenfold.py. Each function writes one of the given size into a folder, and returns its file."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import made_up_site
import numpy as np
from series import Series, columns_of, random_sources, write_study

from pdeopt.readings.writing import write_table

SEED = 7100  # No setting was chosen on it.
SERIES = Series(width=0.04, diffusivity=0.12, velocity=(0.8, -0.4))
NOISE = 0.003  # About 1% of the largest reading.

type Tables = dict[str, Any]


def _box(sensors: int, cells: int = 96, winds: np.ndarray | None = None) -> tuple[Tables, Tables, np.ndarray]:
    """Return the tables of a study of two sources in the unit square, its readings' columns, and the sources."""
    rng = np.random.default_rng(SEED)
    truth, points = random_sources(rng, 2), rng.uniform(0.05, 0.95, (sensors, 2)).round(6)
    tables, each = SERIES.study(cells, 2), np.array([SERIES.velocity]) if winds is None else winds
    values = np.concatenate([replace(SERIES, velocity=tuple(wind)).field(points, truth) for wind in each])
    columns = columns_of(np.tile(points, (len(each), 1)), value=(values + rng.normal(0, NOISE, len(values))).round(6))
    if winds is not None:
        tables["physics"]["velocity"] = ["east", "north"]
        columns |= dict(zip(("east", "north"), np.repeat(winds, sensors, axis=0).T, strict=True))
    return tables, columns, truth


def _winds(count: int) -> np.ndarray:
    """Return (count, 2) velocities from all round the compass, as an anemometer logs them."""
    rng = np.random.default_rng(SEED)
    angles, speeds = rng.uniform(0, 2 * np.pi, count), rng.uniform(0.4, 1.4, count)
    return (speeds[:, None] * np.c_[np.cos(angles), np.sin(angles)]).round(4)


def _cells(unknowns: int) -> int:
    return round(unknowns**0.5) - 1


def fitted_constant(folder: Path, sensors: int) -> Path:
    tables, columns, _ = _box(sensors)
    tables["physics"]["diffusivity"] = {"fit": [0.03, 1]}
    return write_study(folder, tables, columns)


def uncertain_constants(folder: Path, unknowns: int) -> Path:
    tables, columns, _ = _box(30, _cells(unknowns))
    tables["physics"] |= {"diffusivity": {"value": 0.14, "sigma": "20%"}, "turn": {"value": 0, "sigma": 5}}
    return write_study(folder, tables, columns)


def distinct_winds(folder: Path, count: int) -> Path:
    return write_study(folder, *_box(12, winds=_winds(count))[:2])


def meandering_wind(folder: Path, count: int) -> Path:
    tables, columns, _ = _box(12, winds=_winds(count))
    tables["physics"]["sigma_theta"] = 3
    return write_study(folder, tables, columns)


def listed_sources(folder: Path, count: int) -> Path:
    tables, columns, truth = _box(40)
    places = np.r_[truth[:, :2], np.random.default_rng(SEED).uniform(0.1, 0.9, (count - 2, 2))]
    tables["sources"] = {"count": "auto", "width": SERIES.width, "candidates": "candidates.csv"}
    study = write_study(folder, tables, columns)
    write_table(folder / "candidates.csv", {"name": [f"valve {i}" for i in range(count)], **columns_of(places)})
    return study


def outliers(folder: Path, sensors: int) -> Path:
    tables, columns, _ = _box(sensors)
    columns["value"][::25] += 1
    tables["sources"]["count"], tables["readings"]["misfit"] = "auto", "robust"
    return write_study(folder, tables, columns)


def reversed_wind(folder: Path, sensors: int) -> Path:
    tables, columns, _ = _box(sensors, winds=2 * _winds(4))
    tables["sources"]["count"], tables["physics"]["velocity"] = "auto", ["-east", "-north"]
    return write_study(folder, tables, columns)


def _site(folder: Path, minutes: int, sensors: int = 8, steady: bool = False) -> Tables:
    """Write the tables of a made-up site, whose leaks are two steady ones or come and go. Return its study."""
    rng = np.random.default_rng(SEED)
    leaks = [made_up_site.Leak(0, minutes, name, rate) for name, rate in (("Wellhead", 2.0), ("Separator", 1.2))]
    site = made_up_site.simulate(rng, minutes, leaks if steady else made_up_site.random_leaks(rng, minutes, 3), sensors)
    tables = tomllib.loads(made_up_site.write(folder, site).read_text())
    if steady:
        tables["sources"] = {"count": "auto", "height": 1.2, "region": [[-45, -40], [45, 40]]}
        tables["readings"]["background"] = "per-sensor"
    return tables


def binned_record(folder: Path, minutes: int) -> Path:
    tables = _site(folder, minutes, steady=True)
    del tables["atmosphere"], tables["sources"]["height"]
    rows = (folder / "sensors.csv").read_text().splitlines()
    (folder / "sensors.csv").write_text("".join(row.rpartition(",")[0] + "\n" for row in rows))  # It has no heights.
    tables["wind"] |= {"bin_degrees": 15, "bin_speeds": [2, 4]}
    tables["sources"]["width"] = 2.5
    tables |= {
        "mesh": {"box": [[-80, -70], [80, 70]], "cells": [64, 56]},
        "physics": {"diffusivity": "0.8 * speed", "decay": "speed / 40"},
        "boundary": {"default": "open"},
    }
    return write_study(folder, tables)


def open_air_minutes(folder: Path, minutes: int) -> Path:
    return write_study(folder, _site(folder, minutes, steady=True))


def open_air_sensors(folder: Path, sensors: int) -> Path:
    return write_study(folder, _site(folder, 240, sensors, steady=True))


def monitored_days(folder: Path, days: int) -> Path:
    return write_study(folder, _site(folder, 1440 * days))


def monitored_sensors(folder: Path, sensors: int) -> Path:
    return write_study(folder, _site(folder, 2880, sensors))


def monitored_candidates(folder: Path, count: int) -> Path:
    study = write_study(folder, _site(folder, 2880))
    others = np.random.default_rng(SEED).uniform([-45, -40, 1], [45, 40, 4], (count - len(made_up_site.CANDIDATES), 3))
    with (folder / "equipment.csv").open("a") as file:
        file.writelines(f"Valve {i},{x:.1f},{y:.1f},{z:.1f}\n" for i, (x, y, z) in enumerate(others))
    return study


def monitored_region(folder: Path, days: int) -> Path:
    tables = _site(folder, 1440 * days)
    del tables["sources"]["candidates"]
    return write_study(folder, tables)


def _to_match(unknowns: int, sources: Tables, **target: float) -> Tables:
    tables = SERIES.study(_cells(unknowns), 1)
    del tables["readings"]
    return tables | {"sources": sources, "target": {"value": "0.5 * sin(pi * x) * sin(pi * y) * (1 + x)", **target}}


def limited_sources(folder: Path, unknowns: int) -> Path:
    sources = {"count": 2, "width": 0.08, "spacing": 0.45, "total": [0, 1], "region": [[0.1, 0.1], [0.9, 0.9]]}
    return write_study(folder, _to_match(unknowns, sources, ceiling=0.7))


def distributed_source(folder: Path, unknowns: int) -> Path:
    return write_study(folder, _to_match(unknowns, {"distributed": True, "strength": [0, 2]}, cost=1e-4))
