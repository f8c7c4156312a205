"""What a column's header means, whatever its letter case, punctuation and unit."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

SYNONYMS = {
    "sensor": ["sensor_id", "sensor_name", "station", "beam", "name"],
    "value": ["concentration", "conc", "reading"],
    "sigma": ["std", "sd", "stdev", "std_dev", "standard_deviation", "σ"],
    "detection_limit": ["lod"],
    "t": ["time", "timestamp", "datetime", "date_time"],
    "x": ["easting"],
    "y": ["northing"],
    "z": ["height"],
    **{f"latitude{end}": [f"lat{end}"] for end in ("", 0, 1, 2)},
    **{f"longitude{end}": [f"lon{end}", f"long{end}", f"lng{end}"] for end in ("", 0, 1, 2)},
    "speed": ["wind_speed", "windspeed", "ws"],
    "direction": ["wind_direction", "wind_dir", "dir", "wd"],
    **{
        f"v{axis}": [f"v_{axis}", f"u{axis}", f"u_{axis}", f"velocity_{axis}", f"wind_{axis}", f"velocity{i}", letter]
        for i, (axis, letter) in enumerate(zip("xyz", "uvw", strict=True))
    },
}

# A unit that is not in brackets is told from the rest of a name, as in speed_m_s, by being made of these.
_UNIT = (
    r"(?:[kcmμun]?(?:m|g|l|mol)[123]?|ft|feet|met(?:er|re)s?|s1?|sec|seconds|min|h"
    r"|deg|degrees|rad|pp[mbt]v?|mps|kmh|mph|knots|utc)"
)
_SUFFIX = re.compile(rf"(.+?)_(?:in_)?({_UNIT}(?:_(?:per_)?{_UNIT}){{0,2}})")
_BRACKETS = re.compile(r"(.+?)[(\[](.*)[)\]]")
_SAME_UNIT = dict.fromkeys(["meter", "meters", "metre", "metres"], "m") | {"foot": "ft", "feet": "ft"}
MAX_HEADER = 200  # characters that count
SUMMARY = r"(?i:(?:grand |sub)?totals?|sum|summe|gesamt|mean|average):?$"  # the label of a row that is not data
NEEDS_APOSTROPHE = rf"[=+\-@']|{SUMMARY}"  # the start of text that is written behind one, to stay text


@dataclass(frozen=True)
class Header:
    text: str  # "Wind Speed (m/s)"
    key: str  # "wind_speed_m_s"
    stem: str  # "wind_speed"
    unit: str  # "m_s"

    @classmethod
    def of(cls, cell: str, unit: str = "") -> "Header":
        text = cell.strip()[:MAX_HEADER]
        plain = key(text)
        match = _BRACKETS.fullmatch(text) or _SUFFIX.fullmatch(plain)
        stem, unit = match.groups() if match else (text, unit)
        unit = key(unit)
        return cls(text, plain, key(stem), _SAME_UNIT.get(unit, unit))


def key(text: str) -> str:
    """What all spellings of a name have in common: "Beam 1 (ppm)" gives "beam1_ppm"."""
    words = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", text).casefold())
    return re.sub(r"(?<=[a-z])_(?=\d)", "", words).strip("_")


def spellings(names: Iterable[str]) -> set[str]:
    return {spelling for name in names for spelling in (key(name), *SYNONYMS.get(name, ()))} - {""}
