import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint, differential_evolution, rosen

import pdeopt
from pdeopt.engine.acquisition import Acquisition
from pdeopt.engine.gp import GaussianProcess
from pdeopt.engine.ssei_multipoint import several_points
from pdeopt.engine.ssei_subspaces import draw_subspaces, maximise


def bumpy(X):
    return np.sin(9 * X).sum(axis=1) + 4 * ((X - 0.4) ** 2).sum(axis=1)


def told(d, n, **settings):
    X = np.random.default_rng(1).random((n, d))
    optimizer = pdeopt.Optimizer([(0, 1)] * d, method="ssei", **settings)
    optimizer.tell(X, bumpy(X))
    return optimizer, X


def acquisition(d, n, name="ei"):
    X = np.random.default_rng(2).random((n, d))
    return Acquisition(GaussianProcess(X, bumpy(X), None, 0.25), bumpy(X).min() - 0.1, name), X[bumpy(X).argmin()]


def test_subspaces_are_distinct_with_uniform_sizes_and_coordinates():
    rng = np.random.default_rng(0)
    assert len(np.unique(draw_subspaces(rng, 5, 31), axis=0)) == 31
    assert draw_subspaces(rng, 200, 128).shape == (128, 200)
    singles = np.vstack([draw_subspaces(rng, 6, 1) for _ in range(3000)])
    assert np.bincount(singles.sum(axis=1)) / 3000 == pytest.approx([0] + [1 / 6] * 6, abs=0.025)
    assert singles.mean(axis=0) == pytest.approx([3.5 / 6] * 6, abs=0.03)


@pytest.mark.parametrize("name", ["ei", "pi", "ucb"])
def test_each_subspace_is_searched_as_well_as_by_differential_evolution(name):
    score, centre = acquisition(4, 30, name)
    rng = np.random.default_rng(3)
    subspaces = draw_subspaces(rng, 4, 6)
    for free, ranked in zip(subspaces, maximise(score, centre, subspaces, rng), strict=True):
        slow = differential_evolution(
            lambda Z, free=free: -score(np.where(free, Z.T, centre)),
            [(0, 1)] * 4,
            rng=0,
            vectorized=True,
            updating="deferred",
        )
        assert (ranked[:, ~free] == centre[~free]).all()
        assert score(ranked[:1])[0] > -slow.fun - 0.01


def test_a_box_is_searched_as_well_as_by_differential_evolution():
    score, centre = acquisition(3, 20)
    reach = np.array([[0.05, 0.05, 0.05], [0.2, 0, 0.2]])
    for limit, ranked in zip(reach, maximise(score, centre, reach, np.random.default_rng(3)), strict=True):
        box = np.column_stack([centre - limit, centre + limit]).clip(0, 1)
        slow = differential_evolution(lambda Z: -score(Z.T), box, rng=0, vectorized=True, updating="deferred")
        assert (ranked >= box[:, 0]).all() and (ranked <= box[:, 1]).all()
        assert score(ranked[:1])[0] > -slow.fun - 0.01


@pytest.mark.parametrize("at_once", [16, 1])
def test_workers_take_both_short_and_long_steps_whether_they_ask_together_or_in_turn(at_once):
    X = np.random.default_rng(1).uniform(0.6, 1, (30, 8))
    optimizer = pdeopt.Optimizer([(0, 1)] * 8, method="ssei")
    optimizer.tell(X, X.sum(axis=1))  # on a plane, each point goes as far as it may
    waiting, steps = [*optimizer.ask(16 - at_once)], []
    for _ in range(16 // at_once):
        waiting += [*optimizer.ask(at_once)]
        steps += [np.abs(x - optimizer.best.x).max() for x in waiting[-at_once:]]
        optimizer.tell(waiting.pop(0), np.nan)  # a failure leaves the best point where it is
    assert sum(step < 0.2 for step in steps) >= 4 and sum(step > 0.5 for step in steps) >= 2


def test_several_points_come_near_the_best_joint_improvement():
    score, centre = acquisition(1, 4)
    rng = np.random.default_rng(4)
    grid = np.linspace(0, 1, 41)[:, None]
    ours = several_points(score, grid[score(grid).argmax()], centre, np.array([True]), 3, rng)
    X = np.vstack([ours, grid])
    samples = rng.multivariate_normal(score.gp.mean(X), score.gp.covariance(X, X), 4000, method="eigh")
    gains = (score.best - samples).clip(0).T
    pairs = (np.maximum(a, b) for n, a in enumerate(gains[3:]) for b in gains[3 : 3 + n])
    best_triple = max(np.maximum(pair, gains[3:]).mean(axis=1).max() for pair in pairs)
    assert gains[:3].max(axis=0).mean() > 0.95 * best_triple


@pytest.mark.parametrize("name", ["ei", "pi", "ucb"])
def test_a_large_batch_is_shared_evenly_among_the_subspaces(name):
    optimizer, X = told(2, 12, acquisition=name)
    counts = np.unique(optimizer.ask(17) != X[bumpy(X).argmin()], axis=0, return_counts=True)[1]
    assert sorted(counts) == [5, 6, 6]


@pytest.mark.parametrize(("d", "q"), [(1, 70), (3, 7), (3, 40), (8, 24)])
def test_no_point_comes_twice_even_with_the_optimum_in_a_corner(d, q):
    optimizer, batches = pdeopt.Optimizer([(0, 1)] * d, method="ssei"), []
    for _ in range(3):
        batches += [optimizer.ask(q), optimizer.ask(2)]  # the second while the first is pending
        X = np.vstack(batches[-2:])
        optimizer.tell(X, X.sum(axis=1), np.ones_like(X))
    X = np.vstack(batches)
    gaps = np.linalg.norm(X[:, None] - X, axis=2) + np.eye(len(X))
    assert len(X) == 3 * (q + 2) and gaps.min() > 1e-8 and optimizer.best.value < 1e-3


@pytest.mark.parametrize("name", ["ei", "pi", "ucb"])
def test_it_finds_the_global_minimum_from_values(name):
    line = np.linspace(0, 1, 100_001)[:, None]
    options = {"method": "ssei", "batch": 4, "budget": 80, "acquisition": name}
    result = pdeopt.minimize(lambda x: bumpy(x[None])[0], [(0, 1)] * 2, **options)
    assert result.fun == pytest.approx(2 * bumpy(line).min(), abs=1e-3)


def test_gradients_help_and_it_stops_by_itself():
    def fun(x):
        return np.cosh(x - 0.3).sum() - 5

    def run(**options):
        return pdeopt.minimize(fun, [(-2, 2)] * 5, method="ssei", batch=4, **options)

    assert run(jac=lambda x: np.sinh(x - 0.3), budget=40).fun < run(budget=40).fun / 10
    alone = pdeopt.minimize(fun, [(-2, 2)] * 2, jac=lambda x: np.sinh(x - 0.3), method="ssei", batch=3)
    assert alone.fun == pytest.approx(-3, abs=1e-5) and "nothing better" in alone.message


def test_it_learns_to_avoid_where_solves_fail():
    def fun(x):
        return np.nan if x[0] > 0.5 else rosen(2 * x + 0.4)

    result = pdeopt.minimize(fun, [(0, 1)] * 2, method="ssei", batch=3, budget=60)
    assert result.nfailed < 15 and result.fun < 0.1


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_batch_does_not_depend_on_the_objectives_units(scale):
    plain, X = told(5, 20)
    scaled = pdeopt.Optimizer([(0, 1)] * 5, method="ssei")
    scaled.tell(X, scale * bumpy(X))
    assert scaled.ask(6) == pytest.approx(plain.ask(6), abs=1e-2)


def test_batches_meet_linear_and_nonlinear_limits_from_an_infeasible_start():
    """A linear objective on the unit circle in the plane x + y + z = 0, with w at least x²."""
    slopes, plane, evaluated = np.array([1.0, 2, 3, 0.2]), np.array([1.0, 1, 1, 0]), []

    def fun(x):
        evaluated.append(x)
        return slopes @ x

    limits = [
        LinearConstraint(plane, 0, 0),
        NonlinearConstraint(lambda x: x[:3] @ x[:3], 1, 1, jac=lambda x: 2 * x * plane),
        NonlinearConstraint(lambda x: x[3] - x[0] ** 2, 0, np.inf, jac=lambda x: [-2 * x[0], 0, 0, 1]),
    ]
    options = {"method": "ssei", "batch": 6, "budget": 48, "x0": [2, 2, 2, -2]}
    result = pdeopt.minimize(fun, [(-2, 2)] * 4, jac=lambda x: slopes, constraints=limits, **options)
    angles = np.linspace(0, 2 * np.pi, 100_001)[:, None]
    circle = np.cos(angles) * [1, 0, -1] / 2**0.5 + np.sin(angles) * [1, -2, 1] / 6**0.5
    assert result.success and result.maxcv <= 1e-6
    assert result.fun == pytest.approx((circle @ slopes[:3] + 0.2 * circle[:, 0] ** 2).min(), abs=1e-5)
    assert np.abs(np.array(evaluated) @ plane).max() <= 1e-6


def test_a_flat_objective_is_explored():
    result = pdeopt.minimize(lambda x: 0.1, [(0, 1)] * 2, method="ssei", batch=4)
    assert result.fun == 0.1 and "flat" in result.message
