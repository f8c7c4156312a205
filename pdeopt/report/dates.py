"""The times of a record as dates, on the clock that its table was written in."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np

from pdeopt.report.results import Picture

DAY = 86_400  # seconds


def on_site_clock(seconds: np.ndarray, picture: Picture) -> np.ndarray:
    """Return the seconds since 1970 that a clock in the record's zone counts."""
    return seconds + np.nan_to_num(picture.get("utc_offset", 0))


def zone_name(picture: Picture) -> str:
    """Return a name such as "UTC+02:00", or nothing if the timestamps have no zone."""
    offset = float(picture.get("utc_offset", np.nan))
    return "" if np.isnan(offset) else str(timezone(timedelta(seconds=offset)))


def period(picture: Picture) -> str:
    """Return when the readings begin and end, or nothing if they have no timestamps."""
    if not picture.get("timestamps", False):
        return ""
    ends = on_site_clock(picture["period"], picture)
    first, last = (datetime.fromtimestamp(seconds, UTC) for seconds in ends)
    return f"{first.day} {first:%B %Y, %H:%M} to {last.day} {last:%B %Y, %H:%M} {zone_name(picture)}".strip()
