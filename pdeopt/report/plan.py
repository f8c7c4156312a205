"""What makes a map a site plan: its sensors, candidates and sources by name, a scale bar, and north."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from pdeopt.report.results import Picture, unit_of
from pdeopt.report.text import printable

SOURCE, SENSOR, CANDIDATE = "#d7263d", "#10151c", "#7b3fb5"
HALO = [withStroke(linewidth=2.5, foreground="white")]
MOST_SENSORS = 3000  # More would only blot each other out.
MOST_NAMES = 30  # of one kind. More would hide the map.
LONGEST_NAME = 24  # letters
FONT, LETTER, GAP = 8.5, 5.4, 5.0  # in points: the names' size, a letter's usual width, and a name's way from its mark
SIDES = np.array([(1, 1), (1, -1), (-1, 1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1)])  # for a name, best first


@dataclass(frozen=True)
class Label:
    text: str
    point: np.ndarray  # (2,)
    colour: str
    weight: str = "normal"


def shortened(name: str, letters: int = LONGEST_NAME) -> str:
    """Keep both ends, since the names of a series differ only at the last."""
    name, end = printable(name), letters // 3
    return name if len(name) <= letters else f"{name[: letters - end - 1]}…{name[-end:]}"


def mark_site(axes: Axes, picture: Picture, result: dict[str, Any], named: bool) -> None:
    """Draw the region, the sensors, the candidates and what was found. What was found always has its number."""
    axes.set_aspect("auto")
    if "region" in picture and not result.get("candidates"):
        (x0, y0), (x1, y1) = picture["region"][:, :2]
        axes.plot([x0, x1, x1, x0, x0], [y0, y0, y1, y1, y0], "--", color="#6b7686", lw=1, label="region searched")
    sensors, candidates = _sensors(axes, picture), _candidates(axes, result.get("candidates") or [])
    found = _events(axes, result["events"]) if "events" in result else _sources(axes, result)
    names = [label for kind in (candidates, sensors) if named and len(kind) <= MOST_NAMES for label in kind]
    _write(axes, found + names)


def draw_scale_and_north(axes: Axes, picture: Picture, result: dict[str, Any]) -> None:
    """Draw both above the map, where they hide nothing. The bar is a round length on the ground, along x."""
    width = np.ptp(axes.get_xlim()) * float(picture.get("ground_length", 1))
    decade = 10 ** np.floor(np.log10(width / 4))
    length = max(step * decade for step in (1, 2, 5) if step * decade <= width / 4 * (1 + 1e-9))
    size = _size_in_points(axes)
    style: Any = {"transform": axes.transAxes, "color": SENSOR}
    low, high = 1 + np.array([7, 12]) / size[1]
    axes.plot(np.array([0, 0, 1, 1]) * length / width, [high, low, low, high], lw=1.5, clip_on=False, **style)
    axes.text(length / width + 5 / size[0], low, f"{length:g}{unit_of(result, 'length')}", fontsize=9, **style)
    if "north" in picture:
        along = picture["north"] * size / np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1)
        along /= np.linalg.norm(along)
        across, middle = np.array([along[1], -along[0]]), size + np.array([-12, 15])
        arrow = middle + np.array([(11, 0), (-9, 5), (-5, 0), (-9, -5)]) @ np.array([along, across])
        axes.fill(*(arrow / size).T, lw=0, clip_on=False, **style)
        axes.text((middle[0] - 14) / size[0], (middle[1] - 4) / size[1], "N", ha="right", weight="bold", **style)


def _sensors(axes: Axes, picture: Picture) -> list[Label]:
    """A sensor is named once, at its first place. A beam is named at the end that it shares with fewer others."""
    if "start" not in picture:
        return []
    step = 1 + len(picture["start"]) // MOST_SENSORS
    start, end = picture["start"][::step, :2], picture["end"][::step, :2]
    if (beam := (start != end).any(axis=1)).any():
        lines = np.stack([start[beam], end[beam], np.full_like(start[beam], np.nan)], axis=1).reshape(-1, 2)
        axes.plot(*lines.T, color=SENSOR, lw=1, path_effects=HALO, label="beam")
    if not beam.all():
        size = 7 if len(start) < 100 else 4
        axes.plot(*start[~beam].T, "^", ms=size, color=SENSOR, mec="white", mew=0.6, label="sensor")
    if "sensor_at" not in picture:
        return []
    points = max(end, start, key=lambda ends: len(np.unique(ends, axis=0)))
    sensors, places = np.unique(picture["sensor_at"][::step], return_index=True)
    return [Label(str(name), points[i], SENSOR) for name, i in zip(picture["names"][sensors], places, strict=True)]


def _candidates(axes: Axes, candidates: list[dict[str, Any]]) -> list[Label]:
    points = np.array([candidate["position"][:2] for candidate in candidates])
    if len(points):
        axes.plot(*points.T, "s", ms=10, color=CANDIDATE, mfc="white", mew=1.4, label="candidate")
    return [Label(each["name"], point, CANDIDATE) for each, point in zip(candidates, points, strict=True)]


def _sources(axes: Axes, result: dict[str, Any]) -> list[Label]:
    if unlisted := [source["position"][:2] for source in result.get("unlisted", [])]:
        axes.plot(*np.transpose(unlisted), "*", color=SOURCE, ms=14, mec="white", label="fits far better")
    others = [source["position"][:2] for other in result.get("alternatives", []) for source in other["sources"]]
    if others:
        axes.plot(*np.transpose(others), "x", color=SOURCE, ms=7, path_effects=HALO, label="fits about as well")
    for outline in (source["outline"] for source in result["sources"] if "outline" in source):
        axes.plot(*np.transpose(outline + outline[:1]), color=SOURCE, lw=1.3, path_effects=HALO)
    points = np.array([source["position"][:2] for source in result["sources"]])
    if len(points):
        axes.plot(*points.T, "o", ms=7, color=SOURCE, mec="white", clip_on=False, label="source")
    return [Label(str(number), point, SOURCE, "bold") for number, point in enumerate(points, 1)]


def _events(axes: Axes, events: list[dict[str, Any]]) -> list[Label]:
    """Events at one place share a label, which has their numbers or, if they are many, their count."""
    numbers: dict[tuple[float, ...], list[str]] = {}
    for number, event in enumerate(events, 1):
        if event["position"] is not None:
            numbers.setdefault(tuple(event["position"][:2]), []).append(str(number))
    if numbers:
        axes.plot(*np.transpose(list(numbers)), "o", ms=7, color=SOURCE, mec="white", label="event")
    texts = (
        text if len(text := ", ".join(each)) <= LONGEST_NAME else f"{len(each)} events" for each in numbers.values()
    )
    labels = [Label(text, np.array(point), SOURCE, "bold") for text, point in zip(texts, numbers, strict=True)]
    return labels if len(labels) <= MOST_NAMES else []


def _write(axes: Axes, labels: list[Label]) -> None:
    """Put each label on that side of its mark where it covers least of the other marks and labels, and of the frame."""
    size, (low, high) = _size_in_points(axes), np.transpose([axes.get_xlim(), axes.get_ylim()])
    marks = (np.array([label.point for label in labels]).reshape(-1, 2) - low) / (high - low) * size
    taken = np.stack([marks - GAP, marks + GAP], axis=1)
    for label, mark in zip(labels, marks, strict=True):
        if (mark < -GAP).any() or (mark > size + GAP).any():
            continue
        text = shortened(label.text)
        half = np.array([LETTER * len(text), FONT + 1]) / 2
        centres = mark + SIDES * (half + GAP)
        boxes = np.stack([centres - half, centres + half], axis=1)
        outside = 4 * half.prod() - _overlap(boxes, np.array([[[0, 0], size]]))
        best = (_overlap(boxes, taken) + outside).round(3).argmin()
        taken = np.concatenate([taken, boxes[best : best + 1]])
        horizontal = ("center", "left", "right")[SIDES[best, 0]]
        x, y = (centres[best] - [SIDES[best, 0] * half[0], 0]) / size
        style: Any = {"color": label.colour, "weight": label.weight, "fontsize": FONT, "path_effects": HALO}
        axes.text(x, y, text, transform=axes.transAxes, ha=horizontal, va="center", **style)


def _overlap(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the area that each box shares with the others. A box is its lower and its upper corner."""
    sides = np.minimum(boxes[:, None, 1], others[:, 1]) - np.maximum(boxes[:, None, 0], others[:, 0])
    return sides.clip(0).prod(axis=2).sum(axis=1)


def _size_in_points(axes: Axes) -> np.ndarray:
    return np.array(axes.bbox.size) * 72 / axes.figure.dpi
