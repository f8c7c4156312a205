"""Fields known without finite elements, and studies made from them. The tests use these too.

On the unit square or cube with u = 0 on the walls, the operator -K Δ + v·grad + k has the eigenfunctions
exp(v·x / 2K) Π sin(nᵢ π xᵢ), with eigenvalues K π² |n|² + |v|² / 4K + k. A Gaussian is a product over the axes, so
its coefficients are products of integrals along each, which Gauss's rule gives to rounding.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Series:
    width: float = 0.03
    diffusivity: float = 0.2
    velocity: tuple[float, ...] = (1.0, 0.3)
    decay: float = 0.0

    @property
    def waves(self) -> np.ndarray:
        return np.pi * np.arange(1, 2 / self.width + 2)

    def coefficients(self, sources: Sequence[Sequence[float]], time: float = np.inf) -> np.ndarray:
        """A source is its centre and strength, and optionally its times on and off."""
        d, K = len(self.velocity), self.diffusivity
        nodes, weights = np.polynomial.legendre.leggauss(120)
        eigenvalues = (
            K * sum(np.ix_(*[self.waves**2] * d)) + np.dot(self.velocity, self.velocity) / (4 * K) + self.decay
        )
        total = np.zeros(eigenvalues.shape)
        for source in sources:
            term = source[d] / eigenvalues
            for axis, (c, v) in enumerate(zip(source, self.velocity, strict=False)):
                low, high = max(c - 8 * self.width, 0), min(c + 8 * self.width, 1)
                x = low + (high - low) * (nodes + 1) / 2
                density = np.exp(-(((x - c) / self.width) ** 2) / 2 - v * x / (2 * K)) / (
                    self.width * np.sqrt(2 * np.pi)
                )
                along = np.sin(np.outer(self.waves, x)) @ (density * weights) * (high - low)
                term = term * along.reshape([-1 if a == axis else 1 for a in range(d)])
            on, off = source[d + 1 :] if len(source) > d + 1 else (0, np.inf)
            since_off = 0 if time <= off else time - off
            total += term * (np.exp(-eigenvalues * since_off) - np.exp(-eigenvalues * max(time - on, 0)))
        return total

    def field(self, points: np.ndarray, sources: Sequence[Sequence[float]], time: float = np.inf) -> np.ndarray:
        sines = [np.sin(np.outer(column, self.waves)) for column in np.transpose(points)]
        rule = "ab,pa,pb->p" if len(sines) == 2 else "abc,pa,pb,pc->p"
        values = np.einsum(rule, self.coefficients(sources, time), *sines, optimize=True)
        return values * np.exp(points @ np.array(self.velocity) / (2 * self.diffusivity))

    def study(self, cells: int, count: int | str) -> dict[str, Any]:
        """The tables of a localisation study with this model."""
        d = len(self.velocity)
        return {
            "mesh": {"box": [[0] * d, [1] * d], "cells": [cells] * d},
            "physics": {"diffusivity": self.diffusivity, "velocity": list(self.velocity), "decay": self.decay},
            "boundary": {"default": {"value": 0}},
            "sources": {"count": count, "width": self.width, "region": [[0.1] * d, [0.9] * d], "strength": [0, 3]},
            "readings": {"file": "readings.csv"},
        }


def random_sources(rng: np.random.Generator, count: int, dim: int = 2, apart: float = 0.2) -> np.ndarray:
    """(count, dim + 1), clear of the walls and of each other."""
    while True:
        centres = rng.uniform(0.17, 0.83, (count, dim))
        if (np.linalg.norm(centres[:, None] - centres, axis=2) + np.eye(count) > apart).all():
            return np.c_[centres, rng.uniform(0.6, 1.8, count)]


def write_study(folder: Path, tables: dict[str, Any], columns: dict[str, Any] | None = None) -> Path:
    """Write study.toml and, from `columns`, readings.csv. Returns the study."""

    def text(value: Any) -> str:
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{key} = {text(item)}" for key, item in value.items()) + " }"
        if isinstance(value, list | tuple | np.ndarray):
            return "[" + ", ".join(map(text, value)) + "]"
        return json.dumps(value.item() if isinstance(value, np.generic) else value)

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.toml").write_text("".join(f"{name} = {text(table)}\n" for name, table in tables.items()))
    if columns:
        rows = [columns, *zip(*columns.values(), strict=True)]
        (folder / "readings.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return folder / "study.toml"


def columns_of(points: np.ndarray, **more: Any) -> dict[str, Any]:
    return dict(zip("xyz", np.transpose(points), strict=False)) | more


def errors(found: list[dict[str, Any]], truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[dict[str, Any]]]:
    """For each true source: the distance to its match, the match's strength over its own, and the match."""
    from scipy.optimize import linear_sum_assignment

    positions = np.array([source["position"] for source in found]).reshape(len(found), -1)
    d = positions.shape[1]
    distances = np.linalg.norm(truth[:, None, :d] - positions, axis=2)
    rows, order = linear_sum_assignment(distances)
    matches = [found[i] for i in order]
    return distances[rows, order], np.array([match["strength"] for match in matches]) / truth[rows, d], matches
