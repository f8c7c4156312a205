"""Readings in time, from a clean domain at t = 0, as a linear function of the sources' loads.

The scheme is BDF2 on N equal steps dt, with u₀ = u₋₁ = 0:

    Aₙ uₙ = aₙ Zₙ b + Mₙ (2 uₙ₋₁ - uₙ₋₂ / 2) / dt

aₙ is the share of the hat function around tₙ during which the source is on, so it is smooth in the switching times.
The half hat at t = 0 is added to step 1, which keeps the scheme second order. A
reading between two steps is interpolated.

The adjoint scheme gives a field Λₙ for each step, and a reading is Σ aₙ Λₙ·b. If the operator never changes, one
adjoint run for each place serves all its readings, shifted in time. Otherwise each reading has a run.

Summed by parts, a reading is Σ (aₙ - aₙ₋₁) Tₙ·b, with Tₙ = Λₙ + Λₙ₊₁ + ... Since aₙ changes only at the few steps
around a source's switching times, each reading has a few terms, however long the record is.
"""

import logging
from collections.abc import Callable, Iterator
from copy import copy
from functools import reduce
from typing import Self

import numpy as np
import scipy.sparse as sp

from pdeopt.errors import InputError
from pdeopt.problems.transport.coefficients import Values
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.transport.operator import Operator
from pdeopt.readings.readings import Readings

ALWAYS = np.array([0.0, np.inf])
DIED_AWAY = 1e-15  # of its peak. What an adjoint field still adds to a reading from then on is lost in rounding.
PROGRESS = logging.getLogger("pdeopt.progress")


class Transient:
    """An `Experiment`. `sensors` is the (places, local dofs) matrix that reads a field."""

    def __init__(
        self,
        transport: Transport,
        readings: Readings,
        sensors: sp.csr_array,
        constants: Values,
        steps: int,
        switching: bool,
    ) -> None:
        self.transport, self.readings, self.sensors, self._constants = transport, readings, sensors, constants
        assert readings.time is not None
        if readings.time.max() <= 0:
            raise InputError(f"{readings.path}: no reading is later than t = 0; check the column t and time.start")
        self.steps, self.forward_runs = steps, 1
        self._dt = readings.time.max() / self.steps
        self._switching = switching
        self.last_time = (self.steps + 1) * self._dt if self._switching else None  # off by then: on throughout
        # A reading lies `_share` of the way from step `_before` to the next, and `_when` holds those weights.
        self._before = np.minimum(readings.time // self._dt, self.steps - 1).astype(int)
        self._share = readings.time / self._dt - self._before
        rows, steps = np.tile(np.arange(len(self._share)), 2), np.r_[self._before, self._before + 1]
        self._when = sp.csc_array((np.r_[1 - self._share, self._share], (rows, steps)))  # (m, N + 1)
        in_operator = transport.physics.formulas(boundary_keys=("transfer",))
        self._timed = any("t" in formula.names for formula in in_operator)  # the operator has t in it
        self._constant = len(readings.conditions) == 1 and not self._timed
        self.adjoint_runs = sensors.shape[0] if self._constant else len(readings.time)
        self.adjoints = self.adjoint_runs * (self.steps + 1) if self._switching else len(readings.time)
        starts, conditions = map(np.array, zip(*(readings.schedule or [(0.0, 0)]), strict=True))
        middles = (np.arange(self.steps + 1) - 0.5) * self._dt
        self._conditions = conditions[(np.searchsorted(starts, middles, "right") - 1).clip(0)]  # of each step
        self._operator = Operator(transport, "often")

    def at(self, constants: Values) -> Self:
        other = copy(self)
        other._constants = {**self._constants, **constants}
        return other

    def values(self, condition: int) -> Values:
        return {**self.readings.conditions[condition], **self._constants, "t": self._dt}

    def assemble(self) -> None:
        self._prepare(1)

    def forward(self, loads: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        return self._observe(self._march(loads, times), loads.shape[1])[0]

    def driven(self) -> np.ndarray:
        return self._observe(self._march(None, None), 1)[0][0]

    def run(self, loads: np.ndarray, times: np.ndarray | None, reading: int) -> tuple[np.ndarray, np.ndarray]:
        driven, lift = self._observe(self._march(None, None), 1, self._step_of(reading))
        readings, fields = self._observe(self._march(loads, times), loads.shape[1], self._step_of(reading))
        return driven[0] + readings.sum(axis=0), lift[:, 0] + fields.sum(axis=1)

    def adjoint(self, weights: np.ndarray) -> np.ndarray:
        amplitude = self._amplitudes(ALWAYS)[0]
        seeds = sp.csc_array(weights[:, None])
        marching = self._march_back(self._when, self.readings.place, seeds)
        return reduce(np.add, (amplitude[n] * field.sum(axis=1, keepdims=True) for n, _, field in marching))

    def solve_adjoints(
        self, size: int, gather: Callable[[np.ndarray], np.ndarray], runs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        stored = np.zeros((size, self.adjoints))
        count = self.adjoint_runs
        chosen = sp.eye_array(count, format="csc")[:, runs]
        if self._constant:  # each run reads one place at the last step
            sums = self._running_sums(self._at_last_step, np.arange(count), chosen)
        else:
            sums = self._running_sums(self._when, self.readings.place, chosen)
        if len(runs) and self._switching:
            for n, total in sums:
                stored[:, n * count + runs] = gather(total)
        elif len(runs):
            self._add_up(stored, gather, runs, sums)
        return stored, self.driven() if 0 in runs else np.zeros(len(self._share))

    def remembered_steps(self) -> int:
        """Run all the places together, back from the last step."""
        places = self.sensors.shape[0]
        marching = self._march_back(self._at_last_step, np.arange(places), sp.csc_array(np.ones((places, 1))))
        return sum(len(active) for _, active, _ in marching)

    def read(self, products: np.ndarray, times: np.ndarray) -> np.ndarray:
        if not self._switching:
            return products
        result = np.empty((len(products), products.shape[1] + 2, len(self._share)))
        for rows, part, window in zip(result, products, times, strict=True):
            amplitude, by_on, by_off = map(self._mixing, self._amplitudes(window))
            rows[:-2], rows[-2], rows[-1] = (amplitude @ part.T).T, by_on @ part[0], by_off @ part[0]
        return result

    def fields(self, loads: np.ndarray, times: np.ndarray | None, reading: int) -> np.ndarray:
        step, nothing = self._step_of(reading), np.zeros((self.transport.dofs.local, 1))
        runs = (self._march(None, None), self._march(loads, times))
        return np.hstack([next((field for n, field in run if n == step), nothing) for run in runs])

    def close(self) -> None:
        self._operator.close()

    @property
    def _at_last_step(self) -> sp.csc_array:
        """The (places, N + 1) weights of seeds that each read one place at the last step."""
        places = self.sensors.shape[0]
        return sp.csc_array((np.ones(places), (np.arange(places), np.full(places, self.steps))))

    def _step_of(self, reading: int) -> int:
        return max(1, round(self._before[reading] + self._share[reading]))

    def _add_up(
        self,
        stored: np.ndarray,
        gather: Callable[[np.ndarray], np.ndarray],
        runs: np.ndarray,
        sums: Iterator[tuple[int, np.ndarray]],
    ) -> None:
        """Add each Tₙ to the stored adjoints of those readings that it enters, for sources that are always on."""
        mixing = self._mixing(self._amplitudes(ALWAYS)[0])
        step, run = np.divmod(mixing.col, self.adjoint_runs)
        (own,) = np.nonzero(np.isin(run, runs))
        own = own[np.argsort(step[own], kind="stable")]
        by_step = np.split(own, np.searchsorted(step[own], np.arange(1, self.steps + 1)))
        for n, total in sums:
            if len(terms := by_step[n]):
                columns = gather(total)[:, np.searchsorted(runs, run[terms])]
                np.add.at(stored.T, mixing.row[terms], (columns * mixing.data[terms]).T)

    def _running_sums(
        self, when: sp.csc_array, place: np.ndarray, runs: sp.csc_array
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield Tₙ of all the runs, from the last step to the first. Each step overwrites the array of the last."""
        total = np.zeros((self.transport.dofs.local, runs.shape[1]), order="F")
        for n, active, fields in self._march_back(when, place, runs):
            total[:, active] += fields
            yield n, total

    def _amplitudes(self, times: np.ndarray) -> np.ndarray:
        """Return (3, N + 1): the amplitudes a, and their derivatives by the times on and off."""
        s = np.clip(np.arange(self.steps + 1) - (times if len(times) else ALWAYS)[:, None] / self._dt, -1, 1)
        on, off = 0.5 + s - s * np.abs(s) / 2
        rising, falling = (1 - np.abs(s)) / self._dt
        result = np.array([on - off, -rising, falling])
        result[:, 1] += result[:, 0]
        result[:, 0] = 0
        return result

    def _mixing(self, amplitude: np.ndarray) -> sp.coo_array:
        """Return the matrix that takes the products with every Tₙ, by step and then by run, to the readings."""
        changes = np.diff(amplitude, prepend=0)
        (changed,) = np.nonzero(changes)
        if self._constant:  # The runs read their places at the last step, so a reading at an earlier one shifts them.
            at = self._when.tocoo()
            weight, reading, run, shift = at.data, at.row, self.readings.place[at.row], self.steps - at.col
        else:
            reading = run = np.arange(len(self._share))
            weight, shift = np.ones(len(run)), np.zeros(len(run), int)
        term, change = np.nonzero(shift[:, None] + changed <= self.steps)
        column = (shift[term] + changed[change]) * self.adjoint_runs + run[term]
        shape = (len(self._share), self.adjoint_runs * (self.steps + 1))
        return sp.coo_array((weight[term] * changes[changed[change]], (reading[term], column)), shape=shape)

    def _prepare(self, n: int) -> Values:
        """Set the operator for step n."""
        condition = self._conditions[n]
        values = {**self.values(condition), "t": n * self._dt}
        self._operator.set(values if self._timed else self.values(condition), 1.5 / self._dt)
        return values

    def _march(self, loads: np.ndarray | None, times: np.ndarray | None) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each step with the fields of the loads or, if there are none, of any boundary data."""
        if loads is None and not self.transport.driven:
            return
        count = 1 if loads is None else loads.shape[1]
        windows = np.zeros((count, 0)) if times is None else times
        amplitudes = np.array([self._amplitudes(window)[0] for window in windows]).reshape(count, self.steps + 1)
        u = older = np.zeros((self.transport.dofs.local, count))
        for n in range(1, self.steps + 1):
            values = self._prepare(n)
            history = self._operator.mass @ ((2 * u - older / 2) / self._dt)
            if loads is None:
                u, older = amplitudes[0, n] * self._operator.driven(values, history), u
            else:
                u, older = self._operator.solve(self._operator.stabilise(loads * amplitudes[:, n]) + history), u
            # The half hat is there for the steps that follow. Fixed values hold at this one too.
            yield n, u / amplitudes[0, n] if loads is None else u

    def _march_back(
        self, when: sp.csc_array, place: np.ndarray, runs: sp.csc_array
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each step, from the last to the first, with the runs that are active in it and their Λₙ.

        Seed i reads place[i] with the weights when[i], for the runs runs[i]. A run is active from a seed until its
        field has died away, so a reading costs as many steps as the sensor remembers, however long the record is.
        """
        dofs, by_row = self.transport.dofs, runs.tocsr()
        later, latest = (np.zeros((dofs.local, runs.shape[1]), order="F") for _ in range(2))
        is_active, peak = np.zeros(runs.shape[1], bool), np.zeros(runs.shape[1])
        for n in range(self.steps, 0, -1):
            PROGRESS.debug("sensor adjoints, step %d of %d", self.steps - n + 1, self.steps)
            span = slice(when.indptr[n], when.indptr[n + 1])
            seeds = by_row[when.indices[span]]
            is_active[seeds.indices] = True
            if not len(active := np.flatnonzero(is_active)):
                yield n, active, later[:, active]
                continue
            self._prepare(n)
            previous = later[:, active]
            right = (2 * previous - latest[:, active] / 2) / self._dt
            if seeds.nnz:
                right += self.sensors[place[when.indices[span]]].T @ (
                    when.data[span, None] * seeds[:, active].toarray()
                )
            field = self._operator.solve(right, transpose=True)
            later[:, active] = current = self._operator.mass.T @ field
            latest[:, active] = previous
            size = dofs.total(np.abs(current).sum(axis=0) + np.abs(previous).sum(axis=0))
            peak[active] = np.maximum(peak[active], size)
            is_active[active[size < DIED_AWAY * peak[active]]] = False
            yield n, active, self._operator.stabilise(field, transpose=True)

    def _observe(
        self, marching: Iterator[tuple[int, np.ndarray]], count: int, step: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (count, m) readings, and the fields at one step."""
        result, shown = np.zeros((len(self._share), count)), np.zeros((self.transport.dofs.local, count))
        for n, u in marching:
            if n == step:
                shown = u
            span = slice(self._when.indptr[n], self._when.indptr[n + 1])
            if len(rows := self._when.indices[span]):
                result[rows] += self._when.data[span, None] * (self.sensors @ u)[self.readings.place[rows]]
        return self.transport.dofs.total(result).T, shown
