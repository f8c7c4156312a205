"""The model of a monitored site, in the open air or on a mesh. Either predicts each row as steady under its own wind.

A long record repeats itself, so the response covers each sensor under each distinct wind only once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pdeopt.errors import InputError
from pdeopt.inference.events.site import Site
from pdeopt.problems.atmosphere import OpenAir
from pdeopt.problems.atmosphere.weather import Conditions
from pdeopt.readings.case import Case
from pdeopt.readings.readings import Readings
from pdeopt.tables.groups import distinct
from pdeopt.workflows.open_air import open_air, source_region
from pdeopt.workflows.open_air_words import on_the_weather

if TYPE_CHECKING:
    from mpi4py import MPI

    from pdeopt.meshes import Domain

# Winds count as alike within these steps of ln σθ, of the direction over σθ, and of the stability η. A plume is then
# misplaced by an eighth of its width at most, which is far less than the error of a minute's wind.
SPREAD_STEP, DIRECTION_STEP, STABILITY_STEP = 0.2, 0.25, 0.5
SLOW = 1.0  # m/s. Gas then takes a minute or two to reach a sensor, and lingers. Such a reading has half the weight.
OPEN_AIR_SCALE = 0.3  # The open-air model's priors on speed, mixing and stability, together, as an error of ln(rate).
MESH_SCALE = 0.1  # No estimate is made of a mesh's own error. This allows for 20% either way.
BEYOND = 0.2  # With candidates, other sources are sought past them and the sensors by this share of their extent.
REMOTE = 3.0  # A candidate at so many times the site's size would spread the lattice too thin, and does not widen it.


@dataclass(frozen=True)
class SiteModel:
    """Of a source, the study's reading i is `factor[condition]` times the response's reading `reading[i]`."""

    site: Site
    reading: np.ndarray  # (m,)
    factor: np.ndarray  # (conditions,)
    weight: np.ndarray  # (conditions,): how far a steady model holds.
    base: np.ndarray  # What the response's readings are without any source, in the study's unit.
    description: str
    surrounded: bool = False  # Some sensor is upwind of the sources in any wind.
    solves: Callable[[], int] = lambda: 0
    close: Callable[[], None] = lambda: None


def in_the_open_air(case: Case) -> SiteModel:
    """The speed only dilutes a plume, so that winds of any speed share a response."""
    readings, candidates = case.readings, _candidates(case, 3)
    assert readings is not None
    if case.candidates:
        for i in np.flatnonzero(candidates[:, 2] < 0):
            raise InputError(f"{case.candidates.labels[i]} is below the ground; give its height above the ground")
    searched = _searched(case, readings, candidates)
    corners = np.vstack([searched, candidates])
    air, scale = open_air(case, np.array([corners.min(axis=0), corners.max(axis=0)]))
    conditions = air.conditions
    typical, kind = _alike(conditions)
    first, reading = distinct([kind[readings.condition], readings.place], len(readings.place))
    response = air.for_readings(readings.place[first], typical[kind[readings.condition[first]]])
    speed, middle = readings.weather["speed"], np.median(candidates if len(candidates) else searched, axis=0)[:2]
    fence = np.percentile(np.r_[readings.start, readings.end][:, :2], [0, 100], axis=0)
    turn_std = air.constants["direction"].std
    return SiteModel(
        site=Site.of(partial(_plumes, response), air.space, candidates, searched, turn_std, OPEN_AIR_SCALE),
        reading=reading,
        factor=scale * conditions.speed[typical[kind]] / conditions.speed,
        weight=speed**2 / (speed**2 + SLOW**2),
        base=np.zeros(len(first)),
        description=f"{on_the_weather(case, air)} Winds below about {SLOW:g} m/s count for less.",
        surrounded=bool((np.clip(middle, *fence) == middle).all()),
    )


def on_a_mesh(domain: Domain, case: Case, peers: MPI.Comm | None, store: Path | None) -> SiteModel:
    """Each sensor's adjoint is solved once for each distinct condition, on the study's own mesh."""
    from pdeopt.workflows.hierarchy import Hierarchy
    from pdeopt.workflows.setup import Setup

    setup, readings, section = Setup(domain, case), case.readings, case.study.readings
    assert readings is not None and section is not None
    first, reading = distinct([readings.condition, readings.place], len(readings.place))
    fields = "place", "sensor", "condition", "rows", "value", "weight", "below"
    pairs = replace(readings, **{name: getattr(readings, name)[first] for name in fields})
    models = Hierarchy(setup, pairs, peers, store)
    response = models.response(models.enter(models.own_level, {}), {})
    space = response.space

    def respond(places: np.ndarray, some: np.ndarray | slice, turn: float) -> np.ndarray:
        return response.respond(places, False)[:, 0, some]

    site = Site.of(respond, space, _candidates(case, space.dim), space.box, scale_std=MESH_SCALE)
    if case.candidates:
        case.candidates.refuse_outside(site.allowed(case.candidates.positions), response.space.box)
    count = len(readings.conditions)
    return SiteModel(
        site=site,
        reading=reading,
        factor=np.full(count, section.scale),
        weight=np.ones(count),
        base=section.scale * response.base,
        description=f"The plumes are steady solutions of the study's transport equation, under {count} conditions.",
        solves=lambda: setup.tally.solves,
        close=models.close,
    )


def _plumes(air: OpenAir, places: np.ndarray, some: np.ndarray | slice, turn: float) -> np.ndarray:
    return air.for_readings(air.sensor[some], air.condition[some]).at({"direction": turn}).respond(places, False)[:, 0]


def _candidates(case: Case, dim: int) -> np.ndarray:
    return case.candidates.positions if case.candidates else np.zeros((0, dim))


def _searched(case: Case, readings: Readings, candidates: np.ndarray) -> np.ndarray:
    """Return the box of the lattice. Sensors at one level cannot tell a source's height, so a likely one is taken."""
    box, sources = source_region(case), case.study.sources
    if len(candidates):
        sensors = np.r_[readings.start, readings.end]
        distances = np.linalg.norm(candidates - sensors.mean(axis=0), axis=1)
        places = np.r_[sensors, candidates[distances <= REMOTE * max(np.ptp(sensors, axis=0).max(), distances.min())]]
        margin = BEYOND * np.ptp(places, axis=0).max()
        box[:, :2] = (places.min(axis=0) - margin)[:2], (places.max(axis=0) + margin)[:2]
    if sources.height is None:
        box[:, 2] = (
            np.median(candidates[:, 2]) if len(candidates) else np.clip(np.median(readings.start[:, 2]), *box[:, 2])
        )
    return box


def _alike(conditions: Conditions) -> tuple[np.ndarray, np.ndarray]:
    """Return the first condition of each kind of wind, and each condition's kind."""
    spread = np.rint(np.log(np.clip(conditions.sigma_theta, 0.01, np.pi)) / SPREAD_STEP)
    direction = np.rint(np.angle(conditions.heading) / (DIRECTION_STEP * np.exp(SPREAD_STEP * spread)))
    return distinct([spread, direction, np.rint(conditions.stability / STABILITY_STEP)], len(spread))
