"""Running a contestant over cases and seeds, and the one way in which its runs are summed up."""

from collections.abc import Iterable, Sequence

import numpy as np
from case import Meter
from catalogue import case
from contestants import Contestant, play

type Runs = dict[str, list[dict]]  # by case: `hit`, `budget` and `trace` of each seed


def run(contestant: Contestant, names: Sequence[str], seeds: Sequence[int], budget: int | None = None) -> Runs:
    meters = {name: [play(contestant, Meter(case(name, seed), budget), seed) for seed in seeds] for name in names}
    return {
        name: [{"hit": meter.hit, "budget": meter.budget, "trace": meter.trace} for meter in group]
        for name, group in meters.items()
    }


def geometric_mean(numbers: Iterable[float]) -> float:
    return float(np.exp(np.log(list(numbers)).mean()))


def solves(runs: Runs) -> np.ndarray:
    """(cases, seeds): until the hit. A miss counts as the case's budget."""
    return np.array([[one["hit"] or one["budget"] for one in group] for group in runs.values()])


def print_table(results: dict[str, Runs]) -> None:
    """In Markdown: each case's median, their geometric mean, and the hits."""
    medians = np.array([np.median(solves(runs), axis=1) for runs in results.values()])
    hits = [[bool(one["hit"]) for group in runs.values() for one in group] for runs in results.values()]
    rows = [["case", *results], ["---"] * (len(results) + 1)]
    names = next(iter(results.values()))
    rows += [[name, *(f"{median:.0f}" for median in row)] for name, row in zip(names, medians.T, strict=True)]
    rows.append(["geometric mean", *(f"{geometric_mean(column):.1f}" for column in medians)])
    rows.append(["hits", *(f"{sum(flags)}/{len(flags)}" for flags in hits)])
    print("\n".join(f"| {' | '.join(row)} |" for row in rows), end="\n\n", flush=True)
