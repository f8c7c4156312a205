"""The vertical problem against exact solutions, and its table against direct solves."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import gamma

from pdeopt.problems.atmosphere.column import Column
from pdeopt.problems.atmosphere.similarity import KARMAN, MIXED_LAYER, SurfaceLayer, stability_of_length
from pdeopt.problems.atmosphere.splines import Levels
from pdeopt.problems.atmosphere.vertical import CELLS, Adjoints, graded, ungraded


def column(cells=CELLS):
    return Column(ungraded(np.linspace(0, graded(MIXED_LAYER), cells + 1)))


def roberts(s, z, a, m, b, n):
    """Return Roberts's solution for a line source on the ground, with u = a z^m and K = b z^n."""
    r = m - n + 2
    power, scale = (m + 1) / r, a / (r**2 * b * s)
    return r / (a * gamma(power)) * scale**power * np.exp(-scale * z**r)


@pytest.mark.parametrize(("m", "n"), [(1 / 7, 6 / 7), (0.3, 0.5), (0, 1)])
def test_power_laws_give_roberts_solution(m, n):
    heights, distances = np.array([0.5, 1.5, 4.0]), np.array([50.0, 200.0, 800.0])
    modes = column().solve(lambda z: z**m, lambda z: 0.04 * z**n)
    exact = roberts(distances, heights[:, None], 1, m, 0.04, n)
    np.testing.assert_allclose(modes.adjoint(heights, np.zeros(1), distances)[:, 0], exact, atol=0.005 * exact.max())


def test_a_reflected_gaussian_is_approached_with_order_two():
    errors, s, u, K = [], 30.0, 2.0, 0.3
    for cells in (60, 120, 240):
        mesh = column(cells)
        z, h = mesh.nodes[: cells // 2], mesh.nodes[[cells // 3]]
        variance = 2 * K * s / u
        images = np.exp(-((z - h) ** 2) / (2 * variance)) + np.exp(-((z + h) ** 2) / (2 * variance))
        found = mesh.solve(lambda z: u + 0 * z, lambda z: K + 0 * z).adjoint(z, h, np.array([s]))[:, 0, 0]
        errors.append(np.abs(found - images / (u * np.sqrt(2 * np.pi * variance))).max())
    np.testing.assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.1)


@pytest.mark.parametrize("length", [-8, np.inf, 10])
def test_all_that_is_released_passes_each_distance(length):
    layer = SurfaceLayer(0.03, stability_of_length(length), 2.0)
    z = ungraded(np.linspace(0, graded(MIXED_LAYER), 2000))
    C = column().solve(layer.wind, layer.diffusivity).adjoint(z, np.array([1.0]), np.array([10.0, 300, 5000]))[:, 0]
    assert C.min() > -1e-12
    np.testing.assert_allclose(np.trapezoid(layer.wind(z)[:, None] * C, z, axis=0), 1, rtol=0.005)


@pytest.mark.parametrize("length", [-8, np.inf, 10])
def test_the_wind_is_the_integral_of_dyers_shear(length):
    layer = SurfaceLayer(0.03, stability_of_length(length), 2.0)

    def shear(z):
        zeta = (z + 0.03) / length
        return (1 + 5 * zeta if zeta >= 0 else (1 - 16 * zeta) ** -0.25) / (KARMAN * (z + 0.03))

    for z in (0.5, 2.0, 10.0):
        assert layer.wind(z) == pytest.approx(layer.friction_velocity * quad(shear, 0, z)[0])
    assert layer.wind(2.0) == pytest.approx(1)


@pytest.mark.parametrize("stability", [-3.4, -0.5, 0.3, 2.6])
def test_the_table_agrees_with_a_solve_between_all_its_nodes(stability):
    heights = Levels.covering(graded(np.array([1.0, 3.0])), 0.08, between=True)
    stabilities = Levels.covering(np.array([-4.0, 4.0]), 0.2, between=True)
    table = Adjoints(0.03, 2.0, heights, np.array([0.2, 5.0])).slice(0.77, stabilities, shift=0.2, log_roughness=0.7)
    distances = np.geomspace(3, 2000, 40)
    found = table.look_up(np.log(distances), graded(np.full(40, 1.62)), np.full(40, stability - 0.2), extra=0)[0]
    layer = SurfaceLayer(0.03 * np.exp(0.7), stability, 2.0)
    solved = column().solve(layer.wind, layer.diffusivity).adjoint(np.array([1.62]), np.array([0.77]), distances)[0, 0]
    np.testing.assert_allclose(found, solved, rtol=0.025, atol=0.002 * solved.max())
