"""Dates and times as people write them. The machine's own time zone plays no part.

A long record has few distinct hours. So a timestamp is taken apart into its full hour, "31/05/2024 2:00 PM", which
Python reads, and the minutes and seconds past that.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache

import numpy as np

from pdeopt.tables.arrow import as_numpy, pa, pc
from pdeopt.tables.cells import TextCells
from pdeopt.tables.groups import first_rows
from pdeopt.tables.zones import zone_named

ZONED, UNZONED = "timestamps with a time zone", "timestamps without a time zone"
_MONTHS, _YEARS = ("%m", "%b", "%B"), ("%Y", "%y")
_DATES = {
    order: [layout.format(m=month, y=year) for month in _MONTHS for year in _YEARS]
    for order, layout in {"day-first": "%d {m} {y}", "month-first": "{m} %d {y}", "year-first": "{y} {m} %d"}.items()
}
_CLOCKS = ["%H:%M", "%I:%M%p", "%H:%M%z"]
_CLOCK = re.compile(r"(?<!\d)\d{1,2}:\d\d")
_NAMED_ZONE = re.compile(r"([\d:]+(?:[AP]M)?)([A-Z]{3,4}(?:[+-][\d:]+)?)")  # 14:00CEST, or 2:00PMGMT-8
_NO_MINUTES = re.compile(r"\d[\dW-]+[T ][\d.,]+ ?[+-]\d\d:")  # the first colon is the zone's: 20240531T1430+05:30
_PAST_THE_HOUR = r"^(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]?\d(?:[.,]\d+|:\d{3})?))?(?P<suffix>[^\d:.,].*)?$"


@dataclass(frozen=True)
class Moments:
    """Timestamps as read under one order of day, month and year, as far as the first that is none."""

    seconds: np.ndarray  # since 1970, or NaN. A moment without a zone is counted as it reads
    zoned: np.ndarray

    @property
    def readable(self) -> int:
        """How many come before the first that is no timestamp."""
        return int(np.append(np.isnan(self.seconds), True).argmax())

    @property
    def kind(self) -> str:
        """Times can be compared only with others of their kind."""
        return ZONED if self.zoned[0] else UNZONED


def read_moments(cells: TextCells, order: str | None) -> dict[str, Moments]:
    """Read compact cells under the given order of day, month and year, or else under each that could matter."""
    hours, past = _full_hours(cells.texts)
    texts, hour, past = hours.texts.to_pylist(), hours.index[cells.index], past[cells.index]
    as_they_come = np.argsort(first_rows(hour)).tolist()
    if all(text[:4].isdigit() for text in texts):
        order = "year-first"
    found = {}
    for each in [order] if order else _DATES:
        full = _read_hours(texts, as_they_come, each)
        found[each] = Moments(full.seconds[hour] + past, full.zoned[hour])
    return found


def _read_hours(texts: list[str], turns: list[int], order: str) -> Moments:
    """Read the texts in turn, up to the first that is no timestamp: trying each format on all would take minutes."""
    seconds, zoned = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    for i in turns:
        if (moment := _moment(texts[i], order)) is None:
            break
        seconds[i] = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        zoned[i] = moment.tzinfo is not None
    return Moments(seconds, zoned)


def _full_hours(texts: pa.StringArray) -> tuple[TextCells, np.ndarray]:
    """Each timestamp at its full hour, and the seconds past that.

    "31/05/2024 2:30:15 PM" has the head "31/05/2024 2" and the tail "30:15 PM", which gives the ending ":00 PM".
    """
    halves = pc.split_pattern(texts, ":", max_splits=1)
    pieces, offsets = TextCells.of(halves.values), as_numpy(halves.offsets)
    heads, tails = pieces[offsets[:-1]], pieces[offsets[1:] - 1].compact()
    has_tail = np.diff(offsets) == 2

    minutes, seconds, suffix = pc.extract_regex(tails.texts, _PAST_THE_HOUR).flatten()  # null where it fails
    past = np.where(has_tail, (60 * _number(minutes) + _number(seconds))[tails.index], 0)
    of_tails = pc.binary_join_element_wise(":00", suffix, "").fill_null(":unreadable")
    endings = TextCells.chained([TextCells.of([""]), TextCells.of(of_tails)])[np.where(has_tail, 1 + tails.index, 0)]

    return heads.joined(endings, ""), past


def _number(texts: pa.StringArray) -> np.ndarray:
    """Some loggers put a colon before the milliseconds."""
    pointed = pc.replace_substring(pc.replace_substring(texts, ",", "."), ":", ".")
    return as_numpy(pc.utf8_lpad(pointed, 1, "0").cast(pa.float64()))


def _moment(text: str, order: str) -> datetime | None:
    if _NO_MINUTES.match(text):
        return None
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    split = match.start() if (match := _CLOCK.search(text)) else len(text)
    ends_day = text.startswith("24:", split)
    day, clock = _day(text[:split], order), _clock("00" + text[split + 2 :] if ends_day else text[split:])
    if day is None or clock is None or (ends_day and day == date.max):
        return None
    return datetime.combine(day + timedelta(days=ends_day), clock)


@lru_cache(4096)
def _day(text: str, order: str) -> date | None:
    text = re.sub(r"[\s/.,-]+", " ", re.sub(r"(?<=\d)T$", "", text)).strip()
    parsed = _parse(text, _DATES["year-first" if text[:4].isdigit() else order])
    return parsed.date() if parsed else None


@lru_cache(4096)
def _clock(text: str) -> time | None:
    text = "".join(text.upper().split())
    if (named := _NAMED_ZONE.fullmatch(text)) and (zone := zone_named(named[2])):
        clock = _clock(named[1])
        return clock and clock.replace(tzinfo=zone)
    with suppress(ValueError):
        return time.fromisoformat(text or "00:00")
    parsed = _parse(text, _CLOCKS)
    return parsed.timetz() if parsed else None


def _parse(text: str, formats: list[str]) -> datetime | None:
    for layout in formats:
        with suppress(ValueError):
            return datetime.strptime(text, layout)
    return None
