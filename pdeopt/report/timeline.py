"""The timeline of a monitored site: its events, when each candidate was unseen, and the measured and fitted readings.

The three parts share one axis of time, and stand one above the other. Heights are in inches.
"""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon
from matplotlib.ticker import MaxNLocator

from pdeopt.report.dates import DAY, on_site_clock, zone_name
from pdeopt.report.plan import HALO, SOURCE, shortened
from pdeopt.report.results import Picture, labelled, unit_of

MEASURED, FITTED, UNSEEN = "#3a424d", "#2f95e8", "#c9ced6"
MOST_SENSORS, MOST_LANES = 10, 14  # With more, the figure would not fit on a printed page.
MOST_NUMBERS = 40  # With more events, their numbers would overlap.
RATES, LANE, SENSOR, GAP, TOP, BOTTOM = 1.3, 0.19, 0.58, 0.12, 0.45, 0.65
LEFT, WIDTH = 0.17, 0.76  # of the figure's width


def timeline_caption(picture: Picture, result: dict[str, Any]) -> str:
    sensors, candidates = len(picture["names"]), len(result.get("candidates") or [])
    parts = ["At the top, each event's rate, with its 95% interval."]
    if candidates:
        parts.append(
            "Below it, each candidate's events. Grey marks the times when it was unseen, because no working sensor "
            "was in its plume: a leak then could not have been noticed."
        )
    if candidates > MOST_LANES:
        parts.append(f"Of the {candidates} candidates, those with the most events are drawn.")
    which = f"the {MOST_SENSORS} sensors, of {sensors}, that saw most" if sensors > MOST_SENSORS else "each sensor"
    parts.append(f"Then the readings of {which}, each on its own scale.")
    return " ".join(parts)


def draw_timeline(figure: Figure, picture: Picture, result: dict[str, Any]) -> None:
    lanes, sensors = _chosen_candidates(result), _chosen_sensors(picture)
    heights = [RATES, *[LANE * len(lanes)] * bool(lanes), *[SENSOR] * len(sensors)]
    total = TOP + sum(heights) + GAP * (len(heights) - 1) + BOTTOM
    figure.set_size_inches(8.8, total)
    time, spans = _on_axis(picture["series_time"], picture), _on_axis(picture["event_times"], picture).reshape(-1, 2)
    limits = time[0], max(time[-1], spans.max(initial=time[-1]))
    panels = []
    for height, bottom in zip(heights, total - TOP + GAP - np.cumsum(np.add(heights, GAP)), strict=True):
        panels.append(figure.add_axes((LEFT, bottom / total, WIDTH, height / total), xlim=limits, xticks=[]))
        panels[-1].tick_params(labelsize=8)

    _draw_rates(panels[0], spans, result)
    if lanes:
        _draw_lanes(panels[1], lanes, time, spans, picture, result)
    for axes, sensor in zip(panels[-len(sensors) :], sensors, strict=True):
        _draw_readings(axes, sensor, time, picture, result)
    _draw_time_axis(panels, picture, result)
    keys: list[Any] = [Patch(color=SOURCE, label="event"), *[Patch(color=UNSEEN, label="unseen")] * bool(lanes)]
    keys += [Line2D([], [], color=MEASURED, label="measured"), Line2D([], [], color=FITTED, label="fitted")]
    figure.legend(handles=keys, loc="upper center", ncols=4, fontsize=9)


def _draw_rates(axes: Axes, spans: np.ndarray, result: dict[str, Any]) -> None:
    events = result["events"]
    axes.set_ylabel(labelled("rate", result, "strength"))
    if not events:
        axes.text(0.5, 0.5, "no event", transform=axes.transAxes, ha="center", va="center", color=MEASURED)
        axes.set_yticks([])
        return
    rates = np.array([event["strength"] for event in events], float)
    top = 2 * rates.max()  # An interval that reaches further is cut off, so that it does not flatten all the rates.
    low, high = np.fmin(np.array([event["strength_interval"] for event in events], float), top).T
    axes.hlines(rates, *spans.T, color=SOURCE, lw=2.5, capstyle="projecting")
    axes.vlines(spans.mean(axis=1), low, high, color=SOURCE, lw=0.8)
    axes.set_ylim(0, min(top, 1.2 * high.max()))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    for number, point in enumerate(zip(spans[:, 1], rates, strict=True) if len(events) <= MOST_NUMBERS else (), 1):
        axes.annotate(str(number), point, (1, 3), textcoords="offset points", fontsize=8, path_effects=HALO)


def _draw_lanes(
    axes: Axes, lanes: list[int], time: np.ndarray, spans: np.ndarray, picture: Picture, result: dict[str, Any]
) -> None:
    names = [result["candidates"][i]["name"] for i in lanes]
    colours = np.where(picture["series_unseen"].T[lanes, :, None], to_rgb(UNSEEN), 1.0)
    axes.pcolorfast((time[0], 2 * time[-1] - time[-2]), (-0.5, len(lanes) - 0.5), colours)
    axes.hlines(np.arange(1, len(lanes)) - 0.5, time[0], time[-1], color="white", lw=2)
    for event, (start, end) in zip(result["events"], spans, strict=True):
        if event["source"] in names:
            lane = names.index(event["source"]) + np.array([-0.3, -0.3, 0.3, 0.3])
            axes.add_artist(Polygon(np.c_[[start, end, end, start], lane], color=SOURCE, lw=0.8))
    axes.set_yticks(range(len(lanes)), [shortened(name, 20) for name in names])
    axes.set(ylim=(len(lanes) - 0.5, -0.5))


def _draw_readings(axes: Axes, sensor: int, time: np.ndarray, picture: Picture, result: dict[str, Any]) -> None:
    axes.plot(time, picture["series_measured"][:, sensor], color=MEASURED, lw=0.6)
    axes.plot(time, picture["series_fitted"][:, sensor], color=FITTED, lw=0.6)
    axes.yaxis.set_major_locator(MaxNLocator(2, min_n_ticks=2))
    name = f"{shortened(str(picture['names'][sensor]), 12)}\n{unit_of(result, 'value').strip()}".strip()
    axes.text(-0.075, 0.5, name, transform=axes.transAxes, ha="right", va="center", fontsize=9)


def _draw_time_axis(panels: list[Axes], picture: Picture, result: dict[str, Any]) -> None:
    """Only the last panel has ticks, which are slow to draw. The others get lines at the same times."""
    last = panels[-1]
    if picture["timestamps"]:
        locator = AutoDateLocator(tz="UTC", minticks=4, maxticks=9)
        formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
        at_zero = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
        year_or_date = ["", "%Y", "%Y", "%Y", "%d %b %Y", "%d %b %Y"]
        last.xaxis.set_major_locator(locator)
        last.xaxis.set_major_formatter(ConciseDateFormatter(locator, "UTC", formats, year_or_date, at_zero))
        last.set_xlabel(f"time ({zone})" if (zone := zone_name(picture)) else "time")
    else:
        last.xaxis.set_major_locator(MaxNLocator())
        last.set_xlabel(labelled("time", result, "time"))
    last.tick_params(axis="x", labelsize=9)
    for axes in panels:
        axes.vlines(last.get_xticks(), 0, 1, transform=axes.get_xaxis_transform(), color="#dde2e8", lw=0.6, zorder=0)


def _on_axis(seconds: np.ndarray, picture: Picture) -> np.ndarray:
    """Matplotlib counts dates in days since 1970. Plain numbers are in the study's unit."""
    return on_site_clock(seconds, picture) / DAY if picture["timestamps"] else seconds / picture["time_unit"]


def _chosen_candidates(result: dict[str, Any]) -> list[int]:
    sources = Counter(event["source"] for event in result["events"])
    counts = np.array([sources[candidate["name"]] for candidate in result.get("candidates") or []])
    return sorted(np.argsort(-counts, kind="stable")[:MOST_LANES].tolist())


def _chosen_sensors(picture: Picture) -> list[int]:
    excess = np.nansum(np.abs(picture["series_measured"] - picture["series_background"]), axis=0)
    return sorted(np.argsort(-excess, kind="stable")[:MOST_SENSORS].tolist())
