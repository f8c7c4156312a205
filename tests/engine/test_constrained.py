"""The search under constraints, against exact solutions and optimality conditions."""

import numpy as np
import pytest
import scipy.optimize
from scipy.optimize import LinearConstraint, NonlinearConstraint

import pdeopt
from pdeopt.engine.programs import Region, mended
from pdeopt.problem import Limit

BOX = [(-2, 2), (-2, 2)]
LOWEST = -np.array([1, 2]) / 5**0.5  # of the slope on the unit disc, where the multiplier is √5 / 2


def slope(x):
    return x[0] + 2 * x[1], np.array([1.0, 2.0])


def circle(lower, upper, unit=1.0):
    return NonlinearConstraint(lambda x: unit * (x @ x), unit * lower, unit * upper, jac=lambda x: unit * 2 * x)


@pytest.mark.parametrize("method", ["lago", "local", "ssei"])
@pytest.mark.parametrize(("lower", "unit"), [(-np.inf, 1e-9), (-np.inf, 1e9), (1, 1)])
def test_an_infeasible_start_leads_to_the_minimum_and_its_multiplier(method, lower, unit):
    result = pdeopt.minimize(slope, BOX, jac=True, x0=[2, 1], constraints=circle(lower, 1, unit), method=method)
    assert result.success and result.converged and result.stationary
    assert result.maxcv <= 1e-6 * min(unit, 1)
    assert result.x == pytest.approx(LOWEST, abs=1e-5)
    assert result.constraints[0].multiplier * unit == pytest.approx(5**0.5 / 2, rel=1e-4)


@pytest.mark.parametrize(("lower", "upper", "convex"), [(-np.inf, 1, True), (1, 1, False), (1, np.inf, False)])
def test_only_a_convex_feasible_set_makes_a_better_minimum_unlikely(lower, upper, convex):
    optimizer = pdeopt.Optimizer(BOX, constraints=[circle(lower, upper), LinearConstraint([1, -1], 0, 0)])
    X = np.vstack([[-(0.5**0.5)] * 2, np.random.default_rng(0).uniform(0, 2, (6, 2))])
    optimizer.tell(X, *zip(*map(slope, X), strict=True))
    assert (optimizer.result().chance_of_better < 0.01) == convex


def test_a_constraint_without_a_jacobian_is_modelled_from_its_values():
    disc = {"type": "ineq", "fun": lambda x, radius: radius**2 - x @ x, "args": (1,)}
    options = {"method": "local"}
    result = scipy.optimize.minimize(slope, [3, 0], jac=True, constraints=disc, method=pdeopt.lago, options=options)
    assert result.fun == pytest.approx(-(5**0.5), abs=2e-6)
    assert result.multipliers[0] == pytest.approx([-(5**0.5) / 2], rel=1e-2)


def test_values_alone_project_a_point_onto_the_simplex():
    target = np.array([0.9, 0.5, -0.3])
    simplex = LinearConstraint(np.ones(3), 1, 1)
    result = pdeopt.minimize(lambda x: (x - target) @ (x - target), [(0, 1)] * 3, constraints=simplex, method="local")
    assert result.x == pytest.approx([0.7, 0.3, 0], abs=1e-5)


@pytest.mark.parametrize(("dim", "seed"), [(3, 0), (6, 1), (10, 2), (50, 3)])
def test_the_answer_to_a_random_problem_meets_the_optimality_conditions(dim, seed):
    rng = np.random.default_rng(seed)
    A, pull, normal = rng.normal(size=(4, dim)) / dim**0.5, 2 * rng.normal(size=dim), rng.normal(size=dim)

    def rows(x):
        return np.exp(A @ x) + x @ x / dim

    def jacobian(x):
        return np.exp(A @ x)[:, None] * A + 2 * x / dim

    constraints = [NonlinearConstraint(rows, -np.inf, 1.5, jac=jacobian), LinearConstraint(normal, 0.1, 0.1)]
    objective = {"fun": lambda x: np.cosh(x).sum() - pull @ x, "jac": lambda x: np.sinh(x) - pull}
    result = pdeopt.minimize(**objective, x0=np.ones(dim), constraints=constraints, method="local")
    x, (of_rows, of_plane) = result.x, result.multipliers
    assert np.abs(np.sinh(x) - pull + of_rows @ jacobian(x) + of_plane * normal).max() < 1e-3
    assert rows(x).max() <= 1.5 + 1e-6 and normal @ x == pytest.approx(0.1, abs=1e-9)
    assert of_rows.min() >= 0 and of_rows.max() > 0 and np.abs(of_rows * (rows(x) - 1.5)).max() < 1e-5


def test_a_constraint_of_many_rows_is_met_in_all():
    angles = np.linspace(0, 2 * np.pi, 20_000)
    tangents = np.column_stack([np.cos(angles), np.sin(angles)])
    polygon = NonlinearConstraint(lambda x: tangents @ x, -np.inf, 1, jac=lambda x: tangents)
    result = pdeopt.minimize(slope, BOX, jac=True, constraints=polygon, method="local")
    assert (tangents @ result.x).max() <= 1 + 1e-6
    assert result.fun == pytest.approx(-(5**0.5), abs=1e-6)
    assert result.nfev < 25


def test_several_peaks_of_a_long_constraint_reach_their_limit_together():
    B = np.exp(-(((np.linspace(0, 1, 200_000)[:, None] - np.linspace(0, 1, 6)) / 0.15) ** 2))
    ceiling = NonlinearConstraint(lambda x: B @ x, -np.inf, 1, jac=lambda x: B)
    options = {"jac": True, "constraints": ceiling, "method": "local"}
    result = pdeopt.minimize(lambda x: (-np.log(x).sum(), -1 / x), [(0.01, 2)] * 6, **options)
    assert result.success and result.nfev < 30
    assert (B @ result.x).max() == pytest.approx(1, abs=1e-7)
    assert result.multipliers[0] @ B == pytest.approx(1 / result.x, rel=1e-2)


def test_the_lower_of_two_feasible_islands_is_found_from_the_other():
    islands = NonlinearConstraint(
        lambda x: (x[0] ** 2 - 1) ** 2 + x[1] ** 2, -np.inf, 0.01, jac=lambda x: [4 * x[0] * (x[0] ** 2 - 1), 2 * x[1]]
    )
    result = pdeopt.minimize(lambda x: (x[0], [1, 0]), BOX, jac=True, x0=[1, 0], constraints=islands)
    assert result.fun == pytest.approx(-(1.1**0.5), abs=1e-6)
    assert [minimum.fun for minimum in result.minima] == pytest.approx([0.9**0.5], abs=1e-5)


@pytest.mark.parametrize("method", ["lago", "local"])
def test_a_conflict_names_both_sides_and_no_bystander(method):
    constraints = [circle(0, 1), NonlinearConstraint(lambda x: x[0], -5, 5, jac=lambda x: [1, 0])]
    constraints.append(LinearConstraint([1, 1], lb=2))
    result = pdeopt.minimize(slope, BOX, jac=True, constraints=constraints, method=method)
    assert not result.success and not result.converged
    assert result.maxcv == pytest.approx(1, abs=1e-3)
    assert [f"constraints[{i}]" in result.message for i in range(3)] == [True, False, True]


def test_equalities_that_leave_one_point_cost_one_solve():
    result = pdeopt.minimize(slope, BOX, jac=True, constraints=LinearConstraint([[1, 1], [1, -1]], [1, 0], [1, 0]))
    assert (result.nfev, result.fun) == (1, pytest.approx(1.5))


def test_a_tight_packing_is_found_before_the_first_solve():
    first, second = np.triu_indices(9, 1)  # Nine points in the unit square can be 0.5 apart, and no more.
    signs = np.eye(9)[first] - np.eye(9)[second]

    def apart(x):
        offsets = signs @ x.reshape(9, 2)
        return (offsets**2).sum(axis=1), 2 * (signs[..., None] * offsets[:, None]).reshape(36, 18)

    spacing = Limit("spacing", 0.49**2, size=36, free=True)
    (x,) = pdeopt.Optimizer([(0, 1)] * 18, constraints=spacing, free_constraints=apart).ask()
    assert apart(x)[0].min() >= 0.49**2 - 1e-9


def test_a_last_step_far_shorter_than_those_before_reaches_a_stationary_point():
    def tilted(x):
        a, b = x[0] ** 2 + x[1] - 11, x[0] + x[1] ** 2 - 7
        return a**2 + b**2 + 3 * x[0] + 2 * x[1], np.array([4 * a * x[0] + 2 * b + 3, 2 * a + 4 * b * x[1] + 2])

    result = pdeopt.minimize(tilted, [(-5, 5)] * 2, jac=True, constraints=[circle(0, 16), LinearConstraint([1, 1], -1)])
    assert result.converged and result.stationary
    assert result.jac + 2 * result.multipliers[0] * result.x == pytest.approx([0, 0], abs=1e-4)


def test_mending_linear_rows_projects_onto_them():
    rng = np.random.default_rng(0)
    for _ in range(10):
        A, z, ones = rng.normal(size=(6, 4)), rng.uniform(-1, 1, 4), np.ones(4)
        slack = np.append(0, rng.random(5) / 3)
        ours = mended(Region(lambda z, A=A, slack=slack: (A @ z - slack, A), slack == 0, -ones, ones), z)
        rows = [LinearConstraint(A[:1], 0, 0), LinearConstraint(A[1:], ub=slack[1:])]
        distance = {"fun": lambda p, z=z: (p - z) @ (p - z), "bounds": [(-1, 1)] * 4, "tol": 1e-13}
        assert ours == pytest.approx(scipy.optimize.minimize(x0=z, constraints=rows, **distance).x, abs=1e-5)
