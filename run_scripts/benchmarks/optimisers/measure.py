"""The other figures on LAGO in docs/benchmarks.md. Name those to measure, or none for all:

run_scripts/in-env python run_scripts/benchmarks/optimisers/measure.py values cost
"""

import argparse
import resource
import time
import timeit
import warnings
from dataclasses import fields
from functools import partial

import numpy as np
from case import Case
from catalogue import case, names, seeds
from contestants import cobyqa, lago, lago_on_residuals, least_squares
from scipy.linalg import cholesky
from scores import geometric_mean, print_table, run, solves

import pdeopt
from pdeopt.engine.lago import Lago
from pdeopt.engine.optimizer import METHODS
from pdeopt.engine.presets import PAPER, Preset


def departures() -> None:
    """Each departure of the default put back to the paper's way, alone, on the tuning half."""
    switches = [field.name for field in fields(Preset) if field.type is bool]
    for name in [None, "gamma", "initial", "nu", *switches]:
        preset = Preset(**{name: getattr(PAPER, name)}) if name else Preset()
        METHODS["altered"] = partial(Lago, preset=preset)
        count = 1 if name == "gamma" else 4  # with that, many runs spend their whole budgets
        runs = run(partial(lago, method="altered", budget=200), names("tuning"), seeds("tuning", count))
        hits = [bool(one["hit"]) for group in runs.values() for one in group]
        mean = geometric_mean(solves(runs).flat)
        print(f"{name or 'none'}: {mean:.1f} solves, {sum(hits)}/{len(hits)} hits", flush=True)


def gamma() -> None:
    """The paper's study of the selector, with its preset."""
    cases = ["branin-2", "rosenbrock-2", "levy-2", "styblinski-2", "breeze_control-2"]
    contestants = {f"γ = {g:g}": partial(lago, method="lago-paper", gamma=g) for g in (0.01, 1, 100, 1e4, np.inf)}
    print_table({label: run(contestant, cases, seeds("tuning", 5)) for label, contestant in contestants.items()})


def conditioning() -> None:
    """The condition number of the paper preset's kernel matrix, without its nugget, after its first whole descent."""
    for name in ("branin-2", "styblinski-2", "levy-2"):
        for nu in (0.0, 0.01, 0.1):
            numbers = []
            for seed in seeds("tuning", 5):
                problem = case(name, seed)
                optimizer = pdeopt.Optimizer(problem.bounds, "lago-paper", seed, nu=nu, gamma=np.inf)
                while not optimizer._strategy.pool.ended:
                    step(optimizer, problem)
                numbers.append(np.linalg.cond(optimizer._strategy.explorer.process().correlation()))
            print(f"{name}, ν = {nu}: median {np.median(numbers):.0e}", flush=True)


def residuals() -> None:
    """Calls of the residuals or the Jacobian, on localisation with 2 to 5 sources."""
    cases = [f"vortex_locate-{3 * count}" for count in range(2, 6)]
    contestants = {method: partial(least_squares, method=method) for method in ("trf", "dogbox")}
    contestants = {"lago": lago_on_residuals, "lago, blocks": partial(lago_on_residuals, blocks=True)} | contestants
    print_table({label: run(contestant, cases, seeds("fresh", 20)) for label, contestant in contestants.items()})


def values() -> None:
    """Without gradients."""
    cases = [name for name in names("fresh") if int(name.split("-")[1]) <= 6]
    contestants = {"lago": partial(lago, jac=None, budget=400), "COBYQA": cobyqa}
    print_table({label: run(one, cases, seeds("fresh", 3), 400) for label, one in contestants.items()})


def cost() -> None:
    """The optimiser's own CPU time for each evaluation, beside a Cholesky factorisation of order 1000."""
    matrix = np.eye(1000) + 1.0
    factorise = partial(cholesky, matrix, check_finite=False)
    yardstick = min(timeit.repeat(factorise, timer=time.process_time, number=1, repeat=30))
    print(f"one factorisation: {1e3 * yardstick:.1f} ms")
    for name, method, count in (("wells-6", "lago", 1), ("rippled_bowl-30", "lago", 1), ("wells-6", "ssei", 20)):
        problem = case(name, 0)
        optimizer, times = pdeopt.Optimizer(problem.bounds, method), []
        for _ in range(10):
            start = time.process_time()
            for _ in range(100 // count):
                step(optimizer, problem, count)  # the formula's share is under 1%
            times.append(10 * (time.process_time() - start))
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{method} on {name}: ms a point, by hundreds, {np.round(times, 1)}; {memory:.0f} MB", flush=True)


def step(optimizer: pdeopt.Optimizer, problem: Case, count: int = 1) -> None:
    X = optimizer.ask(count)
    optimizer.tell(X, *zip(*map(problem.evaluate, X), strict=True))


def main() -> None:
    measurements = cost, departures, gamma, conditioning, residuals, values
    known = {measurement.__name__: measurement for measurement in measurements}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=known)
    warnings.filterwarnings("ignore", module="scipy")
    for name in parser.parse_args().names or known:
        print(f"## {name}: {known[name].__doc__}", flush=True)
        known[name]()


if __name__ == "__main__":
    main()
