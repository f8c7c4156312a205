"""SSEI under constraints. Its points aim at the merit, and so come near a limit but never onto it.

LAGO's descents therefore take up to half of each batch, and LAGO's rule ends the run.
"""

from collections.abc import Iterator
from typing import Any

from pdeopt.engine.descent import Descent
from pdeopt.engine.history import Request
from pdeopt.engine.lago import Lago
from pdeopt.engine.presets import Preset
from pdeopt.engine.ssei import Ssei
from pdeopt.engine.strategy import Strategy, Task
from pdeopt.errors import InputError


def ssei(task: Task, **settings: Any) -> Strategy:
    return ConstrainedSsei(task, **settings) if task.constraints else Ssei(task, **settings)


class ConstrainedSsei(Lago):
    """LAGO, with SSEI in the place of its global side."""

    def __init__(self, task: Task, **settings: Any) -> None:
        if unused := sorted(settings.keys() & {"patience", "tolerance"}):
            raise InputError(f"under constraints SSEI stops as LAGO does, and has no setting {unused[0]}; leave it out")
        super().__init__(task._replace(starts=task.starts[:0], scouted=False), Preset())
        self._ssei = Ssei(task, **settings)

    def propose(self, n: int) -> Iterator[Request]:
        self._revive_if_due()
        pending = [request.author for request in self.history.requests.values()]
        room = (len(pending) + n + 1) // 2 - sum(isinstance(author, Descent) for author in pending)
        steps = 0
        while steps < min(n, room) and (request := self._audit.request() or self._next_step()):
            steps += 1
            yield request
        self._since_revival += n - steps
        yield from self._ssei.propose(n - steps) if steps < n else ()

    def absorb(self, row: int, request: Request | None) -> None:
        super().absorb(row, request)
        self._ssei.absorb(row, request)

    def _next_step(self) -> Request | None:
        descent = self.pool.next_descent()
        return self._step(descent) if descent else None
