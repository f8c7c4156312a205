"""Timestamps that are written as numbers. Each function gives seconds since 1970."""

import numpy as np

DAY = 86400
YEARS = (1900, 2100)
UNIX = (6e8, 4.1e9)  # seconds: the years 1989 to 2099
# A model's own time starts at 0, so readings that all lie within a tenth of their size are from a calendar.
UNIX_SPREAD = 0.1


def from_calendar(year: np.ndarray, month: np.ndarray | float, day: np.ndarray | float) -> np.ndarray:
    """The start of each day, or NaN where there is no such day."""
    valid = _whole(year, *YEARS) & _whole(month, 1, 12) & _whole(day, 1, 31)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(int).astype("datetime64[M]")
    first, following = (each.astype("datetime64[D]").astype(int) for each in (months, months + np.timedelta64(1, "M")))
    return np.where(valid & (day <= following - first), (first + day - 1) * DAY, np.nan)


def from_clock(hour: np.ndarray | float, minute: np.ndarray | float = 0, second: np.ndarray | float = 0) -> np.ndarray:
    """The time of day, or NaN where it is none. 24:00 ends a day."""
    seconds = 3600 * hour + 60 * minute + second
    valid = (hour >= 0) & (minute >= 0) & (minute < 60) & (second >= 0) & (second < 61) & (seconds <= DAY)
    return np.where(valid, seconds, np.nan)


def from_compact(numbers: np.ndarray) -> np.ndarray | None:
    """Read YYYYMMDD, with HH, HHMM or HHMMSS behind it, if all of the numbers are of one such form."""
    low, high = numbers.min(), numbers.max()
    for clock_digits in (0, 2, 4, 6):
        if YEARS[0] <= low / 10 ** (4 + clock_digits) and high / 10 ** (4 + clock_digits) < YEARS[1]:
            if clock_digits < 6 and (numbers % 1).any():
                return None
            date, clock = np.divmod(numbers * 10 ** (6 - clock_digits), 1e6)
            seconds = from_calendar(date // 1e4, date // 100 % 100, date % 100)
            seconds += from_clock(clock // 1e4, clock // 100 % 100, clock % 100)
            return None if np.isnan(seconds).any() else seconds
    return None


def from_unix(numbers: np.ndarray) -> np.ndarray | None:
    """Read seconds since 1970, or milli-, micro- or nanoseconds, if the numbers are of that size."""
    low, high = numbers.min(), numbers.max()
    for per_second in (1, 1e3, 1e6, 1e9):
        if UNIX[0] <= low / per_second and high / per_second < UNIX[1] and high - low < UNIX_SPREAD * low:
            return numbers if per_second == 1 else (numbers / per_second).round(6)
    return None


def _whole(values: np.ndarray | float, low: int, high: int) -> np.ndarray:
    return np.clip(np.floor(values), low, high) == values
