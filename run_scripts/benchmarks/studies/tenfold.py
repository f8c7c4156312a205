"""Each feature at a usual size and at ten times it, through the command line, Python and `mpirun`.

Usage: tenfold.py [WORD ...], for the features whose name has one of the words. With --write FOLDER it only writes their
inputs, for a profiler. The times are wall seconds, so the machine must be idle and have two cores.

The Python column is a call of `pdeopt.run` in a process that has made one before. It has no start-up to hide behind.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tenfold_studies as studies
from timing import pdeopt_run


class Feature(NamedTuple):
    name: str
    usual: int
    unit: str
    write: Callable[[Path, int], Path]  # It writes the input of this size into a folder, and returns its file.


def model(function: str) -> Callable[[Path, int], Path]:
    """Return the writer of a model file that calls this function of tenfold_models.py."""

    def write(folder: Path, size: int) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        source = Path(__file__).with_name("tenfold_models.py").read_text()
        (folder / "model.py").write_text(f"{source}\n\ndef build(comm):\n    return {function}(comm, {size})\n")
        return folder / "model.py"

    return write


FEATURES = [
    Feature("a fitted constant", 50, "sensors", studies.fitted_constant),
    Feature("two uncertain constants", 16_000, "unknowns", studies.uncertain_constants),
    Feature("distinct winds on a mesh", 200, "winds", studies.distinct_winds),
    Feature("a meandering wind", 12, "winds", studies.meandering_wind),
    Feature("candidates on a mesh", 20, "candidates", studies.listed_sources),
    Feature("outliers, with the count", 50, "sensors", studies.outliers),
    Feature("a reversed wind, diagnosed", 50, "sensors", studies.reversed_wind),
    Feature("a logger's table, in wind bins", 1440, "minutes", studies.binned_record),
    Feature("the open air, by minutes", 240, "minutes", studies.open_air_minutes),
    Feature("the open air, by sensors", 8, "sensors", studies.open_air_sensors),
    Feature("monitoring, by days", 3, "days", studies.monitored_days),
    Feature("monitoring, by sensors", 8, "sensors", studies.monitored_sensors),
    Feature("monitoring, by candidates", 10, "candidates", studies.monitored_candidates),
    Feature("monitoring without candidates", 2, "days", studies.monitored_region),
    Feature("sources under limits", 2500, "unknowns", studies.limited_sources),
    Feature("a distributed source", 4000, "unknowns", studies.distributed_source),
    Feature("`PdeProblem`: a fit with intervals", 100, "readings", model("fit")),
    Feature("`PdeProblem`: a `Pointwise` limit", 2500, "unknowns", model("ceiling")),
    Feature("`PdeProblem`: load cases", 3, "equations", model("load_cases")),
    Feature("`PdeProblem`: a shape by parameters", 1000, "unknowns", model("tapered_fin")),
    Feature("a `Field`: a coefficient", 4000, "unknowns", model("permeability")),
    Feature("a `Field` in time", 20, "steps", model("heating_schedule")),
    Feature("a `Field`: a free shape", 1000, "unknowns", model("free_outline")),
    Feature("a function under constraints", 5, "parameters", model("Chain")),
]
INTERFACES = ("command line", "Python", "2 ranks")


def in_python(*files: str) -> None:
    """Print the seconds of `pdeopt.run` on each file, after a first call that imports and compiles."""
    import pdeopt

    seconds = []
    for file in (files[0], *files):
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            pdeopt.run(file, out=out, quiet=True)
            seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds[1:]))


def row(feature: Feature, folder: Path) -> str:
    files = [feature.write(folder / str(size), size) for size in (feature.usual, 10 * feature.usual)]
    call = [sys.executable, __file__, "--in-python", *map(str, files)]
    python = json.loads(subprocess.run(call, stdout=subprocess.PIPE, check=True).stdout)
    costs, results = zip(*map(pdeopt_run, files), strict=True)
    ranks = [pdeopt_run(file, ranks=2)[0].seconds for file in files]
    times = [
        f"{usual:.1f}, {large:.1f}: **{large / usual:.1f}**"
        for usual, large in ([cost.seconds for cost in costs], python, ranks)
    ]
    megabytes = ", ".join(f"{cost.megabytes:,}" for cost in costs)
    solves = ", ".join(f"{result['solves']:,}" if result.get("solves") else "none" for result in results)
    unfinished = "" if all(result["converged"] for result in results) else " (not converged)"
    return " | ".join([feature.name + unfinished, f"{feature.usual:,} {feature.unit}", *times, megabytes, solves])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--write", type=Path)
    parser.add_argument("--in-python", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_python:
        return in_python(*options.in_python)
    chosen = [feature for feature in FEATURES if any(word in feature.name for word in options.words)]
    if options.write:
        for feature in chosen:
            for size in (feature.usual, 10 * feature.usual):
                print(feature.name, feature.write(options.write / f"{FEATURES.index(feature)}-{size}", size))
        return None
    print(f"| feature | usual size | {' | '.join(INTERFACES)} | MB | solves |\n" + "|---" * 7 + "|")
    for feature in chosen:
        with tempfile.TemporaryDirectory() as place:
            print(f"| {row(feature, Path(place))} |", flush=True)
    return None


if __name__ == "__main__":
    main()
