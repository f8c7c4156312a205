import numpy as np
import pytest
from scipy.optimize import minimize

from pdeopt.engine.trust_region import ball_step, box_step, decrease, next_radius, sr1_update


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize(
    ("H", "g", "step"),
    [
        ([[2, 0.3], [0.3, 1]], [-1, 2], [0.387376914145, -0.921921431787]),
        ([[-1, 0], [0, 2]], [0.2, 1], [-0.95025243434, -0.31148083573]),
        ([[-1, 0], [0, 2]], [0, 1], [0.94280904158, -1 / 3]),
    ],
)
def test_reference_steps(H, g, step, scale):
    found = box_step(scale * np.array(g), scale * np.array(H), 1.0, np.full(2, -5.0), np.full(2, 5.0))
    found[0] = found[0] if g[0] else abs(found[0])  # the hard case has two solutions
    np.testing.assert_allclose(found, step, atol=1e-10)


@pytest.mark.parametrize("seed", range(60))
def test_ball_steps_meet_the_conditions_of_a_global_minimum(seed):
    rng = np.random.default_rng(seed)
    d = rng.integers(1, 7)
    axes = np.linalg.qr(rng.standard_normal((d, d)))[0]
    curvatures = np.sort(rng.choice([-2.0, 0.0, 1e-6, 1.0, 50.0], d))
    slopes = rng.standard_normal(d) * rng.choice([0.0, 1e-9, 1.0], d)  # zeros make hard cases
    H, g, radius = axes * curvatures @ axes.T, axes @ slopes, 10 ** rng.uniform(-2, 1)
    s = ball_step(g, H, radius)
    length = np.linalg.norm(s)
    shift = -(g + H @ s) @ s / length**2 if length > radius * (1 - 1e-8) else 0.0
    assert length <= radius * (1 + 1e-12)
    assert shift >= max(-curvatures[0], 0) - 1e-7
    np.testing.assert_allclose(H @ s + shift * s, -g, atol=1e-7)


@pytest.mark.parametrize("seed", range(40))
def test_box_steps_are_feasible_and_as_good_as_slsqp_on_convex_models(seed):
    rng = np.random.default_rng(seed)
    A, g, x = rng.standard_normal((5, 5)), 3 * rng.standard_normal(5), rng.uniform(-0.3, 1.3, 5).clip(0, 1)
    radius = rng.uniform(0.1, 1.5)
    for H in (A + A.T, A @ A.T):
        s = box_step(g, H, radius, -x, 1 - x)
        assert np.linalg.norm(s) <= radius * (1 + 1e-9)
        assert (s >= -x).all() and (s <= 1 - x).all() and decrease(g, H, s) > 0
    ball = {"type": "ineq", "fun": lambda s: radius**2 - s @ s}
    peer = minimize(lambda s: -decrease(g, H, s), 0 * g, bounds=np.c_[-x, 1 - x], constraints=ball, tol=1e-12)
    assert decrease(g, H, s) == pytest.approx(-peer.fun, rel=1e-6)


def test_sr1_recovers_an_indefinite_quadratic_and_skips_a_vanishing_denominator():
    rng = np.random.default_rng(0)
    A, H = rng.standard_normal((4, 4)), np.eye(4)
    for step in rng.standard_normal((4, 4)):
        H = sr1_update(H, step, (A + A.T) @ step)
    np.testing.assert_allclose(H, A + A.T, atol=1e-10)
    np.testing.assert_array_equal(sr1_update(np.eye(2), np.array([1.0, 0]), np.array([1 + 1e-10, 1])), np.eye(2))


@pytest.mark.parametrize(
    ("ratio", "length", "radius"), [(0.2, 1.0, 0.5), (0.5, 1.0, 1.0), (0.9, 0.7, 1.0), (0.9, 0.9, 1.5)]
)
def test_the_radius_follows_the_published_rule(ratio, length, radius):
    assert next_radius(1.0, ratio, length, largest=1.5) == radius
