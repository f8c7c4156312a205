"""Sources and sensors as GeoJSON (RFC 7946)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pdeopt.readings.readings import Readings
from pdeopt.study.data_sections import SiteSection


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
        line = site.to_degrees(points).tolist()
        coordinates = {"Point": line[0], "LineString": line, "Polygon": [line + line[:1]]}[shape]
        geometry = {"type": shape, "coordinates": coordinates}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})

    for number, source in enumerate(sources, 1):
        add("Point", [source["position"]], **{"kind": "source", "source": number, **source})
    for number, outline in enumerate(outlines, 1):
        if outline is not None and len(outline) >= 3:
            add("Polygon", _anticlockwise(np.asarray(outline, float)), kind="region", source=number)
    if readings is not None:
        for place, sensor in sorted(set(zip(readings.place.tolist(), readings.sensor.tolist(), strict=True))):
            ends = readings.start[place], readings.end[place]
            shape = "Point" if np.array_equal(*ends) else "LineString"
            add(shape, ends, kind="sensor", name=readings.names[sensor])
    return {"type": "FeatureCollection", "features": features}


def _anticlockwise(ring: np.ndarray) -> np.ndarray:
    x, y = (ring - ring[0]).T[:2]
    return ring if x @ np.roll(y, -1) >= y @ np.roll(x, -1) else ring[::-1]
