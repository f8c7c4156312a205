"""The settings of a method: a frozen dataclass, overridden by name with every value checked."""

from dataclasses import fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from pdeopt.engine.acquisition import ACQUISITIONS
from pdeopt.errors import InputError, suggest


def override[S](preset: S, changes: dict[str, Any]) -> S:
    """The preset with the user's changes. A new value has the type of the old, and a number is not negative."""
    known = [field.name for field in fields(preset)]  # type: ignore[arg-type]
    for name, value in changes.items():
        if name not in known:
            raise InputError(f"unknown setting {name!r}; {suggest(name, known)}")
        if advice := _advice(name, value, getattr(preset, name)):
            raise InputError(f"the setting {name} is {value!r}; {advice}")
    return replace(preset, **changes)  # type: ignore[type-var]


def _advice(name: str, value: Any, default: Any) -> str | None:
    if name == "acquisition":
        return None if value in ACQUISITIONS else suggest(str(value), ACQUISITIONS)
    if isinstance(default, bool):
        return None if isinstance(value, bool | np.bool_) else "give true or false"
    kind, wanted = (Integral, "a whole number") if isinstance(default, int) else (Real, "a finite number")
    if name == "gamma" and isinstance(value, float) and value == np.inf:
        return None
    usable = isinstance(value, kind) and not isinstance(value, bool) and 0 <= float(value) < np.inf
    return None if usable else f"give {wanted}, 0 or more"
