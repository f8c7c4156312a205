"""LAGO: trust-region descents from the points that a Gaussian process finds promising."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pdeopt.engine.acquisition import Acquisition, ascend
from pdeopt.engine.gp import GaussianProcess, fit
from pdeopt.engine.records import Proposal
from pdeopt.engine.settings import override
from pdeopt.engine.strategy import Task
from pdeopt.engine.trust_region import box_step, decrease, next_radius, sr1_update


@dataclass(frozen=True)
class Settings:
    acquisition: str = "ei"
    beta: float = 2.0
    patience: int = 8


@dataclass
class Descent:
    centre: int
    hessian: np.ndarray
    first_value: float
    radius: float = 0.15
    promised: float = 0.0
    asked: np.ndarray | None = None


class Lago:
    def __init__(self, task: Task, settings: Settings) -> None:
        self.task, self.settings, self.history = task, settings, task.history
        self.starts = list(task.starts)
        self.descents: list[Descent] = []
        self.ended: list[int] = []
        self.fruitless = 0
        self.lengths = np.full(self.history.dim, 0.3)

    @property
    def converged(self) -> str | None:
        done = self.fruitless >= self.settings.patience
        return f"the last {self.fruitless} descents found nothing better" if done else None

    def propose(self, n: int) -> Iterator[Proposal]:
        for _ in range(n):
            yield self._local() or self._global()

    def _local(self) -> Proposal | None:
        for descent in [descent for descent in self.descents if descent.asked is None]:
            centre = self.history.evaluations[descent.centre]
            assert centre.gradient is not None
            if centre.jacobian is not None:
                descent.hessian = centre.jacobian.T @ centre.jacobian
            step = box_step(centre.gradient, descent.hessian, descent.radius, -centre.x, 1 - centre.x)
            descent.promised = decrease(centre.gradient, descent.hessian, step)
            if np.linalg.norm(step) > 1e-7 and descent.promised > 1e-11 * abs(centre.value):
                descent.asked = (centre.x + step).clip(0, 1)
                return Proposal(descent.asked, "local")
            self.descents.remove(descent)
            best = self.history.y[self.ended].min(initial=np.inf)
            gained = best - centre.value > 1e-8 * (descent.first_value - centre.value)
            self.fruitless = 0 if gained else self.fruitless + 1
            self.ended.append(descent.centre)
        return None

    def _global(self) -> Proposal:
        history, rng = self.history, self.task.rng
        if self.starts:
            return Proposal(self.starts.pop(0), "initial")
        rows = np.flatnonzero(np.isfinite(history.y))
        if len(rows) < 3 or self.task.cheap:
            return Proposal(rng.random(history.dim), "global")
        rows = rows[:: 1 + len(rows) * (history.dim + 1) // 300]
        gp = fit(GaussianProcess(history.X[rows], history.y[rows], history.G[rows], self.lengths), 2)
        self.lengths = gp.lengths
        score = Acquisition(gp.believing(history.pending), gp.y.min(), self.settings.acquisition, self.settings.beta)
        X = rng.random((200, history.dim))
        X, scores = ascend(score.with_gradients, X[np.argsort(-score(X))[:5]], 15)
        return Proposal(X[scores.argmax()], "global")

    def absorb(self, index: int, asked: np.ndarray | None) -> None:
        new = self.history.evaluations[index]
        descent = next((d for d in self.descents if asked is not None and d.asked is asked), None)
        if descent is None:
            if new.gradient is not None:
                hessian = np.eye(len(new.x)) * np.linalg.norm(new.gradient) / 0.15
                self.descents.append(Descent(index, hessian, new.value))
            elif self.history.best is not None:
                self.fruitless += index % 10 == 0
            return
        centre, descent.asked = self.history.evaluations[descent.centre], None
        step, ratio = new.x - centre.x, -1.0
        if new.gradient is not None and centre.gradient is not None:
            ratio = (centre.value - new.value) / descent.promised
            descent.hessian = sr1_update(descent.hessian, step, new.gradient - centre.gradient)
        length = float(np.linalg.norm(step))
        descent.radius = next_radius(descent.radius if ratio > 0.25 else length, ratio, length, 1.0)
        if ratio > 5e-4:
            descent.centre = index

    def minima(self) -> list[int]:
        distinct: list[int] = []
        for i in sorted(self.ended, key=lambda i: self.history.y[i]):
            if all(np.linalg.norm(self.history.X[i] - self.history.X[j]) > 1e-2 for j in distinct):
                distinct.append(i)
        return distinct

    def warnings(self) -> list[str]:
        return []


def default_lago(task: Task, **settings: Any) -> Lago:
    return Lago(task, override(Settings(), settings))


paper_lago = default_lago
