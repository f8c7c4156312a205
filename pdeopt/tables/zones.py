"""Time zones by name, and the moments that a zone's clock means."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from pdeopt.tables.groups import distinct

# Hours east of Greenwich. An abbreviation is one offset all year, as on a logger's clock. Those with several common
# meanings, such as CST and IST, are left out.
OFFSETS = {
    **{"UTC": 0, "GMT": 0, "UT": 0, "Z": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2},
    **{"EET": 2, "EEST": 3, "MSK": 3, "SAST": 2, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "NZST": 12, "NZDT": 13},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "HST": -10, "AKST": -9, "AKDT": -8},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}
_OFFSET = r"(?:UTC|GMT)? ?([+−-]) ?(\d\d?)(?::?([0-5]\d)|(\.\d+))?(?: ?H)?"
_IN_HEADER = [
    r"(?:Africa|America|Antarctica|Asia|Atlantic|Australia|Canada|Europe|Indian|Pacific|US|Etc)/[\w/+-]+",
    r"(?i:UTC|GMT) ?[+−-] ?\d[\d:.]*|(?<=[(\[ ])[+−-]\d\d:?\d\d",
    rf"(?<![A-Za-z])(?:(?i:{'|'.join(name for name in OFFSETS if len(name) > 2)})|Z|UT)(?![A-Za-z])",
    r"(?<![A-Za-z])[A-Z]{1,2}[SD]T(?<!LAST)(?![A-Za-z])|(?<=[(\[])[A-Z]{2,3}T(?=[)\]])",  # one that is not listed
]
QUARTER = 900  # seconds. Clocks change at whole quarters of an hour


def zone_named(name: str) -> tzinfo | None:
    """The zone of a name such as "CET", "UTC-08:00" or "Europe/Berlin", or None if it is not one clear zone."""
    name = name.strip()
    if name.upper() in OFFSETS:
        return timezone(timedelta(hours=OFFSETS[name.upper()]))
    if match := re.fullmatch(_OFFSET, name.upper()):
        hours = int(match[2]) + int(match[3] or 0) / 60 + float(match[4] or 0)
        return timezone(timedelta(hours=hours if match[1] == "+" else -hours)) if hours < 24 else None
    try:
        return ZoneInfo(name) if "/" in name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def zone_in_header(text: str) -> str:
    """The part of a header that names a zone, or nothing."""
    return next((match[0] for pattern in _IN_HEADER if (match := re.search(pattern, text))), "")


def in_utc(clock: np.ndarray, zone: tzinfo) -> np.ndarray:
    """Seconds since 1970 of the (n,) readings of a zone's clock, which are counted as if it were UTC.

    When the clocks go back, an hour comes twice. The record's own step back tells which is meant. The result is NaN
    where there is no such step, and for a time that the clocks skip.
    """
    if (fixed := zone.utcoffset(None)) is not None:
        return clock - fixed.total_seconds()
    first, quarter = distinct([clock // QUARTER], len(clock))
    moments = [datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=each) for each in clock[first].tolist()]
    before, after = (
        np.array([(zone.utcoffset(m.replace(tzinfo=zone, fold=fold)) or timedelta()).total_seconds() for m in moments])
        for fold in (0, 1)
    )
    offset = np.where(before == after, before, np.nan)[quarter]
    twice = np.flatnonzero((before > after)[quarter])
    for rows in np.split(twice, np.flatnonzero(abs(np.diff(clock[twice])) > 86400) + 1):
        steps = np.diff(clock[rows])
        back = np.flatnonzero(steps < 0 if (steps < 0).any() else steps == 0)
        if len(back) == 1:
            offset[rows] = np.where(np.arange(len(rows)) <= back[0], before[quarter[rows]], after[quarter[rows]])
    return clock - offset
