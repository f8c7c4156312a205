"""The wind rose: how often the wind came from each direction, and how strongly."""

from itertools import pairwise

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdeopt.report.results import Picture

SECTORS = 16  # one for each point of the compass
GRID = "#b9c0ca"


def wind_shares(speed: np.ndarray, bearing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower limits of some classes of speed, and the (classes, sectors) shares of the known winds.

    A calm is in no sector. The last class is open, so that one gust does not decide the classes.
    """
    known = (speed == 0) | np.isfinite(speed + bearing)
    speed, bearing = speed[known & (speed > 0)], bearing[known & (speed > 0)]
    limits = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, np.quantile(speed, 0.99)))[:-1]
    sector = np.floor(bearing * SECTORS / 360 + 0.5).astype(int) % SECTORS
    counts = np.bincount((np.digitize(speed, limits) - 1) * SECTORS + sector, minlength=len(limits) * SECTORS)
    return limits, counts.reshape(-1, SECTORS) / known.sum()


def draw_wind_rose(figure: Figure, picture: Picture) -> None:
    """It is drawn on plain axes, since polar ones take five times as long."""
    limits, shares = wind_shares(picture["wind_speed"], picture["wind_from"])
    radii = 100 * np.vstack([np.zeros(SECTORS), shares.cumsum(axis=0)])
    rings = np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(0, radii.max()))[1:]
    reach = 1.17 * rings[-1]
    figure.set_size_inches(8.8, 3.3)
    axes = figure.add_axes((0.23, 0, 3.3 / 8.8, 1), xlim=(-reach, reach), ylim=(-reach, reach))
    axes.set_axis_off()
    lines = [ring * _towards(np.linspace(0, 360, 91)) for ring in rings]
    lines += [rings[-1] * _towards(np.array([angle, angle + 180])) for angle in range(0, 180, 45)]
    axes.add_collection(LineCollection(lines, colors=GRID, linewidths=0.6, zorder=0))

    arcs = _towards((np.arange(SECTORS)[:, None] + np.linspace(-0.45, 0.45, 5)) * 360 / SECTORS)
    names = [*(f"{low:g} to {high:g}" for low, high in pairwise(limits)), f"{limits[-1]:g} or more"]
    colours = colormaps["YlGnBu"](np.linspace(0.25, 0.95, len(limits)))
    for name, colour, (inner, outer) in zip(names, colours, pairwise(radii[:, :, None, None]), strict=True):
        petals = np.concatenate([inner * arcs, outer * arcs[:, ::-1]], axis=1)
        axes.add_collection(PolyCollection(list(petals), facecolors=colour, linewidths=0, label=name))

    emptiest = 45 + 90 * radii[-1, SECTORS // 8 :: SECTORS // 4].argmin()  # of the diagonals
    for ring in rings:
        x, y = ring * _towards(emptiest)
        axes.text(x, y, f"{ring:g}%", ha="center", va="center", fontsize=8, color="#55606e")
    for angle, name in zip(range(0, 360, 90), "NESW" if "north" in picture else ("+y", "+x", "−y", "−x"), strict=True):
        x, y = 1.09 * rings[-1] * _towards(angle)
        axes.text(x, y, name, ha="center", va="center", weight="bold")
    unit = str(picture.get("wind_unit", ""))
    axes.legend(title=f"speed ({unit})" if unit else "speed", loc="center left", bbox_to_anchor=(1.05, 0.5))


def _towards(bearing: np.ndarray | float) -> np.ndarray:
    """Return unit vectors, along a new last axis, for degrees clockwise from the top."""
    return np.stack([np.sin(np.radians(bearing)), np.cos(np.radians(bearing))], axis=-1)
