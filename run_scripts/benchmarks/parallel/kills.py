"""Kill `pdeopt run` at random moments, resume it, and count what was lost or done twice. About three minutes.

    run_scripts/in-env python run_scripts/benchmarks/parallel/kills.py [KILLS]

The signal is SIGKILL, SIGTERM or SIGINT, sent to the command or to mpirun. Under mpirun each sitting has 2 to 4 ranks.
"""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from launch import finish, lines, start

FLAGS = ("--budget", "150", "--no-check")
SOLVES = {"SHORTEST": 0.01, "LONGEST": 0.08}


def sitting(folder: Path, ranks: int) -> subprocess.Popen:
    return start("sleeper.py", folder / "out", *FLAGS, ranks=ranks, CALLS=folder / "calls", **SOLVES)


def broken_run(folder: Path, parallel: bool, rng: np.random.Generator) -> tuple[int, float]:
    """Kill until the run ends. Returns the kills, and the most evaluations that one cost for each worker."""
    journal, calls, kills, worst = folder / "out" / "journal.jsonl", folder / "calls", 0, 0.0
    while True:
        records, begun, ranks = lines(journal), len(lines(calls)), int(rng.integers(2, 5)) if parallel else 1
        process = sitting(folder, ranks)
        if rng.random() < 0.8:  # the other kills fall in the start-up
            while len(lines(calls)) == begun and process.poll() is None:
                time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.7))
        alive = process.poll() is None
        process.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
        process.communicate(timeout=60)  # the pipes close when the last rank has gone
        assert lines(journal)[: len(records)] == records, "a journalled evaluation was lost"
        new = lines(calls)[begun:]
        assert not {tuple(x) for x in new} & {tuple(r["x"]) for r in records}, "a journalled evaluation was repeated"
        kills += alive
        worst = max(worst, (len(new) - (len(lines(journal)) - len(records))) / ranks)
        if len(lines(journal)) == int(FLAGS[1]):
            finish(sitting(folder, ranks))
            return kills, worst


def main(wanted: int) -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as whole:
        finish(sitting(Path(whole), 1))
        unbroken = [record["x"] for record in lines(Path(whole, "out", "journal.jsonl"))]
    for parallel in False, True:
        kills, worst, same = 0, 0.0, []
        while kills < wanted:
            with tempfile.TemporaryDirectory() as folder:
                count, redone = broken_run(Path(folder), parallel, rng)
                points = [record["x"] for record in lines(Path(folder, "out", "journal.jsonl"))]
            assert len(set(map(tuple, points))) == len(points), "a point is in the journal twice"
            kills, worst, same = kills + count, max(worst, redone), [*same, points == unbroken]
        answer = "" if parallel else f"; the same points as an unbroken run in {sum(same)} of {len(same)} runs"
        where = "under mpirun" if parallel else "serial"
        print(f"{where}: {kills} kills, none lost or repeated, at most {worst:.2g} redone for each worker{answer}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50)
