"""The cases by name, `family-dimension`, in two halves that share no family and no seed.

Settings are chosen on the tuning half. The reporting half only measures.
"""

import json
import zlib
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import functions
import numpy as np
import pde_cases
from case import Case
from scipy.optimize import minimize

HALVES = {
    "tuning": {
        "branin": [2], "rosenbrock": [2, 5], "levy": [2], "styblinski": [2, 4], "rotated_styblinski": [3], "camel": [2],
        "beale": [2], "steep_valleys": [3], "trigonometric": [4], "wells": [6], "soft_maximum": [12], "cornered": [16],
        "breeze_control": [2, 6], "breeze_locate": [3, 6, 9],
    },
    "reporting": {
        "goldstein_price": [2], "waves": [3], "rippled_bowl": [3], "shekel": [4], "dixon_price": [5], "decays": [6],
        "powell": [8], "zakharov": [10], "springs": [20], "vortex_control": [4, 8], "vortex_locate": [6, 9],
    },
}  # fmt: skip
OUT = Path(__file__).resolve().parents[3] / "out" / "optimisers"


def names(half: str) -> list[str]:
    return [f"{family}-{d}" for family, dimensions in HALVES[half].items() for d in dimensions]


def seeds(half: str, count: int) -> range:
    first = 0 if half == "tuning" else 1000
    return range(first, first + count)


@cache
def case(name: str, seed: int) -> Case:
    family, dimension = name.split("-")
    flow, _, job = family.partition("_")
    make = partial(getattr(pde_cases, job), flow) if job in ("control", "locate") else getattr(functions, family)
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    made = make(int(dimension), rng)
    if made.minimum is not None:
        return made
    # A value at one point tells whether the stored minimum is still that of this function.
    key, store = f"{name}/{seed}/{made.evaluate(made.bounds @ [0.4, 0.6])[0]:.9g}", OUT / "minima.json"
    known = json.loads(store.read_text()) if store.exists() else {}
    if key not in known:
        known[key] = _lowest(made, rng)
        OUT.mkdir(parents=True, exist_ok=True)
        store.write_text(json.dumps(known))
    return replace(made, minimum=known[key])


def _lowest(made: Case, rng: np.random.Generator) -> float:
    """The best of many tight local searches in the unit cube. Above 10 dimensions the families are convex."""
    lower, width = made.bounds[:, 0], np.ptp(made.bounds, axis=1)

    def scaled(u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = made.evaluate(lower + u * width)
        return value, gradient * width

    d = len(lower)
    options = {"ftol": 1e-15, "gtol": 1e-10, "maxcor": 30}
    starts = rng.random((150 if d <= 10 else 3, d))
    return min(minimize(scaled, u, jac=True, bounds=[(0, 1)] * d, options=options).fun for u in starts)
