"""The peer of the open-air model: a reflected Gaussian plume with the vane's σθ and a fitted direction.

At s along the wind and n across it from a source of rate q and height h,

    c = q / (2π u σy σz) exp(-n² / 2σy²) [exp(-(z - h)² / 2σz²) + exp(-(z + h)² / 2σz²)]

with Draxler's (1976) σy = σθ s / (1 + 0.9 √(s / 1000 u)) and Briggs's (1973) σz for open country. Units are SI, and a
direction is that towards which the wind blows, in radians anticlockwise from +x.
"""

from itertools import product

import numpy as np
from scipy.optimize import least_squares

# σz = a s (1 + b s)^c for each of Pasquill's classes.
BRIGGS = {
    "A": (0.20, 0, 0),
    "B": (0.12, 0, 0),
    "C": (0.08, 2e-4, -0.5),
    "D": (0.06, 1.5e-3, -0.5),
    "E": (0.03, 3e-4, -1),
    "F": (0.016, 3e-4, -1),
}

type Values = float | np.ndarray


def gaussian_plume(
    places: np.ndarray, source: np.ndarray, speed: Values, direction: Values, sigma_theta: Values, stability: str
) -> np.ndarray:
    """Return the concentrations at (m, 3) places for a source of unit rate. The wind may be given for each place."""
    offset = ((places[:, :2] - source[:2]) @ [1, 1j]) * np.exp(-1j * direction)
    s, z, h = np.maximum(offset.real, 1e-3), places[:, 2], source[2]
    a, b, c = BRIGGS[stability]
    sigma_y, sigma_z = sigma_theta * s / (1 + 0.9 * np.sqrt(s / (1000 * speed))), a * s * (1 + b * s) ** c
    across = np.exp(-((offset.imag / sigma_y) ** 2) / 2)
    upwards = np.exp(-(((z - h) / sigma_z) ** 2) / 2) + np.exp(-(((z + h) / sigma_z) ** 2) / 2)
    return (offset.real > 0) * across * upwards / (2 * np.pi * speed * sigma_y * sigma_z)


def locate(
    places: np.ndarray,
    values: np.ndarray,
    region: np.ndarray,
    height: float,
    speed: Values,
    direction: Values,
    sigma_theta: Values,
    stability: str,
) -> tuple[np.ndarray, float]:
    """Return the position, within the (2, 2) corners of the region, and the rate of the source that fits best.

    The fit compares log(c + 1% of the peak), and may turn the wind by up to half a radian. It descends from the best
    five points of a lattice.
    """
    floor = 0.01 * values.max()

    def unit(x: float, y: float, turn: float) -> np.ndarray:
        return gaussian_plume(places, np.array([x, y, height]), speed, direction + turn, sigma_theta, stability)

    def residuals(unknowns: np.ndarray) -> np.ndarray:
        x, y, turn, log_rate = unknowns
        return np.log((np.exp(log_rate) * unit(x, y, turn) + floor) / (values + floor))

    lattice = product(*np.linspace(*region, 17)[1:-1].T)
    starts = [np.array([x, y, 0, np.log(values.sum() / (unit(x, y, 0).sum() + 1e-12))]) for x, y in lattice]
    starts.sort(key=lambda start: float(np.sum(residuals(start) ** 2)))
    bounds = [*region[0], -0.5, -50], [*region[1], 0.5, 50]
    fits = [least_squares(residuals, start, bounds=bounds, x_scale=[10, 10, 0.1, 1]) for start in starts[:5]]
    best = min(fits, key=lambda fit: fit.cost).x
    return best[:2], float(np.exp(best[3]))
