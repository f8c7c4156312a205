import numpy as np
import pytest
from scipy.optimize import Bounds

from pdeopt.engine.optimizer import Optimizer
from pdeopt.engine.symmetry import aligned, near
from pdeopt.errors import InputError
from pdeopt.space import Space

SQUARE = [(0, 1), (0, 1)]


@pytest.mark.parametrize(
    ("bounds", "options", "message"),
    [
        ([(0, 1), (3, 2)], {"names": ["a", "depth"]}, r"depth are \(3, 2\).*swap"),
        ([(0, None)], {}, r"x\[0\].*finite"),
        (Bounds([0, 0], [1, np.inf]), {}, r"x\[1\].*finite"),
        ([0, 1], {}, "pair"),
        ([], {}, "pair"),
        (SQUARE, {"log": [False, True]}, r"x\[1\].*positive"),
        (SQUARE, {"log": [True]}, "each of the 2"),
        (SQUARE, {"names": ["a"]}, "1 entries for 2"),
        (SQUARE, {"method": "lagoo"}, "did you mean 'lago'"),
        (SQUARE, {"gama": 1}, "did you mean 'gamma'"),
        (SQUARE, {"acquisition": "lcb"}, "did you mean 'ucb'"),
        (SQUARE, {"beta": -1}, "beta is -1"),
        (SQUARE, {"initial": 2.5}, "whole number"),
        (SQUARE, {"warp": False}, "unknown setting 'warp'"),
        (SQUARE, {"nu": np.nan}, "finite number"),
        ([(-1e308, 1e308)], {}, "too far apart"),
        (SQUARE, {"seed": -1}, "seed is -1"),
        (SQUARE, {"x0": [0.5, 2]}, r"x\[1\] = 2, outside"),
        (SQUARE, {"x0": [0.5]}, "shape"),
        (SQUARE, {"blocks": [[0], [0]]}, "distinct"),
        ([(0, 1), (0, 2)], {"blocks": [[0], [1]]}, "cannot be swapped"),
        (SQUARE, {"blocks": [0, 1]}, "lists of equal length"),
        (SQUARE, {"blocks": [[0], [1, 2]]}, "lists of equal length"),
        (SQUARE, {"names": 2}, "names is 2"),
        (SQUARE, {"workers": 0}, "is 0; give a whole number from 1 to 10,000"),
        (SQUARE, {"initial": 10**9}, "from 0 to 10,000"),
        (SQUARE * 200, {"gradients": False}, "400 parameters, and a search without gradients takes at most 300"),
        (SQUARE * 200, {"method": "ssei"}, "SSEI takes at most 300"),
        (SQUARE * 600, {"constraints": {"type": "eq", "fun": sum}}, "under constraints takes at most 1,000"),
        ([(1, 1)], {"gama": 1}, "gamma"),
    ],
)
def test_bad_input_is_named(bounds, options, message):
    with pytest.raises(InputError, match=message):
        Optimizer(bounds, **options)


@pytest.mark.parametrize(
    ("told", "message"),
    [
        (([[0.1, 0.2]], [1, 2]), "2 entries for 1"),
        (([[0.1, 0.2]], [1], [[1, 2, 3]]), r"shape \(1, 2\)"),
        (([[0.1, 0.2]], [1], 3.0), r"shape \(1, 2\)"),
        (([[0.1, 0.2]], ["one"]), "numbers"),
        (([[0.1, np.nan]], [1]), "outside"),
    ],
)
def test_bad_results_are_refused(told, message):
    with pytest.raises(InputError, match=message):
        Optimizer(SQUARE).tell(*told)


def test_one_point_may_be_told_bare_and_a_gradient_may_be_missing():
    optimizer = Optimizer(SQUARE)
    optimizer.tell([0.1, 0.2], 3.0, [1.0, 2.0])
    optimizer.tell([[0.3, 0.2], [0.5, 0.5], [0.9, 0.9]], [2.0, 1.0, np.inf], [None, [4.0, 5.0], [0.0, 0.0]])
    result = optimizer.result()
    assert (result.fun, result.nfev, result.njev, result.nfailed) == (1.0, 4, 2, 1)
    np.testing.assert_array_equal(result.jac, [4, 5])


def test_points_told_back_rounded_still_continue_their_descent():
    optimizer = Optimizer(SQUARE)
    for _ in range(12):
        X = optimizer.ask().round(4)
        optimizer.tell(X, ((X - 0.25) ** 2).sum(axis=1), 2 * (X - 0.25))
    assert optimizer.result().fun < 1e-7


def test_equal_bounds_hold_a_parameter():
    optimizer = Optimizer([(0, 1), (2, 2)])
    for _ in range(10):
        X = optimizer.ask()
        assert X[0, 1] == 2
        optimizer.tell(X, ((X - 0.25) ** 2).sum(axis=1), 2 * (X - 0.25))
    assert optimizer.result().x[0] == pytest.approx(0.25, abs=1e-6)


def test_with_every_parameter_held_there_is_one_evaluation():
    optimizer = Optimizer([(1, 1), (2, 2)])
    X = optimizer.ask(3)
    np.testing.assert_array_equal(X, [[1, 2]])
    optimizer.tell(X, [5.0])
    assert optimizer.propose(1) == []
    assert optimizer.result().success and "fixed" in optimizer.result().message


def test_bounds_that_hold_three_numbers_run_out():
    optimizer = Optimizer([(1.0, 1.0 + 2 * np.spacing(1.0))])
    X = optimizer.ask(5)
    optimizer.tell(X, X[:, 0])
    assert len(X) == 3 and "has been tried" in optimizer.exhausted


@pytest.mark.parametrize("seed", range(5))
def test_unit_coordinates_round_trip_and_carry_gradients(seed):
    rng = np.random.default_rng(seed)
    lower = 10 ** rng.uniform(-6, 6, 4)
    space = Space(np.c_[lower, lower * [1e3, 1, 2, 50]], log=[True, False, False, True])
    u, weights = rng.random(3), 1 / lower
    x = space.from_unit(u)
    np.testing.assert_allclose(space.to_unit(x), u)
    differences = [(space.from_unit(u + h) - space.from_unit(u - h)) @ weights / 2e-6 for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(space.derivative_to_unit(x, weights), differences, rtol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_blocks_are_put_back(seed):
    rng = np.random.default_rng(seed)
    blocks, x = np.array([[0, 5], [1, 6], [2, 7], [3, 8]]), rng.random(9)
    close = x + 1e-3 * rng.standard_normal((6, 9))
    shuffled = close.copy()
    for row in shuffled:
        row[blocks] = row[rng.permutation(blocks)]
    np.testing.assert_array_equal(aligned(shuffled, x, blocks), close)
    X = x + rng.uniform(0, 0.4, (200, 1)) * rng.standard_normal((200, 9))
    X[::2, blocks] = X[::2, blocks[::-1]]
    expected = np.linalg.norm([X - x, aligned(X, x, blocks) - x], axis=2).min(axis=0) < 0.4
    np.testing.assert_array_equal(near(X, x, 0.4, blocks), expected)
