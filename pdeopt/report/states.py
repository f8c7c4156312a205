"""Pictures of a model's fields and states: of one design, or of several side by side."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdeopt.report.results import Picture
from pdeopt.report.text import printable

MOST_STATES = 6
WIDTH = 8.8  # inches, as all lengths here
LEFT, BAR, BELOW, ABOVE = 0.65, 0.95, 0.5, 0.35  # around a panel, for its labels, its colour bar and its title
LEGIBLE = 0.25  # An image that spans less of its colour bar shows too little of its pattern.
UNIFORM = 1e-9  # relative. An image that varies by less differs only by rounding.


class Design(NamedTuple):
    title: str
    box: np.ndarray
    images: np.ndarray  # one for each of the picture's `state_names`


def designs_in(picture: Picture, **titles: str) -> list[Design]:
    """Return the designs that the picture has arrays for. Each keyword is their prefix; "best" has none."""
    keys = {"" if prefix == "best" else f"{prefix}_": title for prefix, title in titles.items()}
    return [Design(keys[key], picture[f"{key}box"], picture[f"{key}states"]) for key in keys if f"{key}box" in picture]


def draw_designs(figure: Figure, designs: list[Design], names: np.ndarray, columns: int) -> None:
    """Draw a row for each name, with the designs side by side in one frame."""
    corners = np.vstack([design.box for design in designs])
    frame, names = np.array([corners.min(axis=0), corners.max(axis=0)]), names[:MOST_STATES]
    aspect = np.ptp(frame[:, 1]) / np.ptp(frame[:, 0]) if frame.shape[1] > 1 else 0.45
    width = WIDTH / columns - LEFT - BAR
    height = np.clip(width * aspect, 0.8, 4)
    lines = -(-len(designs) // columns)
    cell = np.array([WIDTH / columns, BELOW + height + ABOVE])
    figure.set_size_inches(*(size := cell * [columns, lines * len(names)]))
    for i, name in enumerate(names):
        scales = colour_scales([design.images[i] for design in designs])
        for j, (design, scale) in enumerate(zip(designs, scales, strict=True)):
            place = np.array([j % columns, lines * (len(names) - i) - 1 - j // columns])
            axes = figure.add_axes((*((place * cell + [LEFT, BELOW]) / size), *([width, height] / size)))
            axes.set_title(", ".join(filter(None, [printable(name), design.title])), fontsize=10)
            axes.tick_params(labelsize=8)
            axes.locator_params(nbins=5)
            _draw_image(figure, axes, design.images[i], design.box, frame, scale)


def colour_scales(images: list[np.ndarray]) -> list[tuple[float, float]]:
    """Return the ends of each image's colour bar. They share one, except for images that would be illegible on it."""
    known = [image[np.isfinite(image)] for image in images]
    ranges = [(values.min(), values.max()) if len(values) else (0.0, 0.0) for values in known]
    low, high = np.min(ranges), np.max(ranges)
    shared = low, high if high - low > UNIFORM * abs(high) else high + (abs(high) or 1)
    return [(a, b) if UNIFORM * abs(b) < b - a < LEGIBLE * (high - low) else shared for a, b in ranges]


def _draw_image(
    figure: Figure, axes: Axes, image: np.ndarray, box: np.ndarray, frame: np.ndarray, scale: tuple[float, float]
) -> None:
    axes.set(xlabel="x", xlim=frame[:, 0])
    if image.ndim == 1:
        edges = np.linspace(box[0, 0], box[1, 0], len(image) + 1)
        axes.plot((edges[1:] + edges[:-1]) / 2, image)
        return
    low, high = scale
    shown = axes.imshow(image.T, "YlGnBu", vmin=low, vmax=high, origin="lower", extent=tuple(box.T.flat))
    axes.set(ylabel="y", xlim=frame[:, 0], ylim=frame[:, 1], facecolor="#eceef1")
    bar = figure.colorbar(shown, cax=axes.inset_axes((1.03, 0, 0.04, 1)), format="%.3g")
    bar.ax.tick_params(labelsize=8)
