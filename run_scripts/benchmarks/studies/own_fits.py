"""How often the 95% intervals of a user's own model hold the truth. The tests use its models too.

Usage: own_fits.py [FITS], for so many noisy fits of each kind. Each is a whole `pdeopt.run` of a model file.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI

import pdeopt
from pdeopt.problems import Dirichlet, Misfit, Parameter, PdeProblem, Prior, TimeSteps

FIRST_SEED = 500  # The tests use lower ones.
# For each kind: the true parameters, and the options of its Misfit.
KINDS: dict[str, tuple[dict[str, float], dict[str, Any]]] = {
    "nonlinear, with sigma": ({"k": 0.7, "beta": 1.5}, {}),
    "nonlinear, without sigma": ({"k": 0.7, "beta": 1.5}, {}),
    "in time, with a background for each sensor": ({"k": 0.3, "q": 2.0}, {"background": "per-sensor"}),
    "log, with a prior": ({"k": 0.7, "q": 2.0}, {"misfit": "log"}),
    "robust, with outliers": ({"k": 0.7, "beta": 1.5}, {"misfit": "robust"}),
}


def model(comm: MPI.Comm, kind: str, seed: int, values: Any = None) -> PdeProblem:
    """Return the fit of one kind to these values, or else to noisy ones of the true parameters."""
    rng, (truth, options) = np.random.default_rng(seed), KINDS[kind]
    points, times, timed = rng.uniform(0.15, 0.85, (24, 2)), None, "in time" in kind
    if timed:
        points, times = np.tile(points[:4], (8, 1)), np.repeat(np.linspace(0.05, 0.5, 8), 4)
    sigma = np.full(len(points), 0.005)
    if values is None:
        with model(comm, kind, seed, values=1.0) as exact:
            values = exact.predict(list(truth.values())).values[: len(points)]
        sigma = 0.03 * values if "log" in kind else sigma
        values = values + sigma * rng.standard_normal(len(points)) + (np.tile(rng.uniform(0, 1, 4), 8) if timed else 0)
        values[:2] += 0.5 * ("outliers" in kind)

    msh = mesh.create_unit_square(comm, 8, 8)
    V = fem.functionspace(msh, ("Lagrange", 1))
    u, previous, v = fem.Function(V), fem.Function(V), ufl.TestFunction(V)
    k, other = Parameter(msh, "k", 0.05, 10, log=True), Parameter(msh, list(truth)[1], 0, 8)
    conductivity, source = (k * (1 + other * u), 10) if "beta" in truth else (k, other)
    F = (conductivity * ufl.dot(ufl.grad(u), ufl.grad(v)) - source * v + timed * (u - previous) / 0.05 * v) * ufl.dx
    given = sigma if "with sigma" in kind or "prior" in kind else None
    objective: Any = Misfit(u, points=points, values=values, times=times, sigma=given, **options)
    if "prior" in kind:  # The readings give q/k alone, and what is known of k is itself a noisy measurement.
        objective += Prior(ufl.ln(k), np.log(truth["k"]) + 0.05 * np.random.default_rng([seed, 1]).normal(), 0.05)
    wall = Dirichlet(0, lambda x: np.full(x.shape[1], True))
    return PdeProblem(F, u, [wall], objective, time=TimeSteps(previous, 0.05, 10) if timed else None)


def fit(folder: Path, kind: str, seed: int, **options: Any) -> dict[str, Any]:
    path = folder / f"fit{seed}.py"
    path.write_text(f"from own_fits import model\n\ndef build(comm):\n    return model(comm, {kind!r}, {seed})\n")
    return pdeopt.run(path, folder / f"fit{seed}", **{"quiet": True, "report": False} | options)


def held(result: dict[str, Any], kind: str) -> list[bool]:
    """Return whether each interval holds its true value."""
    intervals = result["parameter_interval"]
    return [intervals[name][0] <= true <= intervals[name][1] for name, true in KINDS[kind][0].items()]


def main(fits: int = 40) -> None:
    print("| model | intervals that hold the truth | verdicts that are `explained` |\n|---|---|---|")
    everything = []
    for number, kind in enumerate(KINDS):  # Each has its own seeds, so that all the fits are independent.
        with tempfile.TemporaryDirectory() as folder:
            results = [fit(Path(folder), kind, FIRST_SEED + number * fits + i) for i in range(fits)]
        everything += (holds := [held(result, kind) for result in results])
        explained = sum(result["verdict"] == "explained" for result in results)
        print(f"| {kind} | {np.mean(holds):.1%} | {explained} of {fits} |", flush=True)
    print(f"| all {len(everything)} fits | {np.mean(everything):.1%} | |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
