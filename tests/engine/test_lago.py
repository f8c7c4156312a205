import numpy as np
import pytest
from scipy.optimize import least_squares, rosen, rosen_der

from pdeopt.engine.block_sum import BlockSum
from pdeopt.engine.explorer import MOST_OBSERVATIONS
from pdeopt.engine.optimizer import Optimizer
from pdeopt.engine.records import Evaluation
from pdeopt.engine.surrogates import Lengths, ResidualSurrogate

SQUARE = [(0, 1), (0, 1)]
BRANIN_BOX, BRANIN_MINIMA = [(-5, 10), (0, 15)], [(-np.pi, 12.275), (np.pi, 2.275), (3 * np.pi, 2.475)]
TANG_MINIMUM = -39.16616570377141


def with_gradient(f):
    return lambda x: (f(x), np.array([f(z).imag for z in x + 1e-30j * np.eye(len(x))]) * 1e30)


@with_gradient
def branin(x):
    return (x[1] - 1.275 * (x[0] / np.pi) ** 2 + 5 * x[0] / np.pi - 6) ** 2 + (10 - 1.25 / np.pi) * (np.cos(x[0]) + 1)


@with_gradient
def tang(x):
    return np.sum(x**4 - 16 * x**2 + 5 * x) / 2 - TANG_MINIMUM * len(x)


@with_gradient
def bowl(x):
    return (x[0] - 0.3) ** 2 + 4 * (x[1] - 0.6) ** 2 + (x[0] - 0.3) * (x[1] - 0.6)


def banana(x):
    return rosen(x), rosen_der(x)


def answer(function, proposal):
    value, gradient = function(proposal.x)
    return Evaluation(proposal.x, value, gradient if value < proposal.gradient_below else None)


def drive(optimizer, function, budget=None, target=-np.inf, batch=1, answer=answer):
    """Until the budget or the target; without a budget, until it has converged."""
    while len(optimizer.evaluations) < (budget or 2000) and not optimizer.exhausted:
        for proposal in optimizer.propose(batch):
            optimizer.absorb(answer(function, proposal))
        if (budget is None and optimizer.converged) or (optimizer.best and optimizer.best.value <= target):
            break
    return optimizer.result()


def points(optimizer):
    return np.array([evaluation.x for evaluation in optimizer.evaluations])


@pytest.mark.parametrize(
    ("function", "bounds", "limit"),
    [(branin, BRANIN_BOX, 19), (banana, [(-5, 10)] * 2, 40), (tang, [(-5, 5)] * 2, 40), (tang, [(-5, 5)] * 5, 100)],
)
def test_few_solves_reach_the_global_minimum(function, bounds, limit):
    results = [drive(Optimizer(bounds, seed=seed), function, 150, 1e-6) for seed in range(5)]
    assert max(result.fun for result in results) <= 1e-6
    assert np.median([result.nfev + result.njev for result in results]) <= limit


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("function", "bounds"), [(branin, BRANIN_BOX), (tang, [(-5, 5)] * 2)])
def test_the_paper_preset_finds_the_global_minimum(function, bounds, seed):
    assert drive(Optimizer(bounds, "lago-paper", seed), function, 150, 1e-6).fun <= 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_the_paper_preset_converges_superlinearly_and_stops(seed):
    curved = with_gradient(lambda x: np.sum(np.exp(3 * x) - 3 * x) + 2 * x[0] * x[1] + x[1] ** 4)
    optimizer = Optimizer([(-0.4, 1)] * 2, "lago-paper", seed, x0=[0.2, -0.15], initial=0)
    drive(optimizer, curved)
    errors = np.linalg.norm([e.x for e in optimizer.evaluations if e.kind == "local"], axis=1)
    assert optimizer.converged
    assert errors[-1] < 1e-6
    assert (errors[-1] / errors[-3]) ** 0.5 < 0.1


def test_the_paper_preset_finishes_rosenbrock():
    """Rounding decides the path of a single seed, and so its cost differs by a factor of two between processors."""
    results = [drive(Optimizer([(-5, 10)] * 2, "lago-paper", seed), banana, 600, 1e-6) for seed in range(5)]
    assert max(result.fun for result in results) <= 1e-6
    assert np.median([result.nfev for result in results]) <= 260


@pytest.mark.parametrize("kind", [np.random.SeedSequence, np.random.PCG64, np.random.default_rng])
def test_any_seed_that_numpy_takes_gives_the_points_of_its_number(kind):
    np.testing.assert_array_equal(Optimizer(BRANIN_BOX, seed=kind(3)).ask(2), Optimizer(BRANIN_BOX, seed=3).ask(2))


def test_the_filter_keeps_the_kernel_matrix_sound():
    def condition(nu):
        optimizer = Optimizer(BRANIN_BOX, "lago-paper", nu=nu, gamma=np.inf)
        drive(optimizer, branin, 25)
        return np.linalg.cond(optimizer._strategy.explorer.process().correlation())

    assert condition(0.1) < 1e10 < 1e14 < condition(0.0)


def test_the_selector_follows_gamma():
    def local_steps(gamma):
        optimizer = Optimizer([(-5, 10)] * 2, "lago-paper", gamma=gamma)
        drive(optimizer, banana, 30)
        return sum(evaluation.kind == "local" for evaluation in optimizer.evaluations)

    assert local_steps(1e-6) + 5 < local_steps(1e6) < local_steps(np.inf)


@pytest.mark.parametrize("acquisition", ["ei", "pi", "ucb"])
def test_it_stops_by_itself_at_the_global_minimum(acquisition):
    result = drive(Optimizer([(-5, 5)] * 2, seed=1, acquisition=acquisition), tang)
    assert result.fun < 1e-9
    assert result.nfev < 150
    assert "found nothing better" in result.message


def test_the_other_minima_are_true_and_distinct():
    result = drive(Optimizer(BRANIN_BOX), branin, 80)
    found = sorted(tuple(minimum.x) for minimum in [result, *result.minima])
    np.testing.assert_allclose(found, BRANIN_MINIMA, atol=1e-3)
    assert result.njev < result.nfev  # some global points were not worth a gradient


@pytest.mark.parametrize(("announced", "batch"), [(True, 1), (False, 1), (True, 8)])
def test_values_alone_are_enough(announced, batch):
    optimizer = Optimizer([(-2, 2)] * 2, gradients=not announced)
    while not optimizer.converged:
        X = optimizer.ask(batch)
        optimizer.tell(X, rosen(X.T))
    np.testing.assert_allclose(optimizer.result().x, 1, atol=1e-4)
    assert optimizer.result().nfev < 250


def test_gradients_that_were_declined_are_not_used():
    told, blind = Optimizer(SQUARE, gradients=False), Optimizer(SQUARE)
    drive(told, bowl, 8)
    drive(blind, lambda x: (bowl(x)[0], None), 8)
    np.testing.assert_array_equal(points(told), points(blind))


def test_an_optimum_on_a_bound_is_met_exactly():
    result = drive(Optimizer([(0.4, 1), (0, 1)]), bowl)
    assert result.x[0] == 0.4
    assert result.x[1] == pytest.approx(0.6 - 0.1 / 8, abs=1e-6)


def test_a_log_scale_finds_a_small_parameter():
    function = with_gradient(lambda x: np.log(x[0] / 3e-7) ** 2 + (x[1] - 2) ** 2)
    result = drive(Optimizer([(1e-9, 1e3), (0, 5)], log=[True, False]), function, 15)
    np.testing.assert_allclose(result.x, [3e-7, 2], rtol=1e-4)


@pytest.mark.parametrize("batch", [1, 3])
def test_scouted_starts_are_only_finished(batch):
    optimizer = Optimizer([(-5, 5)] * 2, x0=[[2.7, -2.9], [-2.8, -3.0]], scouted=True)
    result = drive(optimizer, tang, batch=batch)
    assert result.fun < 1e-9 and "earlier search" in result.message
    assert batch > 1 or all(evaluation.kind != "global" for evaluation in optimizer.evaluations)


def test_repeated_starts_are_solved_once():
    optimizer = Optimizer(SQUARE, x0=[[0.8, 0.2], [0.8, 0.2], [0.8 + 1e-12, 0.2], [0.1, 0.1]])
    result = drive(optimizer, bowl, 200)
    np.testing.assert_allclose(points(optimizer)[:2], [[0.8, 0.2], [0.1, 0.1]])
    assert len(np.unique(points(optimizer), axis=0)) == 200
    np.testing.assert_allclose(result.x, [0.3, 0.6], atol=1e-6)


@pytest.mark.parametrize("method", ["lago", "lago-paper"])
def test_told_points_may_repeat(method):
    optimizer, X = Optimizer(SQUARE, method), np.array([[0.8, 0.2], [0.8, 0.2], [0.8 + 1e-12, 0.2]])
    optimizer.tell(X, *zip(*map(bowl, X), strict=True))
    assert drive(optimizer, bowl, 40).fun < 1e-10


@pytest.mark.parametrize("method", ["lago", "lago-paper"])
def test_failures_are_recorded_and_avoided(method):
    optimizer = Optimizer(SQUARE, method, x0=[0.9, 0.5])
    result = drive(optimizer, lambda x: (np.nan, None) if x[0] > 0.7 else bowl(x), 80)
    np.testing.assert_allclose(result.x, [0.3, 0.6], atol=1e-5)
    assert 1 <= result.nfailed == (points(optimizer)[:, 0] > 0.7).sum() < 0.2 * 80


@pytest.mark.parametrize("penalty", [10.0, 1e20, 1e300])
def test_a_flat_penalty_hides_nothing_and_is_no_minimum(penalty):
    result = drive(Optimizer(SQUARE, x0=[0.9, 0.5]), lambda x: (penalty, 0 * x) if x[0] > 0.7 else bowl(x))
    np.testing.assert_allclose(result.x, [0.3, 0.6], atol=1e-5)
    assert result.minima == []


def test_it_gives_up_when_everything_fails():
    optimizer = Optimizer(SQUARE)
    result = drive(optimizer, lambda x: (np.nan, None), 1000)
    assert not result.success and result.nfev < 100
    assert "evaluations failed" in result.message
    assert optimizer.propose(1) == []


@pytest.mark.parametrize("method", ["lago", "lago-paper"])
@pytest.mark.parametrize("gradient", [np.zeros(2), None])
def test_a_flat_objective_is_explored_and_reported(method, gradient):
    optimizer = Optimizer(SQUARE, method, x0=[0.5, 0.5])
    result = drive(optimizer, lambda x: (0.1, gradient))
    assert optimizer.converged and "flat" in result.message
    assert result.fun == 0.1 and result.minima == []
    assert np.ptp(points(optimizer), axis=0).min() > 0.6


@pytest.mark.parametrize("method", ["lago", "lago-paper"])
@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_the_units_of_the_objective_do_not_matter(method, scale):
    result = drive(Optimizer(SQUARE, method), lambda x: [scale * part for part in bowl(x)], 40)
    np.testing.assert_allclose(result.x, [0.3, 0.6], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_huge_values_elsewhere_do_not_cost_the_last_digits(seed):
    steep = with_gradient(lambda x: x @ x + np.sum(x * np.arange(1, 7)) ** 6)
    assert drive(Optimizer([(-5, 10)] * 6, seed=seed), steep).fun < 1e-9


def test_other_units_give_the_same_points():
    plain, scaled = Optimizer(BRANIN_BOX), Optimizer(1024 * np.array(BRANIN_BOX))
    drive(plain, branin, 12)
    drive(scaled, lambda x: (branin(x / 1024)[0] * 2.0**-40, branin(x / 1024)[1] * 2.0**-50), 12)
    np.testing.assert_allclose(points(scaled) / 1024, points(plain), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_solver_noise_neither_stalls_it_nor_raises_an_alarm(seed):
    rng = np.random.default_rng(seed)
    optimizer = Optimizer(BRANIN_BOX, seed=seed)
    result = drive(optimizer, lambda x: [part + 1e-8 * rng.standard_normal(np.shape(part)) for part in branin(x)])
    assert optimizer.converged and result.nfev < 250
    assert branin(result.x)[0] < 1e-6
    assert result.warnings == []


@pytest.mark.parametrize("factors", [(-1, -1), (1, -1), (1, 0)])
def test_a_wrong_gradient_is_reported_and_then_left_aside(factors):
    optimizer = Optimizer(SQUARE)
    result = drive(optimizer, lambda x: (bowl(x)[0], bowl(x)[1] * factors))
    assert "contradicts" in result.message
    assert optimizer.evaluations[-1].gradient is None
    np.testing.assert_allclose(result.x, [0.3, 0.6], atol=1e-4)


def peaks(noise):
    """Residuals and Jacobian for the centres and heights of three interchangeable peaks."""
    t = np.linspace(0, 1, 40)

    def model(x):
        offsets = (t - x[::2, None]) / 0.08
        shapes = np.exp(-(offsets**2) / 2)
        return x[1::2] @ shapes, np.stack([x[1::2, None] * shapes * offsets / 0.08, shapes], 1).reshape(6, -1).T

    truth = np.array([0.15, 1.0, 0.5, 2.0, 0.8, 0.7])
    data = model(truth)[0] + noise * np.random.default_rng(0).standard_normal(len(t))
    return truth, lambda x: (model(x)[0] - data, model(x)[1])


def answer_with_jacobian(function, proposal):
    residuals, jacobian = function(proposal.x)
    return Evaluation(proposal.x, residuals @ residuals / 2, None, residuals, jacobian)


@pytest.mark.parametrize("cheap", [False, True])
@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_a_fit_with_interchangeable_blocks_agrees_with_least_squares_from_the_truth(cheap, noise):
    truth, function = peaks(noise)
    optimizer = Optimizer([(0, 1), (0.1, 3)] * 3, blocks=[[0, 1], [2, 3], [4, 5]], cheap=cheap)
    result = drive(optimizer, function, 60 if noise and not cheap else None, answer=answer_with_jacobian)
    peer = least_squares(lambda x: function(x)[0], truth, xtol=1e-14, ftol=1e-14)
    np.testing.assert_allclose(sorted(map(tuple, result.x.reshape(3, 2))), peer.x.reshape(3, 2), atol=1e-4)
    assert all(other.fun > result.fun + 1e-3 for other in result.minima)  # no reordering of the best is listed


@pytest.mark.parametrize("additive", [True, False])
def test_a_sum_over_blocks_is_used_only_where_it_is_true(additive):
    def function(x):
        residuals, jacobian = peaks(0.0)[1](x)
        return (residuals, jacobian) if additive else (residuals + x.sum() ** 3, jacobian + 3 * x.sum() ** 2)

    X = np.array([0.2, 1, 0.25, 1.1, 0.3, 1.2]) + 0.1 * np.random.default_rng(0).random((8, 6))
    R, J = (np.array([part.T for part in parts]) for parts in zip(*map(function, X), strict=True))
    surrogate = ResidualSurrogate(X, R, J, np.arange(6).reshape(3, 2), Lengths())
    assert isinstance(surrogate.gp, BlockSum) == additive
    step = X[1:].mean(axis=0) - X[0]
    residuals, jacobian = function(X[0] + step)
    change, gradient = surrogate.change(step)
    assert change == pytest.approx((residuals @ residuals - R[0] @ R[0]) / 2, rel=0.02)
    np.testing.assert_allclose(gradient, residuals @ jacobian, rtol=0.03)
    differences = [(surrogate.change(step + h)[1] - surrogate.change(step - h)[1]) / 2e-5 for h in 1e-5 * np.eye(6)]
    model = surrogate._linearise(step)
    hessian = model[1].T @ model[1] + surrogate.gp.hessian(step, surrogate._centre + model[0])
    np.testing.assert_allclose(hessian, differences, atol=1e-4 * np.abs(hessian).max())


def test_residuals_save_evaluations():
    def function(x):
        jacobian = np.vstack([10 * np.eye(6, k=1)[:-1] - 20 * np.diag(x)[:-1], np.eye(6)[:-1]])
        return np.append(10 * (x[1:] - x[:-1] ** 2), x[:-1] - 1), jacobian

    fitted = drive(Optimizer([(0, 3)] * 6), function, 100, 1e-10, answer=answer_with_jacobian)
    assert 2 * fitted.nfev <= drive(Optimizer([(0, 3)] * 6), banana, 100, 2e-10).nfev


def test_several_workers_need_fewer_rounds():
    def rounds(workers):
        runs = [Optimizer([(-5, 5)] * 4, seed=seed, workers=workers) for seed in range(3)]
        return sum(drive(optimizer, tang, 400, 1e-6, workers).nfev for optimizer in runs) / workers

    assert rounds(8) < rounds(1) / 2


@pytest.mark.parametrize("method", ["lago", "lago-paper"])
def test_results_in_any_order_give_a_repeatable_run_without_repeated_points(method):
    def run():
        optimizer, rng = Optimizer(BRANIN_BOX, method, workers=6), np.random.default_rng(0)
        under_way = optimizer.propose(6)
        for _ in range(80):
            optimizer.absorb(answer(branin, under_way.pop(rng.integers(6))))
            under_way += optimizer.propose(1)
            optimizer.result()  # looking changes nothing
        return optimizer

    first = run()
    assert first.best.value < 1e-5
    assert len(np.unique(points(first), axis=0)) == 80
    np.testing.assert_array_equal(points(first), points(run()))


def test_the_global_process_stops_growing():
    optimizer, X = Optimizer([(-5, 5)] * 10), np.random.default_rng(0).uniform(-5, 5, (600, 10))
    optimizer.tell(X, *zip(*map(tang, X), strict=True))
    gp = optimizer._strategy.explorer.process()
    assert len(gp.correlation()) <= MOST_OBSERVATIONS
    assert gp.y.min() == 0  # the best point is still in it
