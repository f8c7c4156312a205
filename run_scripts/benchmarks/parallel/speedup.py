"""How much sooner a whole `pdeopt run` of a DOLFINx model ends on several ranks. Needs idle cores; about 90 s.

run_scripts/in-env python run_scripts/benchmarks/parallel/speedup.py [RANKS]
"""

import sys
import tempfile
import time
from pathlib import Path

from launch import finish, lines, start

BUDGET = 100


def timed(ranks: int, budget: int) -> tuple[float, float]:
    """The seconds from start to exit, and the share of them that the ranks spent on the budget's evaluations."""
    with tempfile.TemporaryDirectory() as folder:
        begin = time.monotonic()
        finish(start("conduction.py", Path(folder), "--budget", str(budget), ranks=ranks))
        seconds = time.monotonic() - begin
        return seconds, sum(record["seconds"] for record in lines(Path(folder, "journal.jsonl"))) / seconds / ranks


if __name__ == "__main__":
    ranks = int(sys.argv[1]) if len(sys.argv) > 1 else 2
    timed(ranks, 1)  # compiles the forms
    (alone, busy_alone), (together, busy_together) = timed(1, BUDGET), timed(ranks, BUDGET)
    print(f"1 rank: {alone:.1f} s, busy {busy_alone:.0%}; {ranks} ranks: {together:.1f} s, busy {busy_together:.0%}")
    print(f"{alone / together:.2f} times faster")
