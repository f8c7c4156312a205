"""Localisation as a problem for the driver: minimise the misfit over the sites of k sources.

Strengths and backgrounds are solved for at each x (variable projection). The objective is stationary in them, so its
gradient is that at fixed strengths. The Jacobian is the one at fixed strengths, less what a change of strengths and
backgrounds can take up (Kaufman's form): it gives the exact gradient, and is exact where the residuals vanish.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from pdeopt.problems.locate.descent import descend
from pdeopt.problems.locate.misfit import Misfit
from pdeopt.problems.locate.projection import condense_jacobian, condense_residuals, left_over, squares_left_over
from pdeopt.problems.locate.routes import Solved, Stored
from pdeopt.problems.sources.placement import Placement
from pdeopt.problems.sources.search import SourceSearch
from pdeopt.problems.sources.starts import promising_layouts

STARTS = 8  # random ones, where there is no lattice

type Leads = Mapping[int, Sequence[np.ndarray]]


class Localisation(SourceSearch):
    """After `value`, `sites` and `fit` describe the layout.

    `leads` are the minima of each count on a cheaper model. Searches start from those and from the `known` layouts.
    `defect` is added to the field at the sensors.
    """

    def __init__(
        self,
        route: Stored | Solved,
        misfit: Misfit,
        placement: Placement,
        count: int,
        leads: Leads,
        defect: np.ndarray | None = None,
        known: Sequence[np.ndarray] = (),
    ) -> None:
        super().__init__(route.model.transport, placement, count, route.model.experiment.last_time)
        self.route, self.misfit, self._leads = route, misfit, leads
        self.defect = np.zeros(len(misfit.readings.value)) if defect is None else defect
        self.shift: np.ndarray | float = 0.0  # of the residuals, to refit as if the readings were others
        self.stored = self.cheap = isinstance(route, Stored)
        self._known = known
        self.scouted = count in leads and not self.stored

    def with_count(self, count: int, *known: np.ndarray) -> "Localisation":
        known = (*known, *self._known) if count == self.count else known
        return Localisation(self.route, self.misfit, self.placement, count, self._leads, self.defect, known)

    def with_defect(self, defect: np.ndarray | None) -> "Localisation":
        return Localisation(self.route, self.misfit, self.placement, self.count, self._leads, defect)

    def trial(self, *known: np.ndarray) -> "Localisation":
        """A copy, to evaluate without disturbing this one's fit."""
        return self.with_count(self.count, *known)

    @cached_property
    def _base(self) -> np.ndarray:
        return self.route.base + self.defect

    def value(self, x: np.ndarray) -> float:
        self.sites, self._chain = self.place(x)
        self.responses = self.route.respond(self.sites, slopes=False)
        self.fit = self.misfit.fit(self.responses[:, 0], self._base, self.shift)
        return self.fit.value

    def gradient(self, x: np.ndarray) -> np.ndarray:
        self.ensure(x)
        if isinstance(self.route, Stored):
            return self.fit.residuals @ self.full_jacobian(x)
        slopes = self.route.pull_back(self.sites, self.misfit.scale * self.fit.slope * self.fit.residuals)
        return (self._chain @ slopes * self.fit.strengths[:, None, None]).ravel()

    def residuals(self, x: np.ndarray) -> np.ndarray:
        self.ensure(x)
        return condense_residuals(self.fit.residuals, len(x))

    @property
    def jacobian(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """Offered where it is free, or for a finish. By the solved route it costs k d solves, and the gradient one."""
        return self.condensed_jacobian if self.stored or self.scouted else None

    def condensed_jacobian(self, x: np.ndarray) -> np.ndarray:
        return condense_jacobian(self.full_jacobian(x), self.fit.residuals)

    def full_jacobian(self, x: np.ndarray) -> np.ndarray:
        self.ensure(x)
        slopes = self._chain @ self.slopes()[:, :-1]
        return self.unexplained(slopes.reshape(len(self.bounds), slopes.shape[2])).T

    def slopes(self) -> np.ndarray:
        """(k, p + 1, m): how r changes with each source's site and strength, once the backgrounds have adjusted."""
        if self.responses.shape[1] == 1:
            self.responses = self.route.respond(self.sites, slopes=True)
        rows = np.roll(self.responses, -1, axis=1)
        rows[:, :-1] *= self.fit.strengths[:, None, None]
        return self.effect(rows.reshape(-1, rows.shape[2])).reshape(rows.shape)

    def effect(self, changes: np.ndarray) -> np.ndarray:
        """The changes of r that (n, m) changes of the sensors' field make, once the backgrounds have adjusted."""
        return self.misfit.centre(changes * (self.misfit.scale * self.fit.slope), self.fit.slope)[0]

    def unexplained(self, effects: np.ndarray) -> np.ndarray:
        """What is left of (n, m) effects once the strengths that are off their bounds have adjusted too."""
        return left_over(effects, self._free_effects())

    def _free_effects(self) -> np.ndarray:
        """How r changes with each strength that is off its bounds, in columns."""
        low, high = self.strength_range
        return self.effect(self.responses[(low < self.fit.strengths) & (self.fit.strengths < high), 0]).T

    @property
    def field_at_sensors(self) -> np.ndarray:
        return self._base + self.fit.strengths @ self.responses[:, 0]

    def strongest_reading(self) -> int:
        """One from the condition, or the time, at which the sensors saw most."""
        readings = self.misfit.readings
        signal = np.abs(self.fit.strengths @ self.responses[:, 0]) * np.sqrt(readings.weight)
        _, first, group = np.unique(readings.condition if readings.time is None else readings.time, True, True)
        return int(first[np.bincount(group, signal).argmax()])

    @property
    def freedom(self) -> int:
        """Readings less unknowns."""
        each = np.count_nonzero(np.diff(self.site_bounds)) + (self.strength_range[0] < self.strength_range[1])
        return len(self.misfit.readings.value) - self.misfit.backgrounds - self.count * int(each)

    @cached_property
    def starts(self) -> np.ndarray | None:
        known = [*self._known, *self._leads.get(self.count, [])]
        if not isinstance(self.route, Stored) or not 0 < self.count < len(self.route.lattice.points):
            return np.array(known) if known else None
        sites, responses = self.route.catalogue
        D, b = self.misfit.linear_system(responses, self._base)
        layouts = promising_layouts(D, b, self.count, self.strength_range)
        return np.vstack([*known, sites[layouts].reshape(-1, len(self.bounds))])

    def one_more(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        """The site that best explains what the fit x leaves, and about how much of |r|² a source there would take."""
        if not isinstance(self.route, Stored) or not len(self.route.lattice.points):
            return self.site_bounds.mean(axis=1), 0.0
        self.ensure(x)
        (sites, responses), (low, high) = self.route.catalogue, self.strength_range
        jacobian = self.full_jacobian(x)
        effects = self.effect(responses)
        squares = squares_left_over(effects, np.c_[self._free_effects(), jacobian])
        squares += 1e-24 * squares.max() or 1.0  # some sites are out of sight
        pull = -effects @ self.fit.residuals
        strengths = np.clip(pull / squares, low, high)
        gains = strengths * (2 * pull - strengths * squares)
        return sites[gains.argmax()], float(gains.max())

    def search(self) -> list[tuple[float, np.ndarray]]:
        """Values and points of local minima, best first and left as the point last evaluated.

        It is for the fits that are only steps to an answer: with other counts, or at other constants.
        """
        starts = [] if self.starts is None else list(self.starts)
        if not starts or not (self.stored or self.scouted):
            starts += list(self.drawn(STARTS if self.count else 1))
        ends = [descend(self, x, 1e-4) for x in starts]
        minima = sorted(((self.value(x), x) for x in ends), key=lambda minimum: minimum[0])
        best = descend(self, minima[0][1], 1e-11)
        return [(self.fit.value, best), *minima[1:]]

    def close(self) -> None:
        self.route.model.close()
