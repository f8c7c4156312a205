"""Sources and sensors as GeoJSON (RFC 7946)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pdeopt.readings.readings import Readings
from pdeopt.study.data_sections import SiteSection
from pdeopt.tables.json_values import as_json


def geojson(
    site: SiteSection,
    sources: Sequence[Mapping[str, Any]],
    outlines: Sequence[np.ndarray | None] = (),
    readings: Readings | None = None,
) -> dict[str, Any]:
    """A feature for each source, each source's (k, 2) outline and each sensor.

    A source has a `position` in the mesh. All of its entries become properties of its feature.
    """
    features = []

    def add(shape: str, points: Any, **properties: Any) -> None:
        geometry = _geometry(shape, site.to_degrees(points))
        features.append({"type": "Feature", "geometry": geometry, "properties": as_json(properties)})

    for number, source in enumerate(sources, 1):
        add("Point", [source["position"]], **{"kind": "source", "source": number, **source})
    for number, outline in enumerate(outlines, 1):
        if outline is not None and len(outline) >= 3:
            add("Polygon", outline, kind="region", source=number)
    if readings is not None:
        for place, sensor in sorted(set(zip(readings.place.tolist(), readings.sensor.tolist(), strict=True))):
            ends = readings.start[place], readings.end[place]
            shape = "Point" if np.array_equal(*ends) else "LineString"
            add(shape, ends, kind="sensor", name=readings.names[sensor])
    return {"type": "FeatureCollection", "features": features}


def _geometry(shape: str, degrees: np.ndarray) -> dict[str, Any]:
    """A ring runs anticlockwise on the globe, which a map may mirror. What crosses the antimeridian is cut there."""
    if shape == "Point":
        return {"type": shape, "coordinates": degrees[0].tolist()}
    crosses = np.ptp(degrees[:, 0]) > 180
    if crosses:
        degrees = np.column_stack([degrees[:, 0] % 360, degrees[:, 1]])
    if shape == "Polygon":
        ring = _anticlockwise(degrees)
        degrees = np.vstack([ring, ring[:1]])
    parts = [_side(degrees, -1), _side(degrees, 1) - [360, 0]] if crosses else [degrees]
    lines = [part.tolist() for part in parts]
    if shape == "Polygon":
        lines = [[line if line[0] == line[-1] else line + line[:1]] for line in lines]
    return {"type": f"Multi{shape}", "coordinates": lines} if crosses else {"type": shape, "coordinates": lines[0]}


def _side(line: np.ndarray, sign: int) -> np.ndarray:
    """The part of a line whose longitudes are under 180 (sign -1), or over it (sign 1)."""
    inside = sign * (line[:, 0] - 180) >= 0
    points = [line[0]] if inside[0] else []
    for a, b, was_inside, is_inside in zip(line, line[1:], inside, inside[1:], strict=False):
        if was_inside != is_inside:
            points.append([180, a[1] + (b[1] - a[1]) * (180 - a[0]) / (b[0] - a[0])])
        if is_inside:
            points.append(b)
    return np.array(points)


def _anticlockwise(ring: np.ndarray) -> np.ndarray:
    x, y = (ring - ring[0]).T[:2]
    return ring if x @ np.roll(y, -1) >= y @ np.roll(x, -1) else ring[::-1]
