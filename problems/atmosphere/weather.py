"""The weather as it was measured, what is derived where it was not, and how uncertain that leaves the model.

There are n conditions, such as the minutes of a record. Angles are in radians.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pdeopt.errors import InputError
from pdeopt.problem import Constant
from pdeopt.problems.atmosphere.similarity import PASQUILL, SurfaceLayer, stability_of_class, stability_of_length
from pdeopt.problems.atmosphere.vertical import ROUGHNESSES, STABILITIES

DEFAULT_ROUGHNESS = 0.03  # m: open, level grassland.
CALM = 0.3  # m/s. Cups and vanes stall at about this speed, while eddies still move the air.
WINDOW = 600.0  # s. σθ is conventionally taken over ten minutes.
FEWEST = 5  # Fewer directions than this in a window give no useful standard deviation.
GUESSED_STABILITY = 2.0  # The largest |η| taken from σθ, which meandering and obstacles also raise: |L| >= 28 m.


@dataclass(frozen=True)
class Weather:
    """What was measured. Each of the first six is one value or n, and the optional ones may have gaps (NaN or "")."""

    speed: ArrayLike  # m/s, at the anemometer.
    direction: ArrayLike  # Towards which the wind blows, anticlockwise from +x. NaN stands for any direction.
    sigma_theta: ArrayLike | None = None
    obukhov_length: ArrayLike | None = None  # m; infinite in neutral air.
    stability_class: ArrayLike | None = None  # Pasquill's "A" to "F", used where there is no Obukhov length.
    time: ArrayLike | None = None  # s. It lets σθ be taken from the record of directions.
    height: float = 2.0  # m, of the anemometer.
    roughness: float | None = None  # m.


@dataclass(frozen=True)
class Conditions:
    """The weather without gaps, as the model uses it. Each array is (n,)."""

    speed: np.ndarray
    heading: np.ndarray  # exp(i direction).
    sigma_theta: np.ndarray
    stability: np.ndarray  # η of similarity.py.
    roughness: float
    anemometer: float  # Its height.
    constants: dict[str, Constant]
    origins: dict[str, str]  # Where most values of "sigma_theta" and "stability", and the "roughness", came from.


def complete(weather: Weather) -> Conditions:
    """Return the conditions, with each missing value taken from the best source that has one."""
    speed, direction, sigma_theta, length, time, letters = _columns(weather)
    roughness = DEFAULT_ROUGHNESS if weather.roughness is None else weather.roughness
    recorded = sigma_theta_of_record(time, direction)
    stability, stability_origin = _first_known(
        {
            "given": stability_of_length(length),
            "class": stability_of_class(letters, roughness),
            "sigma_theta": _stability_of_sigma_theta(sigma_theta, roughness, weather.height),
            "default": np.zeros(len(speed)),
        }
    )
    stability = np.clip(stability, STABILITIES[0], STABILITIES[-1])
    turbulent = SurfaceLayer(roughness, stability, weather.height).sigma_theta
    # A record of mean directions misses the eddies within each mean, so it can only add to what similarity gives.
    sigma_theta, spread_origin = _first_known(
        {"given": sigma_theta, "record": np.maximum(recorded, turbulent), "stability": turbulent}
    )
    # The direction loses its meaning as the wind drops: this adds 5° at 1 m/s and 57° at CALM, in quadrature.
    steady = np.where(np.isnan(direction), 0, speed / CALM)
    sigma_theta = np.hypot(sigma_theta, 1 / np.maximum(steady**2, 1e-3))
    origins = {
        "sigma_theta": spread_origin,
        "stability": stability_origin,
        "roughness": "default" if weather.roughness is None else "given",
    }
    heading = np.exp(1j * np.nan_to_num(direction))
    speed, constants = np.hypot(speed, CALM), _constants(origins, float(np.maximum(stability, 0).mean()))
    return Conditions(speed, heading, sigma_theta, stability, roughness, weather.height, constants, origins)


def sigma_theta_of_record(time: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return the circular standard deviation √(-2 ln R) of the directions within a window about each time.

    R is the length of their mean unit vector. The result is NaN where the window holds too few distinct times.
    """
    known = np.isfinite(time + direction)
    times, first = np.unique(time[known], return_index=True)
    sums = np.r_[0, np.cumsum(np.exp(1j * direction[known][first]))]
    low, high = np.searchsorted(times, time - WINDOW / 2), np.searchsorted(times, time + WINDOW / 2, "right")
    resultant = np.abs(sums[high] - sums[low]) / np.maximum(high - low, 1)
    return np.where(high - low >= FEWEST, np.sqrt(-2 * np.log(np.clip(resultant, 1e-9, 1))), np.nan)


def _constants(origins: dict[str, str], stable: float) -> dict[str, Constant]:
    """Return the priors, given the mean of max(η, 0). docs/atmosphere.md has the reason for each deviation."""
    spread = 0.15 if origins["sigma_theta"] == "given" else 0.35
    stability = {"given": 0.3, "class": 0.7, "sigma_theta": 1.0, "default": 1.5}[origins["stability"]]
    growth = math.hypot(0.05 if origins["stability"] in ("given", "class") else 0.1, 0.04 * stable)
    roughness = 0.3 if origins["roughness"] == "given" else 1.2
    return {
        "direction": Constant(0.1, (-0.5, 0.5), "angle added to the wind's direction, in radians anticlockwise"),
        "spread": Constant(spread, (-2, 2), "logarithm of a factor on sigma_theta"),
        "growth": Constant(growth, (-0.35, 0.2), "number added to the power of the distance in the plume's width"),
        "mixing": Constant(0.15, (-1.5, 1.5), "logarithm of a factor on the vertical diffusivity"),
        "speed": Constant(0.2, (-1, 1), "logarithm of a factor on the speed that dilutes the plume"),
        "stability": Constant(stability, (STABILITIES[0], STABILITIES[-1]), "number added to asinh(100 m / L)"),
        "roughness": Constant(roughness, (ROUGHNESSES[0], ROUGHNESSES[-1]), "logarithm of a factor on the roughness"),
        "dilution": Constant(0.1, (-0.5, 0.5), "number added to the power by which the plume fades with distance"),
    }


def _stability_of_sigma_theta(sigma_theta: np.ndarray, roughness: float, height: float) -> np.ndarray:
    stabilities = np.linspace(GUESSED_STABILITY, -GUESSED_STABILITY, 41)
    return np.interp(sigma_theta, SurfaceLayer(roughness, stabilities, height).sigma_theta, stabilities)


def _first_known(sources: dict[str, np.ndarray]) -> tuple[np.ndarray, str]:
    """Return the first finite value for each condition, and the name of the source that gave most."""
    values = np.array(list(sources.values()))
    chosen = np.isfinite(values).argmax(axis=0)
    return np.choose(chosen, values), list(sources)[np.bincount(chosen).argmax()]


def _columns(weather: Weather) -> list[np.ndarray]:
    """Return the speed, direction, σθ, Obukhov length, time and class, checked and of one length."""
    numbers = weather.speed, weather.direction, weather.sigma_theta, weather.obukhov_length, weather.time
    given = [np.atleast_1d(np.asarray(np.nan if values is None else values, float)) for values in numbers]
    given.append(np.atleast_1d(np.asarray("" if weather.stability_class is None else weather.stability_class, str)))
    if len({len(values) for values in given} - {1}) > 1:
        raise InputError(f"the weather's columns have the lengths {[len(values) for values in given]}; make them equal")
    speed, direction, sigma_theta, length, _, letters = given
    sizes = np.array([weather.height, DEFAULT_ROUGHNESS if weather.roughness is None else weather.roughness])
    for name, values, valid, wanted in (
        ("wind speed", speed, np.isfinite(speed) & (speed >= 0), "a finite speed of zero or more"),
        ("wind direction", direction, ~np.isinf(direction), "a finite angle"),
        ("sigma_theta", sigma_theta, ~((sigma_theta < 0) | (sigma_theta > np.pi)), "an angle of up to half a turn"),
        ("Obukhov length", length, length != 0, "a large length for neutral air"),
        ("stability class", letters, np.isin(letters, [*PASQUILL, ""]), "a letter from A to F"),
        ("anemometer's height or the roughness", sizes, np.isfinite(sizes) & (sizes > 0), "a positive length"),
        ("roughness", sizes[1:], sizes[1:] < sizes[0], f"one below the anemometer's height of {sizes[0]:g} m"),
    ):
        if not valid.all():
            raise InputError(f"the {name} is {values[~valid][0].item()!r}; give {wanted}")
    return list(np.broadcast_arrays(*given))
