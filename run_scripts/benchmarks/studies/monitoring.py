"""Monitoring: the METEC record, made-up weeks, and a made-up year that grows by a day. The tests use it too.

Usage: monitoring.py metec FOLDER | weeks [COUNT] | long | unlisted [COUNT] | year | example FOLDER
"""

import csv
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import made_up_site
import numpy as np
import tomli_w
from made_up_site import CANDIDATES, START, Leak, Site, random_leaks, simulate
from pyproj import Geod
from timing import pdeopt_run

from pdeopt import run

DAY, WEEK, YEAR = 1440, 7 * 1440, 365 * 1440
SURE = 0.9  # An event whose source has a higher probability is counted as sure.
EXAMPLE = [
    Leak(150, 390, "Tank", 3.0),
    Leak(600, 900, "Separator", 1.5),
    Leak(780, 1080, "Compressor", 4.0),
    Leak(1290, 1440, "Wellhead", 2.0),
]


class Release(NamedTuple):
    start: float  # s since 1970
    end: float
    source: str
    rate: float  # kg/h
    position: tuple[float, float]  # m
    visible: bool = True


def seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def metec_releases(folder: Path) -> list[Release]:
    origin = tomllib.loads((folder / "study.toml").read_text())["site"]["origin"]
    releases = []
    for row in csv.DictReader((folder / "releases.csv").read_text().splitlines()):
        ends = origin["longitude"], origin["latitude"], float(row["longitude"]), float(row["latitude"])
        bearing, _, distance = Geod(ellps="WGS84").inv(*ends)
        position = distance * np.sin(np.radians(bearing)), distance * np.cos(np.radians(bearing))
        releases.append(Release(seconds(row["start"]), seconds(row["end"]), row["group"], float(row["kg_h"]), position))
    return releases


def releases_of(site: Site) -> list[Release]:
    zero = seconds(f"{START}Z")
    return [
        Release(zero + 60 * first, zero + 60 * stop, name, rate, CANDIDATES[name][:2], visible)
        for (first, stop, name, rate), visible in zip(site.leaks, site.visible, strict=True)
    ]


def without_candidates(study: Path, folder: Path) -> Path:
    """Write a copy of the study that searches the default region."""
    tables = tomllib.loads(study.read_text())
    del tables["sources"]["candidates"]
    tables["readings"] |= {key: str(study.resolve().with_name(tables["readings"][key])) for key in ("file", "sensors")}
    (folder / "anywhere.toml").write_text(tomli_w.dumps(tables))
    return folder / "anywhere.toml"


def score(result: dict[str, Any], releases: list[Release], overlapping: bool = False) -> dict[str, Any]:
    """A release is scored by the event that overlaps it most or, if releases are `overlapping`, that lies nearest."""
    events, begin = result["events"], seconds(result["period"][0])
    overlap = np.reshape(
        [[min(r.end, seconds(e["end"])) - max(r.start, seconds(e["start"])) for e in events] for r in releases],
        (len(releases), len(events)),
    )
    pairs = []
    for release, row in zip(releases, overlap, strict=True):
        if release.visible and (row > 0).any():
            off = np.array([np.hypot(*np.subtract(event["position"][:2], release.position)) for event in events])
            best = np.lexsort((-row, off * overlapping, row <= 0))[0]
            pairs.append((release, events[best], off[best]))
    sure = [(e, row) for e, row in zip(events, overlap.T, strict=True) if (e["probability"] or 0) > SURE]
    return {
        "visible": sum(release.visible for release in releases),
        "found": len(pairs),
        "right source": sum(event["source"] == release.source for release, event, _ in pairs),
        "within 2x": sum(0.5 <= event["strength"] / release.rate <= 2 for release, event, _ in pairs),
        "interval holds": sum(e["strength_interval"][0] <= r.rate <= e["strength_interval"][1] for r, e, _ in pairs),
        "false": int((overlap <= 0).all(axis=0).sum()),
        "events": len(events),
        "sure": len(sure),
        "sure and right": sum(e["source"] in [releases[i].source for i in np.flatnonzero(row > 0)] for e, row in sure),
        "kg": result["mass"]["total"],
        "true kg": sum(r.rate * (r.end - max(r.start, begin)) / 3600 for r in releases),
        "m off": [off for _, _, off in pairs],
    }


def show(name: str, scores: list[dict[str, Any]], cpu: float) -> None:
    sums = {key: sum(each[key] for each in scores) for key in scores[0] if key != "m off"}
    off = np.median([off for each in scores for off in each["m off"]] or [np.nan])
    print(f"{name}: " + ", ".join(f"{key} {value:.4g}" for key, value in sums.items()), end="")
    print(f", median {off:.1f} m off, {cpu:.1f} s", flush=True)


def metec(folder: Path, data: str) -> None:
    study = Path(data, "study.toml")
    for name, file in ("candidates", study), ("anywhere", without_candidates(study, folder)):
        cost, result = pdeopt_run(file)
        show(name, [score(result, metec_releases(Path(data)))], cost.cpu)


def weeks(folder: Path, count: str = "10") -> None:
    """The seeds below 100 served to choose the method's constants."""
    for name, a_day in ("candidates", 3), ("no leaks", 0), ("anywhere", 3):
        scores, cpu = [], 0.0
        for seed in range(100, 100 + int(count)):
            rng = np.random.default_rng(seed)
            study = made_up_site.write(folder, site := simulate(rng, WEEK, random_leaks(rng, WEEK, a_day)))
            cost, result = pdeopt_run(without_candidates(study, folder) if name == "anywhere" else study)
            scores.append(score(result, releases_of(site), overlapping=True))
            cpu += cost.cpu / int(count)
        show(name, scores, cpu)


def long(folder: Path) -> None:
    """Each candidate in turn leaks 3 kg/h for ten days."""
    for seed, name in enumerate(CANDIDATES, 100):
        site = simulate(np.random.default_rng(seed), 10 * DAY, [Leak(0, 10 * DAY, name, 3)])
        _, result = pdeopt_run(made_up_site.write(folder, site))
        print(name, [event["source"] for event in result["events"]], f"{result['mass']['total']:.0f} of 720 kg")


def unlisted_sources(rng: np.random.Generator, count: int) -> Iterator[Site]:
    """In each day, a source inside the fence and at least 15 m from every candidate leaks 3 kg/h for five hours."""
    listed = np.array(list(CANDIDATES.values()))[:, :2]
    while count:
        place = rng.uniform([-45, -35], [45, 35])
        if np.linalg.norm(listed - place, axis=1).min() >= 15 and np.hypot(*place / [60, 50]) < 1:
            yield simulate(rng, DAY, [Leak(700, 1000, "unlisted", 3)], places={"unlisted": (*place, 2)})
            count -= 1


def unlisted(folder: Path, count: str = "60") -> None:
    """Such days, and as many with a candidate's leak in that source's place."""
    rng = np.random.default_rng(100)
    names = islice(cycle(CANDIDATES), int(count))
    listed = (simulate(rng, DAY, [Leak(700, 1000, name, 3)]) for name in names)
    for kind, sites in ("unlisted", unlisted_sources(rng, int(count))), ("listed", listed):
        tally: Counter[str] = Counter()
        for site in sites:
            with tempfile.TemporaryDirectory() as out:
                result = run(made_up_site.write(folder, site), out, report=False, quiet=True)
            named = [event for event in result["events"] if event["source"]]
            is_flagged, sure = len(named) < len(result["events"]), [e for e in named if e["probability"] > SURE]
            tally["seen"] += bool(result["events"])
            tally["flagged"] += is_flagged
            tally["flagged or warned"] += any("does not list" in warning for warning in result["warnings"])
            tally["named rightly"] += any(event["source"] == site.leaks[0].name for event in named)
            tally["not flagged, and named at over 90%"] += bool(sure) and not is_flagged
            tally["events named at over 90%"] += len(sure)
            tally["of which right"] += sum(event["source"] == site.leaks[0].name for event in sure)
        print(f"{count} {kind}:", dict(tally))


def year(folder: Path) -> None:
    rng = np.random.default_rng(100)
    site = simulate(rng, YEAR + DAY, random_leaks(rng, YEAR + DAY, 3), 20)
    for name, minutes in ("a year", YEAR), ("one more day", None):
        cost, result = pdeopt_run(made_up_site.write(folder, site, minutes), out=folder / "results")
        show(name, [score(result, releases_of(site), overlapping=True)], cost.cpu)
        print(f"{cost.megabytes} MB;", {stage["name"]: stage["seconds"] for stage in result["stages"]})


def example(_: Path, target: str) -> None:
    made_up_site.write(Path(target), simulate(np.random.default_rng(1), DAY, EXAMPLE))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        {"metec": metec, "weeks": weeks, "long": long, "unlisted": unlisted, "year": year, "example": example}[
            sys.argv[1]
        ](Path(place), *sys.argv[2:])
