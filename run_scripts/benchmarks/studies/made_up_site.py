"""A made-up record of a site with intermittent leaks, from a dispersion model other than pdeopt's.

Each minute is the mean of six Gaussian plumes with Briggs's σz, whose direction meanders about the minute's. The air is
unstable by day and stable by night, which the study is not told. The vane is misaligned and noisy, each leak lies a few
metres from its candidate, and its plume is off by a factor that changes by the hour. The backgrounds drift, one sensor
drops out, and another sticks. Units are metres, minutes, ppm of methane and kg/h.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gaussian_plume import gaussian_plume
from scipy.signal import lfilter

from pdeopt.readings.writing import write_table

START = np.datetime64("2024-06-03T00:00")
PPM = 1e6 * 8.314 * 288 / (101325 * 0.01604) / 3600  # Of 1 kg/m³, for a rate in kg/h.
CANDIDATES = {
    "Compressor": (-28, 18, 2),
    "Flare": (30, 24, 4),
    "Separator": (26, -16, 1.5),
    "Tank": (0, 2, 4),
    "Wellhead": (-24, -20, 1),
}
VISIBLE = 0.5, 30  # A leak is visible if it adds so many ppm to some sensor in so many minutes.
STUDY = """\
# Which equipment leaked, when, and how much: made-up minutes from sensors along a site's fence.
title = "A well pad"

[atmosphere]
gas = "CH4"

[wind]
convention = "from"

[sources]
intermittent = true
candidates = "equipment.csv"

[readings]
file = "minutes.csv"
sensors = "sensors.csv"
unit = "ppm"
background = "drifting"
"""


class Leak(NamedTuple):
    first: int
    stop: int
    name: str
    rate: float


class Site(NamedTuple):
    sensors: np.ndarray  # (N, 3)
    speed: np.ndarray  # (T,)
    direction: np.ndarray  # (T,), in degrees from.
    values: np.ndarray  # (T, N)
    leaks: list[Leak]
    visible: list[bool]


def random_leaks(rng: np.random.Generator, minutes: int, a_day: float) -> list[Leak]:
    """Return leaks of 1 to 8 hours and 0.5 to 8 kg/h. They may overlap, but for those of one candidate."""
    leaks: list[Leak] = []
    for first in np.sort(rng.integers(0, minutes - 60, round(a_day * minutes / 1440))):
        free = sorted(CANDIDATES.keys() - {leak.name for leak in leaks[-20:] if leak.stop + 120 > first})
        stop = min(first + rng.integers(60, 480), minutes)
        if free:
            leaks.append(Leak(int(first), int(stop), str(rng.choice(free)), 0.5 * 16 ** rng.random()))
    return leaks


def simulate(
    rng: np.random.Generator, minutes: int, leaks: list[Leak], count: int = 8, places: Mapping = CANDIDATES
) -> Site:
    """Return the record of so many sensors. The leaks are at the `places` of their names."""

    def wander(memory: float, *shape: int) -> np.ndarray:
        """Return series of unit variance that forget their past in so many minutes."""
        keep = np.exp(-1 / memory)
        start = keep * rng.normal(size=(1, *shape))
        return lfilter([np.sqrt(1 - keep**2)], [1, -keep], rng.normal(size=(minutes, *shape)), axis=0, zi=start)[0]

    angles = 2 * np.pi * (np.arange(count) + 0.3) / count
    sensors = np.c_[60 * np.cos(angles), 50 * np.sin(angles), np.full(count, 2.0)].round(1)
    sun = -np.cos(2 * np.pi * np.arange(minutes) / 1440)
    speed = 2.8 * np.exp(0.3 * sun + 0.45 * wander(240) + 0.12 * wander(3))
    heading = rng.uniform(0, 2 * np.pi) + 1.8 * wander(900) + (0.1 + 0.25 / speed) * wander(4)
    stability = np.select([(sun > 0.3) & (speed < 4), (sun < -0.3) & (speed < 3)], ["C", "E"], "D")

    values = 2 + rng.normal(0, 0.15, count) - 0.1 * sun[:, None] + 0.1 * wander(600, count)
    values += 0.03 * rng.normal(size=values.shape)
    visible, error = [], np.exp(0.25 * wander(60) - 0.03)
    for leak in leaks:
        source, plume = (
            places[leak.name] + np.r_[rng.normal(0, 1.5, 2), 0],
            np.zeros((leak.stop - leak.first, count)),
        )
        for letter in "CDE":
            rows = np.flatnonzero(stability[leak.first : leak.stop] == letter)
            wind = np.repeat(speed[leak.first + rows], count)
            for _ in range(6):
                towards = np.repeat(heading[leak.first + rows] + rng.normal(0, 0.12, len(rows)), count)
                unit = gaussian_plume(np.tile(sensors, (len(rows), 1)), source, wind, towards, 0.12, letter)
                plume[rows] += unit.reshape(-1, count) / 6
        plume *= leak.rate * PPM * error[leak.first : leak.stop, None] * rng.lognormal(-0.045, 0.3, plume.shape)
        values[leak.first : leak.stop] += plume
        visible.append(bool((plume.max(axis=1) > VISIBLE[0]).sum() >= VISIBLE[1]))

    gap, stuck = rng.integers(0, minutes * 7 // 8, 2)
    values[gap : gap + min(minutes // 8, 600), 1] = np.nan
    values[stuck : stuck + min(minutes // 8, 600), 4] = values[stuck, 4]
    vane = heading + rng.normal(0, 0.08) + rng.normal(0, 0.06, minutes)
    return Site(sensors, speed.round(1), ((270 - np.degrees(vane)) % 360).round(), values.round(2), leaks, visible)


def write(folder: Path, site: Site, minutes: int | None = None) -> Path:
    """Write the study, with the first so many minutes, and return its file."""
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"S{n + 1}" for n in range(len(site.sensors))]
    for file, labels, places in (
        ("sensors.csv", names, site.sensors),
        ("equipment.csv", list(CANDIDATES), np.array(list(CANDIDATES.values()), float)),
    ):
        write_table(
            folder / file, {"name": labels, **dict(zip(("x (m)", "y (m)", "height (m)"), places.T, strict=True))}
        )
    times = np.char.add((START + np.arange(len(site.speed))).astype(str), "Z")
    columns = {"time": times, "speed (m/s)": site.speed, "direction": site.direction}
    columns |= zip(names, site.values.T, strict=True)
    write_table(folder / "minutes.csv", {name: column[:minutes] for name, column in columns.items()})
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml"
