"""A monitoring run's events.csv, and the arrays that its report is drawn from."""

from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.driver.files import FORMAT
from pdeopt.inference.events.background import Background
from pdeopt.readings.case import Case
from pdeopt.readings.timeline import Timeline
from pdeopt.readings.writing import write_table
from pdeopt.workflows.monitor_models import SiteModel
from pdeopt.workflows.site_arrays import site_arrays

MOST_STEPS = 6000  # Of the series. A page shows no more.


def write_events(folder: Path, entries: dict[str, Any], case: Case) -> None:
    """Write one row for each event, with the units in the header."""
    events, units = entries["events"], case.units | {"mass": entries["mass"]["unit"]}
    assert case.readings and case.readings.clock
    columns: dict[str, list] = {"event": list(range(1, len(events) + 1))}

    def add(header: str, quantity: str, values: list) -> None:
        columns[f"{header} ({unit})" if (unit := units.get(quantity)) else header] = values

    time = "" if case.readings.clock.timestamps else "time"
    for key, quantity in ("start", time), ("end", time), ("open", ""), ("source", ""), ("probability", ""):
        add(key, quantity, [event[key] for event in events])
    for i, axis in enumerate("xyz"[: case.readings.start.shape[1]]):
        add(axis, "length", [event["position"][i] for event in events])
    for key in ("latitude", "longitude") if case.study.site else ():
        add(key, "", [event[key] for event in events])
    for key in "strength", "mass":
        add(key, key, [event[key] for event in events])
        for i, end in enumerate(("low", "high")):
            add(f"{key}_{end}", key, [event[f"{key}_interval"][i] for event in events])
    for key in "earliest_start", "latest_end":
        add(key, time, [event[key] for event in events])
    for name in case.candidates.names if case.candidates else ():
        add(f"probability of {name}", "", [round(event["probabilities"][name], 4) for event in events])
    write_table(folder / "events.csv", columns)


def write_site(
    folder: Path,
    case: Case,
    timeline: Timeline,
    model: SiteModel,
    event_times: np.ndarray,
    times: np.ndarray,
    background: Background,
    fitted: np.ndarray,
    unseen: np.ndarray,
) -> None:
    """Write site.npz. A long record keeps the highest value of each run of steps, so that no peak is lost."""
    readings, site = case.readings, model.site
    assert readings is not None
    starts = np.arange(0, len(times), -(-len(times) // MOST_STEPS))
    measured = np.fmax.reduceat(np.where(background.faulty, np.nan, timeline.value), starts)
    series = {"measured": measured, "fitted": np.maximum.reduceat(background.level + fitted, starts)}
    series["background"] = background.level[starts]
    blind = np.add.reduceat(unseen[np.arange(len(times)) // timeline.block], starts, dtype=int)

    places = np.vstack([readings.start, readings.end, site.space.box])[:, :2]
    arrays: dict[str, Any] = site_arrays(case, site.space.box) | {
        "names": np.array(readings.names),
        "box": np.array([places.min(axis=0), places.max(axis=0)]),
        "series_time": times[starts],
        **{f"series_{name}": np.where(np.isnan(measured), np.nan, each) for name, each in series.items()},
        "series_unseen": 2 * blind > np.diff(starts, append=len(times))[:, None],
        "event_times": event_times,
    }
    arrays |= {} if site.candidates else {"region": site.space.box}
    np.savez(folder / "site.npz", format=FORMAT, **arrays)
