"""Trying a range of seeds, and listing the faults by the line at which they arise."""

import argparse
import os
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path

LONGEST_MESSAGE = 2000  # Characters. A longer one repeats the input, and hides the cause.


def cpu_seconds() -> float:
    """Return those of this process and of its children."""
    return sum(os.times()[:4])


def main(outcome: Callable[[int, Path], str], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    arguments = parser.parse_args()
    outcomes, faults, slowest = Counter[str](), dict[str, list[tuple[int, str]]](), (0.0, 0)
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(arguments.first, arguments.first + arguments.count):
            start = cpu_seconds()
            try:
                outcomes[outcome(seed, Path(folder))] += 1
            except Exception as error:
                own = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-p" not in frame.filename]
                faults.setdefault(f"{own[-1].filename}:{own[-1].lineno}", []).append((seed, repr(error)[:300]))
                outcomes["faults"] += 1
            slowest = max(slowest, (cpu_seconds() - start, seed))
    for place, found in faults.items():
        print(f"{place}: {len(found)} inputs", *(f"    seed {seed}: {error}" for seed, error in found[:3]), sep="\n")
    print(dict(outcomes), "The slowest took {:.2f} s of CPU time, with the seed {}.".format(*slowest))
