"""Ten runs of Prairie Grass and the releases at Chilbolton with `[atmosphere]`. The tests use these studies too.

Usage: open_air.py DATA. A Gaussian plume with the vane's σθ runs beside the first.
"""

import csv
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import gaussian_plume
import numpy as np
from measured import RELEASES, holds, true_sources
from series import write_study
from timing import pdeopt_run

REGION, HEIGHT, LIMIT = [[-170, -260], [110, 40]], 0.46, 0.02  # The region is not centred on the source at (0, 0).
KG_H = 3.6  # in 1 g/s


class Score(NamedTuple):
    """How the nearest source that was found compares with a true one."""

    distance: float
    ratio: float
    in_region: bool
    in_interval: bool
    half_axis: float
    factor: float  # The interval's reach, either way.

    @classmethod
    def of(cls, result: dict[str, Any], truth: np.ndarray) -> "Score":
        found = min(result["sources"], key=lambda source: np.linalg.norm(source["position"][:2] - truth[:2]))
        (low, high), axes = found["strength_interval"], np.linalg.eigvalsh(np.array(found["region"])[:2, :2]) ** 0.5
        distance, ratio = float(np.linalg.norm(found["position"][:2] - truth[:2])), found["strength"] / truth[-1]
        return cls(distance, ratio, holds(found, truth), low <= truth[-1] <= high, axes[-1], (high / low) ** 0.5)

    def __str__(self) -> str:
        held = " | ".join("yes" if each else "no" for each in (self.in_region, self.in_interval))
        return f"{self.distance:.1f} | {self.ratio:.2f} | {held} | {self.half_axis:.1f} | {self.factor:.2f}"


def rows_of(data: Path, name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((data / f"prairie_grass/ten_runs/{name}.csv").read_text().splitlines()))


def prairie_grass(data: Path, run: str) -> tuple[dict[str, Any], dict[str, np.ndarray], np.ndarray]:
    """A run's tables, its posts within 45° of the vane's axis, and its true x, y and rate in kg/h."""
    met, truth = (next(row for row in rows_of(data, name) if row["run"] == run) for name in ("met", "truth"))
    arcs = [row for row in rows_of(data, "arcs") if row["run"] == run]
    seen = {(int(row["arc_m"]), round(float(row["bearing_deg"])) % 360): row["so2_mg_m3"] for row in arcs}
    posts = [
        (arc * np.sin(np.radians(bearing)), arc * np.cos(np.radians(bearing)), 1.5, float(value))
        for arc in (50, 100, 200, 400, 800)
        for bearing in range(-90, 91, 1 if arc == 800 else 2)
        if (value := seen.get((arc, bearing % 360), "0")) and abs((bearing - float(met["from_deg"])) % 360 - 180) <= 45
    ]
    wind = {"speed": "speed_2m", "direction": "from_deg", "sigma_theta": "sigma_theta_deg"}
    tables = {
        "atmosphere": {"roughness": 0.006, "obukhov_length": float(met["L"])},
        "wind": {"convention": "from"} | {key: float(met[column]) for key, column in wind.items()},
        "sources": {"count": 1, "height": HEIGHT, "region": REGION},
        "readings": {"file": "readings.csv", "unit": "mg/m3", "detection_limit": LIMIT},
    }
    columns = dict(zip(("x", "y", "z", "value"), np.transpose(posts), strict=True))
    return tables, columns, np.array([0, 0, KG_H * float(truth["rate_g_s"])])


def chilbolton(data: Path, release: str, folder: Path) -> tuple[dict[str, Any], np.ndarray]:
    """A release's tables, for every minute and an unknown count, and its true sources. σθ is added to its table."""
    header, *lines = (data / f"chilbolton/raw/source_{release}.csv").read_text().splitlines()
    lines = [f"{line},{np.degrees(np.arctan(float(line.split(',')[3]))):.2f}" for line in lines]
    (folder / "minutes.csv").write_text("\n".join([f"{header},sigma_theta", *lines]))
    readings = {"file": "minutes.csv", "sensors": f"{data.resolve()}/chilbolton/raw/beams.csv", "unit": "ppm"}
    tables = {
        "atmosphere": {"gas": "CH4"},
        "wind": {"convention": "anticlockwise-from-x"},
        "sources": {"count": "auto", "height": 0.3, "region": [[40, 0], [80, 110]]},
        "readings": readings | {"background": "per-sensor"},
    }
    return tables, true_sources(data, release) * [1, 1, KG_H]


def peer(tables: dict[str, Any], columns: dict[str, np.ndarray], stability: str) -> tuple[float, float]:
    """The Gaussian plume's distance from the source, and its rate in kg/h."""
    wind, places = tables["wind"], np.transpose([columns[axis] for axis in "xyz"])
    weather = wind["speed"], np.radians(270 - wind["direction"]), np.radians(wind["sigma_theta"]), stability
    position, rate = gaussian_plume.locate(places, 1e-6 * columns["value"], np.array(REGION), HEIGHT, *weather)
    return float(np.linalg.norm(position)), 3600 * rate


def main(data: Path) -> None:
    print("| study | verdict | count | m off | rate / true | in region | in interval | axis | factor | CPU s | peer |")
    print("|---" * 11 + "|")
    with tempfile.TemporaryDirectory() as name:
        folder, scores, peers = Path(name), [], []
        for met in rows_of(data, "met"):
            tables, columns, truth = prairie_grass(data, met["run"])
            cost, result = pdeopt_run(write_study(folder, tables, columns))
            scores.append(Score.of(result, truth))
            peers.append(peer(tables, columns, met["pasquill"]) / np.array([1, truth[-1]]))
            found = f"{result['verdict']} | 1 | {scores[-1]} | {cost.cpu:.1f}"
            print(f"| Prairie Grass {met['run']} | {found} | {peers[-1][0]:.1f} m, {peers[-1][1]:.2f} |", flush=True)
        (distance, ratio, *_, half_axis, factor), beside = np.median(scores, axis=0), np.median(peers, axis=0)
        medians = f"{distance:.1f} | {ratio:.2f} | | | {half_axis:.1f} | {factor:.2f}"
        print(f"| median | | | {medians} | | {beside[0]:.1f} m, {beside[1]:.2f} |")
        for release in RELEASES:
            tables, truths = chilbolton(data, release, folder)
            cost, result = pdeopt_run(write_study(folder, tables))
            for truth in truths:
                found = f"{result['verdict']} | {len(result['sources'])} | {Score.of(result, truth)} | {cost.cpu:.1f}"
                print(f"| Chilbolton {release} | {found} | |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
