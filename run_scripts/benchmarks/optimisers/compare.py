"""LAGO against its peers on one half of the basic family: a table, convergence plots and a data profile.

    run_scripts/in-env pip install '.[bench]'
    run_scripts/in-env python run_scripts/benchmarks/optimisers/compare.py [--half tuning] [--only lago ...]

Results go to out/optimisers/. With --only, the other contestants keep the results of their last run.
"""

import argparse
import json
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from catalogue import HALVES, names, seeds
from contestants import OURS, PEERS, SLOW
from scores import Runs, print_table, run

OUT = Path(__file__).resolve().parents[3] / "out" / "optimisers"


def style(label: str, index: int) -> dict:
    return {"label": label, "color": "black" if label == "lago" else f"C{index - 1}", "lw": 2 if label == "lago" else 1}


def plot_convergence(results: dict[str, Runs], half: str) -> None:
    cases = names(half)
    figure, grid = plt.subplots(len(cases) // 5 + 1, 5, figsize=(12, 6.5), sharey=True, layout="constrained")
    spent = np.unique(np.geomspace(1, 600, 80).astype(int))
    for axes, name in zip(grid.flat, cases, strict=False):
        for index, (label, runs) in enumerate(results.items()):
            traces = [np.array(one["trace"]).T for one in runs[name]]
            errors = [error[np.searchsorted(solves, spent, side="right") - 1] for solves, error in traces]
            curve = np.median(errors, axis=0).clip(1e-10)
            shown = spent <= 1.1 * max(solves[-1] for solves, _ in traces)
            shown &= np.append(True, curve[:-1] > curve[-1])
            axes.loglog(spent[shown], curve[shown], **style(label, index))
        axes.set(title=name, ylim=(1e-9, 1e4), xlim=(1, spent[-1]))
    for axes in grid.flat[len(cases) :]:
        axes.set_axis_off()
    figure.legend(*grid.flat[0].get_legend_handles_labels(), loc="lower right", ncols=2, bbox_to_anchor=(0.99, 0.1))
    figure.supxlabel("solves")
    figure.supylabel("median error of the best value")
    figure.savefig(OUT / f"convergence-{half}.png", dpi=70)


def plot_profile(results: dict[str, Runs], half: str) -> None:
    """Moré and Wild's data profile: the share of runs that have hit within a number of solves for each dimension."""
    figure, axes = plt.subplots(figsize=(7.5, 4), layout="constrained")
    budgets = np.geomspace(1, 200, 200)
    for index, (label, runs) in enumerate(results.items()):
        costs = [(one["hit"] or np.inf) / (int(name.split("-")[1]) + 1) for name in runs for one in runs[name]]
        axes.semilogx(budgets, (np.array(costs) <= budgets[:, None]).mean(axis=1), **style(label, index))
    axes.set(xlabel="solves / (dimension + 1)", ylabel="share of runs that have hit", ylim=(0, 1))
    figure.legend(loc="outside right center")
    figure.savefig(OUT / f"profile-{half}.png", dpi=80)


def main() -> None:
    everyone = OURS | PEERS | SLOW
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--half", choices=HALVES, default="fresh")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--slow-seeds", type=int, default=1, help=f"for {', '.join(SLOW)}")
    parser.add_argument("--only", nargs="*", choices=everyone, default=list(everyone))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="scipy")
    OUT.mkdir(parents=True, exist_ok=True)
    results = {}
    for label, contestant in everyone.items():
        store = OUT / f"{options.half}-{label}.json"
        if label in options.only:
            count = options.slow_seeds if label in SLOW else options.seeds
            store.write_text(json.dumps(run(contestant, names(options.half), seeds(options.half, count))))
        if store.exists():
            results[label] = json.loads(store.read_text())
    print_table(results)
    plot_convergence(results, options.half)
    plot_profile(results, options.half)


if __name__ == "__main__":
    main()
