"""The gradient check: each derivative against finite differences, and a Taylor test, at several points.

It works in the optimiser's unit cube, so that no verdict depends on units, offsets or the size of the objective.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from pdeopt.check import differences
from pdeopt.check.causes import STALE, diagnose
from pdeopt.check.differences import SIGMAS, Line
from pdeopt.check.result import GradientCheck, PointCheck
from pdeopt.check.subjects import Section, constraints_of
from pdeopt.driver.evaluate import Agreement, evaluate
from pdeopt.driver.offers import hints_of, offered, offers_derivatives, offers_jacobian
from pdeopt.engine.records import Evaluation, Proposal
from pdeopt.errors import InputError, SolveFailed
from pdeopt.space import Space

NEGLIGIBLE = 1e-9  # of the largest derivative: what rounding may leave in one that should be zero
ATTEMPTS = 10  # for each point wanted, where solves fail


def check_gradient(
    problem: Any,
    x: Any = None,
    *,
    points: int = 3,
    seed: int = 0,
    tolerance: float = 1e-4,
    agree: Agreement = lambda evaluation: evaluation,
) -> GradientCheck:
    """Check `problem.gradient` against `problem.value`: at the point or points `x`, or else at `points` random ones.

    A derivative is wrong if it misses its finite difference by more than that difference's uncertainty plus
    `tolerance` times its size. No evaluation leaves the bounds. Under MPI every rank of the problem makes this call.

    Each constraint is checked in the same way. A problem with fields is checked along random directions near its start,
    or near `x`, and is left at its start.
    """
    _validate(problem, points, seed, tolerance)
    check = partial(_check, points=points, seed=seed, tolerance=tolerance, agree=agree)
    if (design := offered(problem, "design")) is None:
        result = check(problem, x)
        return replace(result, constraints={name: check(each, x) for name, each in constraints_of(problem, seed)})
    section = Section(design, x, seed)
    result = check(section.objective(), None)
    result = replace(result, constraints={name: check(each, None) for name, each in section.constraints()})
    with suppress(SolveFailed):  # The fields have their starts again even so.
        design.evaluate(section.start)
    return result


def _check(problem: Any, x: Any, points: int, seed: int, tolerance: float, agree: Agreement) -> GradientCheck:
    probe = _Probe(problem, agree)
    rng = np.random.default_rng(seed)
    names = [str(probe.space.names[i]) for i in probe.space.free]
    if not names:
        return GradientCheck([], [], {}, [], ["every parameter is fixed, so there is nothing to check"], 0)
    centres = _random_centres(probe, points, rng) if x is None else _given_centres(probe, x, rng)
    if not centres:
        return GradientCheck(names, [], {}, [f"no point could be evaluated: {probe.failures[0]}"], [], probe.count)

    variation = float(np.ptp(probe.values))
    findings = [_Centre(probe, centre, variation, tolerance, rng).check() for centre in centres]
    found = [finding.point for finding in findings]
    causes = diagnose(names, found, np.any([finding.unsteady for finding in findings], axis=0))
    faults = list(dict.fromkeys(fault for finding in findings for fault in finding.faults))
    faults += _unmeasurable(probe, found)
    return GradientCheck(names, found, causes, faults, _notes(probe, names, found), probe.count)


def _validate(problem: Any, points: int, seed: int, tolerance: float) -> None:
    is_plain = offered(problem, "bounds") is not None and callable(offered(problem, "value"))
    if offered(problem, "design") is None and not (is_plain and offers_derivatives(problem)):
        raise InputError(f"{problem!r:.60} has no gradient to check; it needs bounds, value(x) and gradient(x)")
    for name, number, least in ("points", points, 1), ("seed", seed, 0):
        if not isinstance(number, int | np.integer) or number < least:
            raise InputError(f"{name} is {number!r:.60}; give a whole number, {least} or more")
    if not 0 < tolerance < 1:
        raise InputError(f"tolerance is {tolerance!r}; give a relative error between 0 and 1")


class _Probe:
    """The problem as the optimiser would call it, with a tally."""

    def __init__(self, problem: Any, agree: Agreement) -> None:
        self.problem = problem
        self._agree = agree
        self.space = Space(problem.bounds, hints_of(problem).names, hints_of(problem).log)
        self._plain = SimpleNamespace(value=problem.value, gradient=offered(problem, "gradient"))
        self.values: list[float] = []
        self.failures: list[str] = []
        bounds = self.space.bounds[self.space.free]
        # In the unit cube: a step that the parameters' own rounding does not swallow.
        rounding = np.spacing(np.abs(bounds).max(axis=1)) / np.ptp(bounds, axis=1)
        self.shortest = max(1e-8, 8 * rounding.max(initial=0))

    @property
    def count(self) -> int:
        return len(self.values) + len(self.failures)

    def __call__(self, x: np.ndarray, derivatives: bool = False, jacobian: bool = False) -> Evaluation:
        problem = self.problem if jacobian or (derivatives and self._plain.gradient is None) else self._plain
        evaluation = evaluate(problem, Proposal(x, "check", np.inf if derivatives else -np.inf), self._agree).evaluation
        if evaluation.failure:
            self.failures.append(evaluation.failure)
        else:
            self.values.append(evaluation.value)
        return evaluation

    def line(self, centre: Evaluation, direction: np.ndarray) -> Line:
        u = self.space.to_unit(centre.x)
        return lambda t: self(self.space.from_unit(u + t * direction)).value - centre.value


def _random_centres(probe: _Probe, count: int, rng: np.random.Generator) -> list[Evaluation]:
    """The last lies near the problem's own start, where a mostly flat objective is likely to change."""
    space, starts = probe.space, hints_of(probe.problem).starts
    centres: list[Evaluation] = []
    near = list(space.to_unit(space.points(starts, "starts"))[:1]) if starts is not None and count > 1 else []
    for _ in range(ATTEMPTS * count):
        u = rng.uniform(0.05, 0.95, space.dim)
        if near and len(centres) == count - 1:
            u = 0.97 * near.pop() + 0.03 * u
        if not (evaluation := probe(space.from_unit(u), derivatives=True)).failure:
            centres.append(evaluation)
        if len(centres) == count:
            break
    return centres


def _given_centres(probe: _Probe, x: Any, rng: np.random.Generator) -> list[Evaluation]:
    given = probe.space.points(x, "x")
    if not len(given):
        raise InputError("x holds no point; give one, or leave it out for random ones")
    probe(probe.space.from_unit(rng.uniform(size=probe.space.dim)), derivatives=True)  # leaves any stale state behind
    return [evaluation for point in given if not (evaluation := probe(point, derivatives=True)).failure]


class _Finding(NamedTuple):
    point: PointCheck
    unsteady: np.ndarray  # the derivatives that changed when asked for again
    faults: list[str]


class _Centre:
    """The check at one point. `first` was evaluated straight after some distant point.

    Construction takes the measurements, in the unit cube, and `check` judges them.
    """

    def __init__(
        self, probe: _Probe, first: Evaluation, variation: float, tolerance: float, rng: np.random.Generator
    ) -> None:
        self.probe = probe
        self.first = first
        self.tolerance = tolerance
        probe(first.x)
        again = probe(first.x, derivatives=True)
        self.centre = first if again.failure else again
        self.u = probe.space.to_unit(first.x)
        self.gradient = self._in_cube(first)
        self.direction = _inward_direction(self.u, rng)
        self.line = probe.line(self.centre, self.direction)
        self.noise, slope = differences.measure_noise(self.line, first.value, probe.shortest)
        self.variation = max(variation, slope)

        step = differences.best_step(self.noise, self.variation, probe.shortest)
        slopes = [self._measure(i, step) for i in range(probe.space.dim)]
        self.difference = np.array([slope.value for slope in slopes])
        self.steps = np.array([slope.step for slope in slopes])
        self.uncertainty = np.array([slope.uncertainty for slope in slopes])
        self.uncertainty += NEGLIGIBLE * np.nanmax(np.abs(self.difference), initial=0)

    def check(self) -> _Finding:
        first = self.first
        faults = self._compare_residuals()
        if abs(first.value - self.centre.value) > 3 * SIGMAS * self.noise + self.tolerance * self.variation:
            faults.append(STALE.format("the value at one point depends on the calls made before"))
        steps, remainders = self._taylor_test()
        scale = self.probe.space.derivative_to_unit(first.x, np.ones(len(first.x)))  # dx/du
        point = PointCheck(
            x=first.x,
            value=first.value,
            noise=self.noise,
            gradient=self.gradient / scale,
            difference=self.difference / scale,
            uncertainty=self.uncertainty / scale,
            step=self.steps,
            wrong=self._differ(self.gradient, self.difference),
            order=differences.taylor_order(steps, remainders),
            steps=steps,
            remainders=remainders,
        )
        return _Finding(point, self._differ(self.gradient, self._in_cube(self.centre)), faults)

    def _in_cube(self, evaluation: Evaluation) -> np.ndarray:
        assert evaluation.gradient is not None
        return self.probe.space.derivative_to_unit(evaluation.x, evaluation.gradient)

    def _measure(self, i: int, step: float) -> differences.Slope:
        """Return the derivative along axis i, from values alone."""
        line = self.probe.line(self.centre, np.eye(1, len(self.u), i)[0])
        claimed, position, shortest = self.gradient[i], self.u[i], self.probe.shortest

        def agrees(slope: float) -> bool:
            return abs(slope - claimed) <= self.tolerance * abs(slope)

        slope = differences.measure_slope(line, position, step, shortest, self.noise, agrees)
        if agrees(slope.value) or not abs(slope.value - claimed) > slope.uncertainty:
            return slope
        # Before blaming the gradient: the value may be rougher along this axis than along the random direction.
        inwards = 1 if position < 0.5 else -1
        noise, _ = differences.measure_noise(lambda t: line(inwards * t), self.centre.value, shortest)
        if noise <= 3 * self.noise:
            return slope
        return differences.measure_slope(line, position, step, shortest, noise, agrees)

    def _taylor_test(self) -> tuple[np.ndarray, np.ndarray]:
        allowed = self.tolerance / 10 * np.abs(self.gradient * self.direction).sum()

        def floor(h: float) -> float:
            return 5 * SIGMAS * self.noise + h * allowed

        return differences.taylor_remainders(self.line, self.gradient @ self.direction, floor, self.probe.shortest)

    def _differ(self, gradient: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return np.abs(gradient - reference) > self.uncertainty + self.tolerance * np.abs(reference)

    def _compare_residuals(self) -> list[str]:
        """Where a problem offers residuals, a run takes its gradient from their Jacobian."""
        if not offers_jacobian(self.probe.problem):
            return []
        fit = self.probe(self.centre.x, derivatives=True, jacobian=True)
        if fit.residuals is None:
            return [f"the residuals or their Jacobian failed where the value did not: {fit.failure}"]
        faults = []
        half = fit.residuals @ fit.residuals / 2
        if abs(half - fit.value) > 3 * SIGMAS * self.noise + self.tolerance * half:
            faults.append("the value is not half the sum of the squared residuals")
        implied = self._in_cube(fit)
        wrong = self._differ(implied, self.gradient) & self._differ(implied, self.difference)
        if wrong.any():
            space = self.probe.space
            faults.append(f"the Jacobian is wrong for {', '.join(str(space.names[i]) for i in space.free[wrong])}")
        return faults


def _inward_direction(u: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random direction that moves every coordinate, and keeps the longest step inside the unit cube."""
    direction = rng.uniform(0.3, 1, len(u)) * rng.choice([-1, 1], len(u))
    leaves = np.abs(u + 1.1 * differences.LONGEST * direction - 0.5) > 0.5
    return np.where(leaves, -direction, direction)


def _unmeasurable(probe: _Probe, points: list[PointCheck]) -> list[str]:
    """Why the values could not test the gradient, if so."""
    faults = []
    noise = min(point.noise for point in points)
    spread = np.ptp(probe.values)
    if noise > 0.02 * spread and noise > 100 * differences.EPS * np.abs(probe.values).max():
        faults.append(f"a loose solver? The objective's noise ({noise:.1e}) drowns its changes ({spread:.1e})")
    if not any(np.isfinite(point.difference).any() for point in points):
        faults.append("no derivative could be measured" + (f": {probe.failures[0]}" if probe.failures else ""))
    return faults


def _notes(probe: _Probe, names: list[str], points: list[PointCheck]) -> list[str]:
    notes = []
    if probe.failures:
        notes.append(
            f"{len(probe.failures)} of {probe.count} evaluations failed and were left out: {probe.failures[0]}"
        )
    resolved = np.any([point.uncertainty < 0.01 * np.abs(point.difference) for point in points], axis=0)
    if unresolved := [name for name, clear in zip(names, resolved, strict=True) if not clear]:
        notes.append(
            f"the objective changes too little with {', '.join(unresolved)} at these points, or too roughly, "
            "for an error of 1% to show"
        )
    return notes
