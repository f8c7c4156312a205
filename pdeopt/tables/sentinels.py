"""The numbers that loggers write for no reading."""

from collections.abc import Iterable

import numpy as np

# Taken for a measurement only if `missing = []` says so.
ALWAYS_SUSPECT = [-999, -999.9, -999.99, -9999, -9999.9, -99999]
CODES = [*ALWAYS_SUSPECT, -99, -99.9, -99.99, -999.999, -9999.99, -99999.9, -999999, -9999999]
CODES += [-6999, -7999, -7777, -8888, -32767, -32768, -1e30, -1e34]
# A weight or a pressure may well be one of these, so they count only among readings, and in the wind.
HIGH_CODES = [6999, 7999, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 1e20, 1e30, 9.96921e36, 9.969209968386869e36]
WIND_CODES = [*HIGH_CODES, -9, -9.9, -9.99, 99.9, 99.99, 990, 999, 999.9]
# A measured value has others of its size in the column. A code has none within this factor.
NEIGHBOURHOOD = 2


def isolated_codes(values: np.ndarray, codes: Iterable[float]) -> list[float]:
    """Those of the codes that occur among the values, and are far from all that are no code."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    present = [code for code in codes if low <= code <= high and (values == code).any()]
    if not present:
        return []
    others = values[~np.isin(values, present)]
    with np.errstate(under="ignore"):
        return [c for c in present if not ((others / c > 1 / NEIGHBOURHOOD) & (others / c < NEIGHBOURHOOD)).any()]
