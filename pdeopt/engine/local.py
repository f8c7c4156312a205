"""`method="local"`: one of LAGO's descents, from the best starting point to a stationary one."""

from typing import Any

from pdeopt.engine.history import Request
from pdeopt.engine.lago import Lago
from pdeopt.engine.presets import Preset
from pdeopt.engine.strategy import Task
from pdeopt.errors import InputError


class Local(Lago):
    """LAGO without its global side. With no start given, it begins near the middle. Spare workers get companions."""

    def __init__(self, task: Task, **settings: Any) -> None:
        if settings:
            raise InputError(f'unknown setting {min(settings)!r}; the method "local" has none')
        super().__init__(task._replace(scouted=True), Preset())

    @property
    def converged(self) -> str | None:
        return "the descent has ended" if super().converged else None

    def _select(self) -> Request | None:
        if self.history.best is None:
            return None if len(self.task.starts) or self.history.requests else super()._select()
        descent = self.pool.next_descent() if self._starts_are_evaluated() else None
        return self._step(descent) if descent else None

    def _absorb_explored(self, row: int) -> None:
        if row == self.history.best:
            self.pool.unstarted = [row]
