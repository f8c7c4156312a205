"""Rounds to a target against the batch size, for SSEI, a kriging-believer batch and sequential EI. About ten minutes.

    run_scripts/in-env python run_scripts/benchmarks/parallel/ssei_batches.py docs/images/ssei-rounds.png

As in the paper, the optimisers see values alone and start from 2d points, which count as no round. The target of a
function is the median of what sequential EI has reached after a set number of rounds. A run that has not reached it
after four times that number, or after 1,536 evaluations, counts as having needed that many, and gets an open marker.
All three methods share one GP and one search of the acquisition.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import rosen

import pdeopt
from pdeopt.engine.acquisition import Acquisition
from pdeopt.engine.optimizer import METHODS
from pdeopt.engine.ssei import Ssei
from pdeopt.engine.ssei_subspaces import maximise

ROUNDS_OF_EI = {2: 24, 10: 48, 30: 64}
BATCHES = (1, 2, 8, 32, 128)
SEEDS = {2: (100, 101, 102), 10: (100, 101, 102), 30: (100,)}  # a believer's batch is slow in 30 dimensions
FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # of rows z in about [-1, 1]
    "Rosenbrock": lambda z: rosen(1 + 2.048 * z.T),
    "Ackley": lambda z: -20 * np.exp(-6.5 * np.sqrt((z**2).mean(axis=1))) - np.exp(np.cos(206 * z).mean(axis=1)),
    "Styblinski-Tang": lambda z: (625 * z**4 - 400 * z**2 + 25 * z).sum(axis=1),
}


class KrigingBeliever(Ssei):
    """Each point maximises EI in the whole space, as if those before it had turned out as predicted."""

    def _batch(self, q: int) -> Iterator[np.ndarray]:
        score, centre = self.acquisition(), self.history.X[self.history.best]
        for left in reversed(range(q)):
            u = maximise(score, centre, np.ones((1, len(centre)), bool), self.task.rng)[0, :1]
            yield u[0]
            if left:
                gp = score.gp.believing(u)
                score = Acquisition(gp, gp.y.min())


def best_by_round(name: str, d: int, method: str, q: int, seed: int) -> Iterator[float]:
    shift = np.random.default_rng(seed).uniform(-0.2, 0.2, d)
    optimizer = pdeopt.Optimizer([(-1, 1)] * d, method=method, seed=seed, gradients=False)
    X = optimizer.ask(2 * d)
    optimizer.tell(X, FUNCTIONS[name](X - shift))
    while True:
        X = optimizer.ask(q)
        optimizer.tell(X, FUNCTIONS[name](X - shift))
        yield optimizer.best.value


def median_rounds(target: float, limit: int, runs: list[Iterator[float]]) -> int:
    """The runs advance together, and so can stop as soon as most of them have arrived."""
    minority = len(runs) // 2
    for rounds in range(1, limit):
        runs = [run for run in runs if next(run) > target]
        if len(runs) <= minority:
            return rounds
    return limit


def most_rounds(d: int, q: int) -> int:
    return min(4 * ROUNDS_OF_EI[d], 1536 // q)


def measure(d: int) -> dict[str, np.ndarray]:
    """For each method, a table by function and batch size of the median over the seeds."""
    rounds: dict[str, list] = {"ssei": [], "believer": []}
    for name in FUNCTIONS:
        runs = partial(best_by_round, name, d)
        traces = (runs("believer", 1, seed) for seed in SEEDS[d])
        target = float(np.median([min(next(trace) for _ in range(ROUNDS_OF_EI[d])) for trace in traces]))
        for method, table in rounds.items():
            table.append(
                [median_rounds(target, most_rounds(d, q), [runs(method, q, s) for s in SEEDS[d]]) for q in BATCHES]
            )
            print(d, name, method, table[-1], flush=True)
    return {method: np.array(table) for method, table in rounds.items()}


def main(picture: str) -> None:
    METHODS["believer"] = KrigingBeliever
    figure = Figure(figsize=(9, 3.1), layout="constrained")
    for axes, d in zip(figure.subplots(1, 3, sharey=True), ROUNDS_OF_EI, strict=True):
        tables = measure(d)
        rounds = {method: np.exp(np.log(table).mean(axis=0)) for method, table in tables.items()}
        print(f"d = {d}:", {method: row.round(1).tolist() for method, row in rounds.items()}, flush=True)
        sequential = rounds["believer"][0]
        axes.axhline(sequential, color="0.3", linestyle="--", label="sequential EI")
        axes.plot(BATCHES, sequential / np.array(BATCHES), color="0.7", linestyle=":", label="linear saving")
        for method, label, colour in ("believer", "kriging believer", "tab:orange"), ("ssei", "SSEI", "tab:blue"):
            cut_off = (tables[method] == [most_rounds(d, q) for q in BATCHES]).any(axis=0)
            axes.plot(BATCHES, rounds[method], "o-", color=colour, label=label)
            axes.plot(np.array(BATCHES)[cut_off], rounds[method][cut_off], "o", color=colour, markerfacecolor="white")
        axes.set(xscale="log", yscale="log", ylim=(0.9, 400), title=f"{d} dimensions", xlabel="points in a round, q")
        axes.set_xticks(BATCHES, map(str, BATCHES))
        axes.set_yticks([1, 3, 10, 30, 100, 300], ["1", "3", "10", "30", "100", "300"])
        axes.minorticks_off()
    figure.axes[0].set_ylabel("rounds to the target")
    figure.axes[0].legend(frameon=False)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(sys.argv[1])
