"""Synthetic field studies with known sources: some with noise alone, some where the study's model is wrong."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from series import Series, columns_of, random_sources

type Case = tuple[dict[str, Any], dict[str, Any], np.ndarray]  # the study's tables, its readings, the true sources


def noisy(rng: np.random.Generator, count: int, relative: bool, sigma: bool, wrong: bool = False) -> Case:
    """48 sensors in the unit square, with noise of 1% of each reading or of the largest."""
    model, sources, points = Series(), random_sources(rng, count), rng.uniform(0.05, 0.95, (48, 2))
    truth = model
    if wrong:  # by about 10% in diffusivity, and in each part of the wind
        velocity = tuple(model.velocity + 0.1 * rng.standard_normal(2))
        truth = replace(model, diffusivity=model.diffusivity * rng.lognormal(0, 0.1), velocity=velocity)
    values = truth.field(points, sources)
    deviation = 0.01 * (values if relative and count else np.full(48, values.max() or 1.0))
    columns = columns_of(points, value=values + deviation * rng.standard_normal(48))
    return model.study(128, "auto"), columns | ({"sigma": deviation} if sigma else {}), sources


def plumes(rng: np.random.Generator, count: int, beams: bool) -> Case:
    """Gaussian plumes that widen in 3D under 12 winds, each misjudged by some degrees; the study has a 2D layer."""
    sources = random_sources(rng, count, apart=0.25) * [100, 100, 0.3]
    if beams:
        start = np.tile([50, 98] + rng.uniform(-20, 20, 2) * [1, 0], (8, 1))
        end = np.c_[np.linspace(3, 97, 8), rng.uniform(3, 40, 8)]
    else:
        start = end = rng.uniform(3, 97, (12, 2))
    points = start[:, None] + np.linspace(0, 1, 200)[:, None] * (end - start)[:, None]
    angles = rng.uniform(0, 2 * np.pi) + np.linspace(0, rng.uniform(2, 5), 12)
    speeds, across, upwards = rng.uniform(1.5, 4.5, 12), rng.uniform(0.25, 0.45), rng.uniform(0.1, 0.2)
    values = np.zeros((12, len(start)))
    for value, angle, speed in zip(values, angles + rng.normal(0, 0.07, 12), speeds, strict=True):
        for *centre, strength in sources:
            x, y = np.moveaxis(
                (points - centre) @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]], 2, 0
            )
            wide, high = 1.5 + across * np.abs(x) ** 0.9, 1.2 + upwards * np.abs(x) ** 0.9
            plume = strength / (np.pi * wide * high * speed) * np.exp(-((y / wide) ** 2) / 2 - (1.3 / high) ** 2 / 2)
            value += 1500 * np.mean(plume / (1 + np.exp(-np.clip(x, -50, 50))), axis=1)
    values = values * rng.lognormal(0, 0.12, values.shape) + rng.normal(2, 0.05, len(start))
    tables = {
        "mesh": {"box": [[-10, -10], [110, 110]], "cells": [64, 64]},
        "wind": {"convention": "anticlockwise-from-x"},
        "physics": {"diffusivity": "0.8 * speed", "decay": "speed / 60"},
        "boundary": {"default": "open"},
        "sources": {"count": "auto", "width": 1.5, "region": [[5, 5], [95, 95]], "strength": [0, 5]},
        "readings": {"file": "readings.csv", "scale": 450, "background": "per-sensor"},
    }
    columns = columns_of(
        np.tile(start, (12, 1)),
        x2=np.tile(end[:, 0], 12),
        y2=np.tile(end[:, 1], 12),
        speed=np.repeat(speeds, len(start)),
        direction=np.repeat(np.degrees(angles) % 360, len(start)),
        value=values.ravel() + rng.normal(0, 0.02, values.size),
    )
    return tables, columns, sources


FAMILIES: dict[str, Callable[[np.random.Generator, int], Case]] = {
    "1% of each reading, sigma given": partial(noisy, relative=True, sigma=True),
    "1% of each reading": partial(noisy, relative=True, sigma=False),
    "1% of the largest, sigma given": partial(noisy, relative=False, sigma=True),
    "1% of the largest": partial(noisy, relative=False, sigma=False),
    "wrong constants": partial(noisy, relative=False, sigma=False, wrong=True),
    "plumes, point sensors": partial(plumes, beams=False),
    "plumes, beams": partial(plumes, beams=True),
}
