"""Figures that are maps of the site."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from pdeopt.report.plan import draw_scale_and_north, mark_site
from pdeopt.report.results import Picture, labelled

NEXT = "#12855a"


def draw_plan(figure: Figure, picture: Picture, result: dict[str, Any]) -> None:
    """Draw a site that has no field to show. A margin leaves room for the names of what lies at its edge."""
    places = [each["position"][:2] for each in [*result["events"], *result["candidates"]] if each["position"]]
    points = np.vstack([*(picture[key][:, :2] for key in ("start", "end", "region") if key in picture), *places])
    margin = 0.12 * np.ptp(points, axis=0).max() or 1.0
    box = np.array([points.min(axis=0) - margin, points.max(axis=0) + margin])
    (axes,), bar = _lay_out(figure, box, 1, picture, result)
    bar.remove()
    axes.set_facecolor("#f7f8f5")
    mark_site(axes, picture, result, named=True)
    _legend(figure, axes)


def draw_site(figure: Figure, picture: Picture, result: dict[str, Any]) -> None:
    """Draw the field of the sources, beside the target if there is one."""
    _draw_fields(figure, picture, {name: (picture[name], result) for name in ("field", "target") if name in picture})


def draw_placements(figure: Figure, picture: Picture, result: dict[str, Any]) -> None:
    """Draw the sources at the start of the search beside those of its answer."""
    start = result | {"sources": [{"position": position} for position in picture["before_sources"]]}
    _draw_fields(figure, picture, {"before": (picture["before_field"], start), "after": (picture["field"], result)})


def _draw_fields(figure: Figure, picture: Picture, fields: dict[str, tuple[np.ndarray, dict[str, Any]]]) -> None:
    """Draw images side by side on one colour scale. Each has a title, and the result whose sources it marks."""
    values = np.concatenate([image[np.isfinite(image)] for image, _ in fields.values()])
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    norm: Any = Normalize(low, high if high > low else low + 1)
    if "target" not in picture and high > 20 * abs(low):  # a plume, whose faint parts the sensors see
        norm = PowerNorm(0.5, 0, high, clip=False)
    *_, (_, result) = fields.values()
    panels, bar = _lay_out(figure, picture["box"], len(fields), picture, result)
    for axes, (title, (image, marked)) in zip(panels, fields.items(), strict=True):
        shown = axes.imshow(
            np.maximum(image.T, norm.vmin), "YlGnBu", norm, origin="lower", extent=tuple(picture["box"].T.flat)
        )
        mark_site(axes, picture, marked, named=True)
        if len(fields) > 1:
            axes.set_title(title, fontsize=10, pad=19)
    if sensor := result.get("next_sensor"):
        panels[0].plot(*sensor["position"][:2], "P", ms=10, color=NEXT, mec="white", label="best next sensor")
    is_reading = "measured" in picture or "start" not in picture  # A simulation draws the field itself.
    figure.colorbar(shown, cax=bar, label=labelled("field", result, "value") if is_reading else "")
    _legend(figure, panels[0])


def draw_detection(figure: Figure, picture: Picture, result: dict[str, Any]) -> None:
    image, region = picture["smallest_seen"], picture["region"][:, :2]
    low = max(np.nanmin(image), 1e-300)
    norm = LogNorm(low, high := np.clip(np.nanmax(image), 10 * low, 1e4 * low))
    image = np.clip(image, low, high)  # it is infinite where the sensors are blind
    margin = np.ptp(region, axis=0).max() / 2 or np.inf
    frame = np.clip(region + np.array([[-margin], [margin]]), *picture["box"])
    (axes,), bar = _lay_out(figure, frame, 1, picture, result)
    # The outer pixels are centred on the region's edges. A region that is a mere line gets some width.
    spacing = (region[1] - region[0]) / np.maximum(np.array(image.shape) - 1, 1)
    pad = np.maximum(spacing, np.ptp(picture["box"], axis=0) / 100) / 2
    shown = axes.imshow(image.T, "YlOrBr", norm, origin="lower", extent=(region + np.array([-pad, pad])).T.ravel())
    mark_site(axes, picture, result, named=False)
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


def _lay_out(
    figure: Figure, box: np.ndarray, count: int, picture: Picture, result: dict[str, Any]
) -> tuple[list[Axes], Axes]:
    """Return panels in the site's proportions, as far as the page allows, and a colour bar. Lengths are in inches."""
    aspect = (box[1, 1] - box[0, 1]) / (box[1, 0] - box[0, 0])
    left, gap, right, bottom, top = 1.0, 0.45, 1.25, 0.95, 0.45
    width = min((8.8 - left - right - gap * (count - 1)) / count, max(4.6 / aspect, 1.5))
    height = np.clip(width * aspect, 1.5, 4.6)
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
    draw_scale_and_north(panels[0], picture, result)
    return panels, add(start + count * (width + gap) - gap + 0.15, 0.16)


def _legend(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="lower center", ncols=7, fontsize=9, columnspacing=1, handletextpad=0.4)
