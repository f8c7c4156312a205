"""Figures that are maps of the site."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from pdeopt.report.results import labelled

SOURCE, SENSOR, NEXT = "#d7263d", "#10151c", "#12855a"
HALO = [withStroke(linewidth=2.5, foreground="white")]
MOST_SENSORS = 3000
MOST_STATES = 6

type Picture = dict[str, np.ndarray]


def draw_site(figure: Figure, picture: Picture, result: dict[str, Any]) -> None:
    images = {name: picture[name] for name in ("field", "target") if name in picture}
    both = np.concatenate([image[np.isfinite(image)] for image in images.values()])
    low, high = (both.min(), both.max()) if len(both) else (0, 1)
    norm: Any = Normalize(low, high if high > low else low + 1)
    if "target" not in picture and high > 20 * abs(low):  # a plume, whose faint parts the sensors see
        norm = PowerNorm(0.5, 0, high, clip=False)
    panels, bar = _lay_out(figure, picture["box"], len(images), result)
    for axes, (name, image) in zip(panels, images.items(), strict=True):
        shown = axes.imshow(
            np.maximum(image.T, norm.vmin), "YlGnBu", norm, origin="lower", extent=tuple(picture["box"].T.flat)
        )
        _mark(axes, picture, result)
        if len(images) > 1:
            axes.set_title(name, fontsize=10)
    if sensor := result.get("next_sensor"):
        panels[0].plot(*sensor["position"][:2], "P", ms=10, color=NEXT, mec="white", label="best next sensor")
    is_reading = "measured" in picture or "start" not in picture  # A simulation draws the field itself.
    figure.colorbar(shown, cax=bar, label=result.get("units", {}).get("value", "") if is_reading else "")
    _legend(figure, panels[0])


def draw_states(figure: Figure, picture: Picture) -> None:
    """Draw each part of a model's state with its own scale, one below the other."""
    box, images = picture["box"], picture["states"][:MOST_STATES]
    aspect = np.ptp(box[:, 1]) / np.ptp(box[:, 0]) if box.shape[1] > 1 else 0.4
    height = np.clip(6.4 * aspect, 1.2, 4) + 0.9  # inches for each, with its labels
    figure.set_size_inches(8.8, height * len(images))
    for i, (name, image) in enumerate(zip(picture["state_names"], images, strict=False)):
        bottom, tall = (len(images) - 1 - i + 0.55 / height) / len(images), (1 - 0.75 / height) / len(images)
        axes = figure.add_axes((0.1, bottom, 0.73, tall), xlabel="x", ylabel="y" if image.ndim == 2 else name)
        if image.ndim == 1:
            edges = np.linspace(box[0, 0], box[1, 0], len(image) + 1)
            axes.plot((edges[1:] + edges[:-1]) / 2, image)
            continue
        shown = axes.imshow(image.T, "YlGnBu", origin="lower", extent=tuple(box.T.flat))
        figure.colorbar(shown, cax=axes.inset_axes((1.03, 0, 0.03, 1)), label=name)


def draw_detection(figure: Figure, picture: Picture, result: dict[str, Any]) -> None:
    image, region = picture["smallest_seen"], picture["region"][:, :2]
    low = max(np.nanmin(image), 1e-300)
    norm = LogNorm(low, high := np.clip(np.nanmax(image), 10 * low, 1e4 * low))
    image = np.clip(image, low, high)  # it is infinite where the sensors are blind
    margin = np.ptp(region, axis=0).max() / 2 or np.inf
    (axes,), bar = _lay_out(figure, np.clip(region + np.array([[-margin], [margin]]), *picture["box"]), 1, result)
    pad = (
        np.maximum(
            (region[1] - region[0]) / np.maximum(np.array(image.shape) - 1, 1), np.ptp(picture["box"], axis=0) / 100
        )
        / 2
    )
    shown = axes.imshow(image.T, "YlOrBr", norm, origin="lower", extent=(region + np.array([-pad, pad])).T.ravel())
    _mark(axes, picture, result)
    ticks = LogLocator(subs=(1, 3) if high < 1e3 * low else (1,))
    figure.colorbar(
        shown,
        cax=bar,
        label=labelled("strength", result, "strength"),
        ticks=ticks,
        format=FuncFormatter(lambda value, _: f"{value:g}"),
    )
    bar.yaxis.set_minor_locator(NullLocator())
    _legend(figure, axes)


def _lay_out(figure: Figure, box: np.ndarray, count: int, result: dict[str, Any]) -> tuple[list[Axes], Axes]:
    """Panels in the site's own proportions, as far as the page allows, and a colour bar. Lengths are in inches."""
    aspect = (box[1, 1] - box[0, 1]) / (box[1, 0] - box[0, 0])
    left, gap, right, bottom, top = 1.0, 0.25, 1.25, 0.95, 0.3
    width = min((8.8 - left - right - gap * (count - 1)) / count, max(5.6 / aspect, 1.5))
    height = np.clip(width * aspect, 1.5, 5.6)
    size = np.array([8.8, bottom + height + top])
    figure.set_size_inches(*size)
    start = left + (8.8 - left - right - count * width - gap * (count - 1)) / 2

    def add(x: float, w: float) -> Axes:
        return figure.add_axes(tuple(np.array([x, bottom, w, height]) / np.tile(size, 2)))

    panels = [add(start + i * (width + gap), width) for i in range(count)]
    for axes in panels:
        axes.set(xlabel=labelled("x", result, "length"), xlim=box[:, 0], ylim=box[:, 1], autoscale_on=False)
        axes.locator_params(axis="x", nbins=4 if np.abs(box).max() > 1e4 else "auto")
        axes.tick_params(labelleft=axes is panels[0])
    panels[0].set_ylabel(labelled("y", result, "length"))
    return panels, add(start + count * (width + gap) - 0.1, 0.16)


def _mark(axes: Axes, picture: Picture, result: dict[str, Any]) -> None:
    """The region searched, the sensors and the sources."""
    axes.set_aspect("auto")
    if "region" in picture:
        (x0, y0), (x1, y1) = picture["region"][:, :2]
        axes.plot([x0, x1, x1, x0, x0], [y0, y0, y1, y1, y0], "--", color="#6b7686", lw=1, label="region searched")
    if "start" in picture:
        step = 1 + len(picture["start"]) // MOST_SENSORS
        start, end = picture["start"][::step, :2], picture["end"][::step, :2]
        if (beam := (start != end).any(axis=1)).any():
            lines = np.stack([start[beam], end[beam], np.full_like(start[beam], np.nan)], axis=1).reshape(-1, 2)
            axes.plot(*lines.T, color=SENSOR, lw=1, path_effects=HALO, label="beam")
        if not beam.all():
            size = 7 if len(start) < 100 else 4
            axes.plot(*start[~beam].T, "^", ms=size, color=SENSOR, mec="white", mew=0.6, label="sensor")
    others = [source["position"][:2] for other in result.get("alternatives", []) for source in other["sources"]]
    if others:
        axes.plot(*np.transpose(others), "x", color=SOURCE, ms=7, path_effects=HALO, label="fits about as well")
    for number, source in enumerate(result["sources"], 1):
        position = source["position"][:2]
        if "outline" in source:
            axes.plot(*np.transpose(source["outline"] + source["outline"][:1]), color=SOURCE, lw=1.3, path_effects=HALO)
        axes.plot(
            *position, "o", ms=7, color=SOURCE, mec="white", clip_on=False, label="source" if number == 1 else None
        )
        axes.annotate(
            str(number), position, (6, 6), textcoords="offset points", color=SOURCE, weight="bold", path_effects=HALO
        )


def _legend(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="lower center", ncols=6, fontsize=9, columnspacing=1.2, handletextpad=0.4)
