"""The share of their time that workers spend solving. About two minutes.

    run_scripts/in-env python run_scripts/benchmarks/parallel/busy.py

First 8 real ranks, whose solves sleep 0.5 to 1.5 s. Then the real loop and optimiser with simulated workers, whose
solves take 30 to 90 s on a clock that also runs while the loop computes. A share counts from the first point handed out
to the last result; the steady share ends at the last point handed out, before the budget leaves workers with nothing.
"""

import heapq
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from launch import finish, lines, start
from sleeper import Sleeper

from pdeopt import Optimizer
from pdeopt.driver.evaluate import Outcome, evaluate
from pdeopt.driver.journal import Journal
from pdeopt.driver.loop import Plan, optimise
from pdeopt.driver.search import Search
from pdeopt.driver.workers import Workers
from pdeopt.engine.records import Proposal


class Simulated(Workers):
    def __init__(self, count: int) -> None:
        super().__init__(range(count))
        self.spans: list[tuple[float, float]] = []
        self._solving: list[tuple[float, int, Outcome]] = []
        self._skipped = -time.process_time()
        self._rng = np.random.default_rng(0)

    @property
    def now(self) -> float:
        return time.process_time() + self._skipped

    def _start(self, worker: int, proposal: Proposal) -> None:
        self.spans.append((self.now, self.now + self._rng.uniform(30, 90)))
        heapq.heappush(self._solving, (self.spans[-1][1], worker, evaluate(Sleeper(), proposal)))

    def _wait(self) -> list[tuple[int, Outcome]]:
        self._skipped += max(self._solving[0][0] - self.now, 0)
        finished = [heapq.heappop(self._solving)[1:]]
        while self._solving and self._solving[0][0] <= self.now:
            finished.append(heapq.heappop(self._solving)[1:])
        return finished


def report(title: str, spans: list[tuple[float, float]], workers: int, first: float) -> None:
    begin, end = np.transpose(spans)
    whole, steady = (
        (np.minimum(end, last) - begin).sum() / (last - first) / workers for last in (end.max(), begin.max())
    )
    print(f"{title}, {len(spans)} evaluations: busy {whole:.1%}, steady {steady:.1%}", flush=True)


def on_ranks(folder: Path, ranks: int) -> None:
    finish(
        start("sleeper.py", folder, "--budget", str(25 * ranks), "--no-check", ranks=ranks, SHORTEST=0.5, LONGEST=1.5)
    )
    spans = [(record["time"] - record["seconds"], record["time"]) for record in lines(folder / "journal.jsonl")]
    report(f"{ranks} ranks", spans, ranks, first=min(spans)[0])


def simulated(path: Path, count: int, each: int) -> None:
    with closing(Journal(path, "simulation")) as journal:
        search = Search(lambda workers: Optimizer(Sleeper.bounds, workers=workers), count, journal.section())
        optimise(search, workers := Simulated(count), Plan(budget=each * count))
    report(f"{count} simulated workers", workers.spans, count, first=0.0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        on_ranks(Path(scratch, "out"), 8)
        for count, each in (128, 12), (1024, 4):
            simulated(Path(scratch, str(count)), count, each)
