import numpy as np
import pytest
from scipy.integrate import quad
from scipy.linalg import expm
from scipy.stats import multivariate_normal, norm

from pdeopt.engine.acquisition import Acquisition, ascend, log_expected_improvement, log_probability_of_improvement
from pdeopt.engine.additive import COUPLED, AdditiveProcess
from pdeopt.engine.gp import GaussianProcess, fit
from pdeopt.engine.kernels import matern52, rational_quadratic
from pdeopt.engine.warp import warped

LENGTHS = np.array([0.3, 0.5, 0.8])
TURNED = np.array([[0.4, 0.2, 0.0], [-0.1, 0.5, 0.2], [0.1, 0.0, 0.7]])


def data(count=7, seed=0):
    """Every third point lacks its gradient."""
    X = np.random.default_rng(seed).random((count, 3))
    wave = np.array([3.0, -2.0, 1.0])
    G = np.cos(X @ wave)[:, None] * wave + 2 * X
    G[::3] = np.nan
    return X, np.sin(X @ wave) + (X * X).sum(axis=1), G


def slopes(function, x, h=1e-5):
    return np.array([(function(x + step) - function(x - step)) / (2 * h) for step in h * np.eye(len(x))])


def textbook_matern(a, b):
    r = np.sqrt(5) * np.linalg.norm((a - b) / (np.sqrt(5 / 3) * LENGTHS))
    return (1 + r + r * r / 3) * np.exp(-r)


def textbook_rational(a, b):
    return (1 + np.sum(np.linalg.solve(TURNED.T, a - b) ** 2) / 4) ** -2


def textbook_additive(a, b):
    squares = ((a - b) / LENGTHS) ** 2
    return COUPLED * (1 + squares.sum() / 4) ** -2 + (1 - COUPLED) * np.mean((1 + squares / 4) ** -2)


KINDS = {
    "matern": (GaussianProcess, LENGTHS, matern52, textbook_matern),
    "turned": (GaussianProcess, TURNED, rational_quadratic, textbook_rational),
    "additive": (AdditiveProcess, LENGTHS, rational_quadratic, textbook_additive),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_posterior_is_that_of_kriging_with_differenced_gradients(kind):
    process, lengths, kernel, k = KINDS[kind]
    X, y, G = data()
    h, has = 1e-4, np.isfinite(G[:, 0])
    # Each observation is a combination of values: the value itself, or a central difference.
    stencils = [[(1, x)] for x in X] + [[(0.5 / h, x + e), (-0.5 / h, x - e)] for x in X[has] for e in h * np.eye(3)]
    new = np.random.default_rng(1).random((4, 3))
    everything = stencils + [[(1, x)] for x in new]
    C = np.array([[sum(u * v * k(a, b) for u, a in s for v, b in t) for t in everything] for s in everything])
    N, observed = len(stencils), np.append(y, G[has])
    K, cross, ones = C[:N, :N], C[N:, :N], (np.arange(N) < len(X)).astype(float)
    level = ones @ np.linalg.solve(K, observed) / (ones @ np.linalg.solve(K, ones))
    weights = np.linalg.solve(K, observed - level * ones)
    variance = weights @ (observed - level * ones) / N
    covariance = variance * (C[N:, N:] - cross @ np.linalg.solve(K, cross.T))

    gp = process(X, y, G, lengths, kernel)
    mean, deviation = gp.predict(new)
    np.testing.assert_allclose(mean, level + cross @ weights, atol=3e-3)
    np.testing.assert_allclose(deviation**2, covariance.diagonal(), rtol=1e-2)
    np.testing.assert_allclose(gp.covariance(new, new), covariance, atol=1e-2 * covariance.max())
    density = multivariate_normal(level * ones, variance * K, allow_singular=True).logpdf(observed)
    assert gp.log_likelihood - N * (1 + np.log(2 * np.pi)) / 2 == pytest.approx(density, abs=0.05)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["ei", "pi", "ucb"])
def test_acquisition_gradients_match_differences(kind, name):
    process, lengths, kernel, _ = KINDS[kind]
    X, y, G = data()
    score, x = Acquisition(process(X, y, G, lengths, kernel), y.min(), name), np.array([0.2, 0.9, 0.4])
    np.testing.assert_allclose(score.with_gradients(x[None])[1][0], slopes(lambda x: score(x[None])[0], x), rtol=1e-4)


@pytest.mark.parametrize("kernel", [matern52, rational_quadratic])
@pytest.mark.parametrize("outputs", [1, 2])
def test_derivatives_of_the_mean_and_of_the_likelihood_match_differences(kernel, outputs):
    X, y, G = data()
    mixture = None
    if outputs == 2:
        y, G, mixture = np.stack([y, y**2], -1), np.stack([G, 2 * y[:, None] * G], -1), np.array([0.3, -1.2])
    gp, x = GaussianProcess(X, y, G, TURNED, kernel), np.array([0.2, 0.9, 0.4])
    np.testing.assert_allclose(gp.linearise(X[1])[1], G[1].T, atol=1e-6)
    np.testing.assert_allclose(gp.linearise(x)[1], slopes(lambda x: gp.mean(x[None])[0], x).T, atol=1e-6)
    second = slopes(lambda x: gp.linearise(x)[1] if mixture is None else mixture @ gp.linearise(x)[1], x)
    np.testing.assert_allclose(gp.hessian(x, mixture), second, atol=1e-5)
    E = np.random.default_rng(2).standard_normal((3, 3))
    along = slopes(lambda t: gp.with_lengths(expm(t[0] * (E + E.T)) @ TURNED).log_likelihood, np.zeros(1))
    assert (gp.likelihood_gradient() * (E + E.T)).sum() == pytest.approx(along[0], rel=1e-5)


def test_fitted_lengths_turn_along_a_ridge():
    X, across = np.random.default_rng(0).random((12, 2)), np.array([0.6, 0.8])
    gp = GaussianProcess(X, np.sin(6 * X @ across), 6 * np.cos(6 * X @ across)[:, None] * across, 0.3 * np.eye(2))
    _, lengths, directions = np.linalg.svd(fit(gp, steps=30).lengths)
    assert lengths[0] > 10 * lengths[1]
    assert abs(directions[1] @ across) > 0.999


def test_a_believed_point_keeps_the_mean_and_loses_its_doubt():
    gp, new = GaussianProcess(*data(), LENGTHS), np.random.default_rng(1).random((5, 3))
    mean, deviation = gp.believing(new[:1]).predict(new)
    np.testing.assert_allclose(mean, gp.mean(new), atol=1e-7)
    assert deviation[0] < 1e-3 * gp.predict(new)[1][0]


def test_repeated_points_make_the_nugget_grow():
    X, y, G = (np.repeat(array, 3, axis=0) for array in data())
    gp = GaussianProcess(X, y, G, LENGTHS, nugget=1e-20)
    assert 1e-20 < gp.nugget < 1e-9
    np.testing.assert_allclose(gp.mean(X), y, atol=1e-6)


def test_the_warp_undoes_an_exponential():
    X = np.vstack([np.zeros(2), np.random.default_rng(0).uniform(-1, 1, (9, 2))])
    bowl = 6 * (X * X).sum(axis=1)
    y, G = np.expm1(bowl), 12 * X * np.exp(bowl)[:, None]
    gp, _ = warped(GaussianProcess(X, y, G, 2.0, rational_quadratic), y, G)
    assert np.corrcoef(y, bowl)[0, 1] < 0.9 < 0.995 < np.corrcoef(gp.y, bowl)[0, 1]


@pytest.mark.parametrize("z", [-30.0, -5.0, -0.3, 0.0, 2.0, 40.0])
def test_improvement_agrees_with_quadrature(z):
    mean, deviation = np.array([1 - 2 * z]), np.array([2.0])
    shift = norm.logpdf(min(z, 0))  # keeps the integrand from underflowing
    integral = quad(lambda t: t * np.exp(norm.logpdf(z - t) - shift), 0, max(z, 0) + 10, epsabs=0)[0]
    assert log_expected_improvement(mean, deviation, 1.0)[0][0] == pytest.approx(np.log(2 * integral) + shift, abs=1e-7)
    assert log_probability_of_improvement(mean, deviation, 1.0)[0][0] == pytest.approx(norm.logcdf(z))


def test_ascent_stays_in_the_cube_and_holds_a_coordinate_without_stride():
    top = np.array([0.3, 1.5, 0.9])
    ends, _ = ascend(lambda X: (-((X - top) ** 2).sum(1), top - X), np.full((1, 3), 0.5), 40, np.array([0.1, 0.1, 0]))
    np.testing.assert_allclose(ends[0], [0.3, 1, 0.5], atol=1e-4)
