"""Dates and times as people write them. The machine's own time zone plays no part."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import cache

_MONTHS, _YEARS = ("%m", "%b", "%B"), ("%Y", "%y")
_DATES = {
    order: [layout.format(m=month, y=year) for month in _MONTHS for year in _YEARS]
    for order, layout in {"day-first": "%d {m} {y}", "month-first": "{m} %d {y}", "year-first": "{y} {m} %d"}.items()
}
_CLOCKS = [
    f"{hour}:%M{seconds}{suffix}"
    for hour, suffix in [("%H", ""), ("%I", "%p"), ("%H", "%z")]
    for seconds in (":%S", "", ":%S.%f")
]
_CLOCK = re.compile(r"(?<!\d)\d{1,2}:\d\d")


def readings_of(cells: list[str], order: str | None) -> dict[str, list[datetime | None]]:
    """The cells' moments under each order of day, month and year, as far as the first that is none."""
    with suppress(ValueError):
        return {"year-first": [datetime.fromisoformat(cell) for cell in cells]}
    day_of, clock_of = cache(_day), cache(_clock)

    def moments(order: str) -> list[datetime | None]:
        found: list[datetime | None] = []
        for cell in cells:
            split = match.start() if (match := _CLOCK.search(cell)) else len(cell)
            day, clock = day_of(cell[:split], order), clock_of(cell[split:])
            if day is None or clock is None:
                return [*found, None]
            found.append(datetime.combine(day, clock))
        return found

    return {each: moments(each) for each in ([order] if order else _DATES)}


def seconds(moment: datetime) -> float:
    """Since 1970. A moment without a zone is counted as it reads."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def kind(moment: datetime) -> str:
    """Times can be compared only with others of their kind."""
    return "timestamps with a time zone" if moment.tzinfo else "timestamps without a time zone"


def _day(text: str, order: str) -> date | None:
    text = re.sub(r"[\s/.,-]+", " ", re.sub(r"(?<=\d)T$", "", text)).strip()
    parsed = _parse(text, _DATES["year-first" if text[:4].isdigit() else order])
    return parsed.date() if parsed else None


def _clock(text: str) -> time | None:
    text = "".join(text.upper().split()).replace("UTC", "Z").replace(",", ".")
    with suppress(ValueError):
        return time.fromisoformat(text or "00:00")
    parsed = _parse(text, _CLOCKS)
    return parsed.timetz() if parsed else None


def _parse(text: str, formats: list[str]) -> datetime | None:
    for layout in formats:
        with suppress(ValueError):
            return datetime.strptime(text, layout)
    return None
