"""Seeded damage to bytes, to tables and to study files. Each function returns a changed copy."""

import copy
import datetime
import re
from random import Random
from typing import Any

type Grid = list[list[str]]

# fmt: off
NUMBERS = ["0", "-0", "-1", "1e-320", "1e-99", "1e-12", "1e12", "-1e12", "1e99", "-1e99", "1e308", "1e400", "inf",
           "nan", "-9999", "361", "2147483648", "9" * 25]
WORDS = ["", " ", "ND", "<", "<0", "calm", "NNE", "true", "Total", "é", "=1+1", '"', "1,5", "1.2.3", "a" * 300]
TIMES = ["0001-01-01 00:00", "9999-12-31 23:59:59", "0001-01-01T00:00+14:00", "9999-12-31T23:59-12:00", "12:30",
         "2024-02-30 10:00", "2024-03-31 02:30", "2024-10-27 02:30", "1970-01-01", "2024-05-31 24:00", "01/02/03"]
UNITS = ["", "m", "ft", "km", "s", "h", "ns", "year", "ppm", "kg/h", "g/m3", "mol/s", "m/s", "degC", "degC/s", "dB",
         "%", "rad", "m/m", "m0", "1e300 m", "1e-320 s", "1e-300 ppm", "1e300 kg/h", "0 m", "Ym9 " * 9, "ym9/m8",
         "1/s", "hhmm", "UTC", "Europe/Berlin", "days since 0001-01-01", "years since 9999-01-01", "m " * 150,
         "dimensionless", "nan", "delta_degC", "kg/h/h", "pi"]
PIECES = [*',;\t\n\r" .-<>()[]=*$#/\0', *NUMBERS]
VALUES = [0, -1, 1, 2, 0.5, 1e-320, 1e-99, 1e-12, 1e12, 1e99, 1e300, -1e300, 2**63 - 1, float("inf"), float("nan"),
          True, False, "", "auto", "x", "t", "1/0", "speed", "\0", "../", "a" * 300, "drifting", "log", "end", ",",
          "EPSG:32632", "EPSG:4326", "EPSG:2263", "EPSG:3857", "EPSG:3031", "+proj=ortho", "America/Chicago", "Etc/",
          "-23:59", 'sensor == "A"', 't > "2024-05-31"', "value in (1, 2)", [], [[]], [0, 0], [1, 2, 3, 4], ["a", 1],
          [[0, 0], [0, 0]], [[-1e12, -1e12], [1e12, 1e12]], [[0, 0, 0], [1, 1, 1]], {}, {"x": "y"}, {"t": ""},
          {"fit": []}, {"fit": [1, 2]}, {"fit": [1e-300, 1e300]}, {"value": 1e300, "sigma": "999%"},
          {"value": 1e-320, "sigma": 1}, {"file": 3}, datetime.date(2024, 5, 31), datetime.time(1),
          datetime.datetime.min, datetime.datetime.max.replace(tzinfo=datetime.UTC)]
# fmt: on


def damaged_bytes(data: bytes, rng: Random) -> bytes:
    """Cut the end off, flip a bit, double or drop a stretch, insert a piece of syntax, or replace a number."""
    at = rng.randrange(len(data))
    end = at + rng.choice([1, 1, 4, 30, 500])
    match rng.randrange(7):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        case 2:
            return data[:end] + data[at:]
        case 3:
            return data[:at] + data[end:]
        case 4:
            return data[:at] + rng.choice(PIECES).encode() + data[at:]
    number = rng.choice(list(re.finditer(rb"[\d.]+|\Z", data)))
    return data[: number.start()] + rng.choice(NUMBERS).encode() + data[number.end() :]


def damaged_grid(grid: Grid, rng: Random) -> Grid:
    """Change a whole row or column of a table whose first row is its header."""
    header, *rows = grid = copy.deepcopy(grid)
    row, column, other = rng.randrange(len(grid)), rng.randrange(len(header)), rng.randrange(len(header))
    match rng.randrange(9):
        case 0:
            del grid[row]
        case 1:
            grid.insert(rng.randrange(len(grid)), grid[row])
        case 2:
            return grid[: rng.choice([1, 2, 3])]
        case 3:
            return [each[:column] + each[column + 1 :] for each in grid]
        case 4:
            header[column], header[other] = header[other], header[column]
        case 5:
            header[column] = rng.choice([header[other], *WORDS, "sigma", "weight", "date", "hour", "x2", "lod"])
        case 6 | 7:
            header[column] = f"{header[column].partition('(')[0]} ({rng.choice(UNITS)})"
        case 8:
            text = odd_cell(rng)
            for each in rows:
                each[column] = text
    return grid


def odd_cell(rng: Random) -> str:
    return rng.choice([*NUMBERS, *WORDS, *TIMES])


def damaged_study(document: dict[str, Any], keys: dict[str, list[str]], rng: Random) -> dict[str, Any]:
    """Drop, swap or replace a value at any depth, or add one of the `keys` that each table may have."""
    document = copy.deepcopy(document)
    places = _places(document)
    (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
    value = copy.deepcopy(rng.choice(VALUES))
    match rng.randrange(8):
        case 0:
            del holder[key]
        case 1:
            holder[key], other[other_key] = copy.deepcopy((other[other_key], holder[key]))
        case 2 | 3:
            holder[key] = value
        case 4:
            table, key = rng.choice([("readings", "unit"), *(("units", key) for key in keys["units"])])
            document.setdefault(table, {})[key] = rng.choice(UNITS)
        case _:
            table = rng.choice([name for name in keys if name in document or rng.random() < 0.2])
            document.setdefault(table, {})[rng.choice(keys[table])] = value
    return document


def _places(holder: Any) -> list[tuple[Any, Any]]:
    keys = holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ()
    return [place for key in keys for place in [(holder, key), *_places(holder[key])]]
