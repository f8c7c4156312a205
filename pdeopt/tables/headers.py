"""What a column's header means, whatever its letter case, punctuation and unit."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

SYNONYMS = {
    "sensor": ["sensor_id", "sensor_name", "station", "beam", "name"],
    "name": ["candidate", "source", "equipment"],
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
    r"|ms|minutes|hours|days|deg|degrees|rad|pp[mbt]v?|mps|kmh|kph|mph|knots|kts?|kn|utc|gmt)"
)
_SUFFIX = re.compile(rf"(.+?)_(?:in_)?({_UNIT}(?:_(?:per_)?{_UNIT}){{0,2}})")
_BRACKETS = re.compile(r"(.+?)[(\[](.*)[)\]]")
_REMARK = re.compile(r"[A-Za-z]: ")  # brackets with such a label, as in (S/N: 1234), hold no unit
MAX_HEADER = 200  # characters that count
SUMMARY = r"(?i:(?:grand |sub)?totals?|sum|summe|gesamt|mean|average):?$"  # the label of a row that is not data
NEEDS_APOSTROPHE = rf"[=+\-@']|{SUMMARY}"  # the start of text that is written behind one, to stay text


@dataclass(frozen=True)
class Header:
    text: str  # "Wind Speed (m/s)"
    key: str  # "wind_speed_m_s"
    stem: str  # "wind_speed"
    name: str  # "Wind Speed": all but the brackets
    unit: str  # "m/s", from the brackets or else from a row of units

    @classmethod
    def of(cls, cell: str, unit: str = "") -> "Header":
        text = cell.strip()[:MAX_HEADER]
        plain = key(text)
        if match := _BRACKETS.fullmatch(text):
            name, bracketed = match[1].strip(), re.split(r"[)\]]\s*[(\[]", match[2])[0].strip()
            return cls(text, plain, key(name), name, unit if _REMARK.search(bracketed) else bracketed)
        suffixed = _SUFFIX.fullmatch(plain)
        return cls(text, plain, suffixed[1] if suffixed else plain, text, unit.strip("[]() ")[:MAX_HEADER])

    @property
    def plain_name(self) -> str:
        """The name without its unit."""
        name = self.name.partition(",")[0].strip()
        return suffixed[1] if (suffixed := _SUFFIX.fullmatch(key(name))) else name

    @property
    def lead(self) -> str:
        """The key of what comes before a comma: "Wind Speed, mph" gives "wind_speed"."""
        return key(self.name.partition(",")[0])


@lru_cache(4096)
def key(text: str) -> str:
    """What all spellings of a name have in common: "Beam 1 (ppm)" gives "beam1_ppm"."""
    words = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", text).casefold())
    return re.sub(r"(?<=[a-z])_(?=\d)", "", words).strip("_")


def spellings(names: Iterable[str]) -> set[str]:
    return {spelling for name in names for spelling in (key(name), *SYNONYMS.get(name, ()))} - {""}
