"""Units as headers write them, and the conversion between two of them.

Spellings are compared here, and pint converts. It takes a third of a second to start, so it is asked only about units
that differ, and not about the few that every study in the open air has.
"""

import math
import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

_SPELLINGS = {
    "m": "meter meters metre metres",
    "km": "kilometer kilometers kilometre kilometres",
    "ft": "foot feet",
    "ftUS": "ftus usft",
    "mi": "mile miles",
    "s": "sec secs second seconds",
    "min": "mins minute minutes",
    "h": "hr hrs hour hours",
    "d": "day days",
    "deg": "degree degrees degs degt degn deg_true grad ° °t °n ø",  # Grad is German; the gradian is written gon
    "rad": "radian radians",
    "knot": "knots kts knt",
    "ppm": "ppm ppmv",
    "ppb": "ppb ppbv",
    "ppt": "ppt pptv",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
_USUAL = {  # Each symbol's size, and the base unit that it is a multiple of.
    **{symbol: (size, "g") for symbol, size in {"kg": 1e3, "g": 1.0, "mg": 1e-3, "ug": 1e-6}.items()},
    **{"m": (1.0, "m"), "s": (1.0, "s"), "min": (60.0, "s"), "h": (3600.0, "s"), "mol": (1.0, "mol")},
    **{"ppm": (1e-6, ""), "ppb": (1e-9, "")},
}
_NOT_IN_PINT = ["ppb = 1e-9", "ppt = 1e-12", "ftUS = survey_foot", "gon = grade"]
_PHRASES = {
    r"[(\[\])]": " ",
    r"\s(?:at|@)\s.*|[,;](?!\d).*": "",  # m/s at 10 m
    r"(?i)(?<![a-z])(?:dry|wet|true|from|north|compass|clockwise|avg|mean|0-3(?:59|60))(?![a-z])": " ",
    r"(?<!\S)(?:[A-Z]\d?)+\d[A-Z]*(?![^\s/])(?<![ /]M\d)": " ",  # the gas, in kg CH4/h
    r"(?i)\b(?:10'?s|tens)\b(?: of)?": "10 ",
    r"(?i)\b(?:1/10|tenths?)\b(?: of)?(?: an?\b)?": "0.1 ",
    r"(?i)[ _]per[ _]": "/",
    r"(?i)\b(?:us[ _-]?)?survey[ _]f(?:oo|ee)?t|\bus[ _-]f(?:oo|ee)?t": "ftUS",
    r"(?i)\bnautical[ _]miles?": "nmi",
    r"(?i)(?:°|\bdeg(?:rees?)?)[ _]?([CF])\b": lambda match: f"deg{match[1].upper()}",
    r"10(?:\^|\*\*)([+-]?\d+)": r"1e\1",
    "μ": "u",
    "−": "-",
}
_MULTIPLE = re.compile(r"\d*[.,]?\d+(?:[eE][+-]?\d+)?")
_FACTOR = re.compile(r"[\s_.·⋅*]*(/)?\s*((?:[^\W\d_]|[%°])+)(?:\^|\*\*)?([+-]?\d)?[\s_]*")
SAME = 1e-12  # pint's factors between equal units are off by some roundings
MAX_POWERS = 20  # The sum of a unit's powers, without their signs. J/(mol K), spelt in base units, has 7.
MAX_FACTOR = 1e40  # between two units, either way. From a mass to molecules it is about 1e26.


@dataclass(frozen=True)
class Unit:
    """A product of symbols, such as m s⁻¹. Without any, it stands for a unit that is not known."""

    powers: tuple[tuple[str, int], ...] = ()
    multiple: float = 1.0

    @classmethod
    @lru_cache(4096)  # The columns of a wide table repeat one unit.
    def of(cls, text: str) -> Self:
        """Read "m/s", "m s-1", "metres per second" or "0.1 m/s". Other text becomes one symbol, which pint lacks."""
        rest = unicodedata.normalize("NFKC", text.replace("º", "°"))
        for pattern, replacement in _PHRASES.items():
            rest = re.sub(pattern, replacement, rest)  # type: ignore[call-overload]
        rest = rest.strip(" _-#")
        number = _MULTIPLE.match(rest)
        at, sign, powers = number.end() if number else 0, 1, []
        while factor := _FACTOR.match(rest, at):
            at, sign = factor.end(), -1 if factor[1] else sign
            powers.append((_SYMBOLS.get(factor[2].lower(), factor[2]), sign * int(factor[3] or 1)))
        multiple = float(number[0].replace(",", ".")) if number else 1.0
        is_plain = at == len(rest) and sum(abs(power) for _, power in powers) <= MAX_POWERS
        if not is_plain or not _is_moderate(multiple) or (multiple != 1 and not powers):
            return cls(((text.strip(), 1),))
        return cls(tuple(powers), multiple)

    def __bool__(self) -> bool:
        return bool(self.powers)

    def __mul__(self, other: Self) -> Self:
        powers = dict.fromkeys((symbol for symbol, _ in self.powers + other.powers), 0)
        for symbol, power in self.powers + other.powers:
            powers[symbol] += power
        return type(self)(tuple(item for item in powers.items() if item[1]), self.multiple * other.multiple)

    def __pow__(self, exponent: int) -> Self:
        powers = tuple((symbol, power * exponent) for symbol, power in self.powers if exponent)
        return type(self)(powers, self.multiple**exponent)

    def __str__(self) -> str:
        def spelt(symbol: str, power: int) -> str:
            return symbol + {1: "", 2: "²", 3: "³"}.get(power, f"^{power}")

        above = [f"{self.multiple:.12g}"] * (self.multiple != 1) + [spelt(s, p) for s, p in self.powers if p > 0]
        below = [spelt(symbol, -power) for symbol, power in self.powers if power < 0]
        return "/".join([" ".join(above) or "1", *below]) if self else ""


METRE, SECOND, DEGREE = (Unit(((symbol, 1),)) for symbol in ("m", "s", "deg"))


class Conversion(NamedTuple):
    """new = factor * old + offset. Only temperatures have an offset."""

    factor: float = 1.0
    offset: float = 0.0


def conversion(old: Unit, new: Unit) -> Conversion | None:
    """Return None if the units differ, and either is unknown or no straight line leads from one to the other."""
    if old.powers == new.powers:
        return Conversion(old.multiple / new.multiple)
    found = _between_usual(old, new) if old and new and _is_usual(old) and _is_usual(new) else _by_pint(old, new)
    if found is None or not _is_moderate(factor := found.factor * old.multiple / new.multiple):
        return None
    return Conversion(1.0 if abs(factor - 1) < SAME else factor, found.offset / new.multiple)


def is_known(unit: Unit) -> bool:
    return _is_usual(unit) or _in_pint(unit) is not None


def _is_usual(unit: Unit) -> bool:
    return all(symbol in _USUAL for symbol, _ in unit.powers)


def _is_moderate(factor: float) -> bool:
    return 1 / MAX_FACTOR <= factor <= MAX_FACTOR


def _between_usual(old: Unit, new: Unit) -> Conversion | None:
    """Convert between the symbols alone, without the units' multiples. So does `_by_pint`."""
    ratio = math.prod((_in_base(*power) for power in (old * new**-1).powers), start=Unit())
    return None if ratio else Conversion(ratio.multiple)


def _by_pint(old: Unit, new: Unit) -> Conversion | None:
    source, target = _in_pint(old), _in_pint(new)
    if source is None or target is None:
        return None
    registry = _registry()
    # To pint both an angle and a fraction have no dimension, but their root units differ.
    if registry.get_root_units(source)[1] != registry.get_root_units(target)[1]:
        return None
    with np.errstate(all="ignore"):
        zero, one, two = (float(registry.convert(value, source, target)) for value in (0.0, 1.0, 2.0))
    return Conversion(one - zero, zero) if math.isclose(two - one, one - zero) else None  # dB is not linear


def _in_base(symbol: str, power: int) -> Unit:
    size, base = _USUAL[symbol]
    return Unit(((base, power),) if base else (), size**power)


def _in_pint(unit: Unit) -> Any:
    """Only single names are looked up, so that no text of the user's is evaluated."""
    import pint

    registry = _registry()
    try:
        names = [(registry.get_name(symbol), power) for symbol, power in unit.powers]
        product = math.prod((registry.Unit(name) ** power for name, power in names), start=registry.Unit(""))
        size, root = registry.get_root_units(product)
        registry.convert(1.0, product, root)  # fails for a product such as degC/s
    except (pint.PintError, OverflowError):
        return None
    return product if _is_moderate(size) else None


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    for definition in _NOT_IN_PINT:
        registry.define(definition)
    return registry
