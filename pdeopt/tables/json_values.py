"""Results in the types that JSON has."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def as_json(item: Any) -> Any:
    """Return the item with lists for arrays, and None for a number that is not finite."""
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, Mapping):
        return {key: as_json(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [as_json(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
