"""Checking the settings and sizes that a user gives to a method."""

from collections.abc import Callable
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from pdeopt.engine.acquisition import ACQUISITIONS
from pdeopt.errors import InputError, suggest

MOST_POINTS = 10_000  # proposed at once. Each is compared with those that are pending, so more would take minutes.


def require_size(what: str, count: object, least: int, most: int) -> None:
    if not isinstance(count, Integral) or not least <= int(count) <= most:
        raise InputError(f"{what} is {count!r}; give a whole number from {least} to {most:,}")


def seeded[T](make: Callable[[Any], T], seed: Any) -> T:
    """Return what NumPy makes of a user's seed, such as a generator, or refuse the seed."""
    try:
        return make(seed)
    except (TypeError, ValueError):
        raise InputError(f"seed is {seed!r}; give a whole number, 0 or more") from None


def checked(changes: dict[str, Any], settings: Any) -> dict[str, Any]:
    """The changes, if each names a field of the dataclass `settings` and is fit for it."""
    types = {field.name: field.type for field in fields(settings)}
    for name, value in changes.items():
        if name not in types:
            raise InputError(f"unknown setting {name!r}; {suggest(name, types)}")
        if advice := _advice(name, value, whole=types[name] is int):
            raise InputError(f"the setting {name} is {value!r}; {advice}")
    require_size("the setting initial", changes.get("initial", 0), 0, MOST_POINTS)
    return changes


def _advice(name: str, value: Any, whole: bool) -> str | None:
    if name == "acquisition":
        return None if isinstance(value, str) and value in ACQUISITIONS else suggest(str(value), ACQUISITIONS)
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if is_number and value >= 0 and (value < np.inf or name == "gamma"):
        return None
    return f"give {'a whole' if whole else 'a finite'} number, 0 or more"
