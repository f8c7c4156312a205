"""The open-air response: its physics, its derivatives, and its beams against sums over points."""

import gaussian_plume
import numpy as np
import pytest

from pdeopt.errors import InputError
from pdeopt.problems.atmosphere import OpenAir, Sensors, Weather
from pdeopt.problems.atmosphere.column import Column
from pdeopt.problems.atmosphere.lateral import Lateral, Spread
from pdeopt.problems.atmosphere.response import lattice

REGION = [[-50, -40, 0.5], [50, 40, 0.5]]
SOURCE = np.array([[0, 0, 0.5]])
BREEZE = Weather(3.0, 0.0, 0.15, np.inf)


def open_air(start, weather=BREEZE, end=None, region=REGION, **options):
    """Return the response of every sensor under every condition, with the sensors running fastest."""
    sensors = Sensors(np.array(start, float), None if end is None else np.array(end, float))
    condition, sensor = np.divmod(np.arange(np.size(weather.speed) * len(start)), len(start))
    return OpenAir(sensors, weather, sensor, condition, region, **options)


def read(model, source=SOURCE):
    return model.predict(source, np.ones(len(source)))


def changeable(count):
    rng = np.random.default_rng(0)
    speed, direction, sigma_theta = rng.uniform([0, -np.pi, 0.03], [6, np.pi, 0.5], (count, 3)).T
    return Weather(speed, direction, sigma_theta, 1 / rng.uniform(-0.1, 0.1, count))


@pytest.fixture(scope="module")
def mast():
    """Points at several heights, in changeable weather, about sources whose height is sought."""
    places = np.random.default_rng(1).uniform([-60, -60, 0.5], [60, 60, 6], (60, 3))
    return open_air(places, changeable(50), region=[[-50, -40, 0], [50, 40, 5]], width=0.7)


@pytest.mark.parametrize("angle", [0.02, 0.3, 1.0, 100.0])
def test_the_whole_flux_crosses_a_circle_about_the_source(angle):
    circle = 80 * np.exp(2j * np.pi * np.arange(4000) / 4000)
    density = Lateral(circle.real, circle.imag, Spread(np.array(angle), np.array(0.87), 0.05)).density
    assert density.mean() * 2 * np.pi * 80 == pytest.approx(1, rel=1e-4)


def test_a_narrow_plume_is_gaussian():
    across = np.linspace(-4, 4, 41)
    density = Lateral(np.full(41, 50.0), across, Spread(np.array(0.02), np.array(0.87), 0.75)).density
    np.testing.assert_allclose(density, np.exp(-((across / 1.25) ** 2) / 2) / (1.25 * np.sqrt(2 * np.pi)), atol=2e-4)


def test_the_wind_carries_a_kilogram_a_second_through_a_plane():
    y, z = np.linspace(-50, 50, 51), np.r_[0, np.geomspace(0.01, 60, 80)]
    places = [[100, across, up] for up in z for across in y]
    concentration = read(open_air(places, Weather(8.0, 0.0, 0.08, np.inf, height=10, roughness=0.05)))
    wind = 8 * np.log1p(z / 0.05) / np.log1p(10 / 0.05)
    assert np.trapezoid(wind * np.trapezoid(concentration.reshape(len(z), -1), y), z) == pytest.approx(1, rel=0.01)


def test_source_and_sensor_can_swap_heights_under_a_beam_across_the_plume():
    def crossing(source, sensor):
        model = open_air([[40, -50, sensor]], end=[[40, 50, sensor]], region=[[0, 0, 0], [0, 0, 4]])
        return read(model, np.array([[0, 0, source]]))

    assert crossing(0.6, 3.0) == pytest.approx(crossing(3.0, 0.6), rel=0.005)
    assert crossing(0.6, 3.0) != pytest.approx(crossing(0.6, 0.6), rel=0.1)


def test_the_plume_widens_with_distance_and_sigma_theta():
    y = np.linspace(-150, 150, 601)
    model = open_air([[0, 0, 1.5]], Weather([5.0, 5.0], 0.0, [0.05, 0.1], np.inf))
    fields = np.array([model.field(SOURCE, np.ones(1), reading, np.array([50.0, 200.0]), y) for reading in (0, 1)])
    widths = np.sqrt(np.einsum("j,ijk->ik", y**2, fields) / fields.sum(axis=1))
    np.testing.assert_allclose(widths[1] / widths[0], 2, rtol=0.02)
    np.testing.assert_allclose(widths[:, 1] / widths[:, 0], 4**0.87, rtol=0.02)


def test_a_calm_spreads_the_gas_in_all_directions():
    model = open_air([[20, 0, 1], [0, 20, 1], [-20, 0, 1], [0, 0, 0.5]], Weather([0.0, 2.0, 2.0], [0, np.nan, 0]))
    calm, no_vane, windy = read(model).reshape(3, 4)[:, :3]
    assert np.isfinite(model.linearise(SOURCE)).all()  # The last sensor stands at the source.
    np.testing.assert_allclose([calm / calm[0], no_vane / no_vane[0]], 1, rtol=1e-4)
    assert windy[0] > 5 * no_vane[0] > 1e6 * windy[2]


def test_each_reading_keeps_its_own_weather():
    weather, places = changeable(60), [[25, 10, 2], [-20, 15, 1], [0, -30, 2]]
    together = read(open_air(places, weather)).reshape(60, 3)
    for i in np.argsort(together.max(axis=1))[[-1, -10, -20]]:
        own = Weather(weather.speed[i], weather.direction[i], weather.sigma_theta[i], weather.obukhov_length[i])
        np.testing.assert_allclose(together[i], read(open_air(places, own)), rtol=0.003)


@pytest.mark.parametrize("row", range(11))
def test_each_derivative_leaves_a_remainder_of_order_two(mast, row):
    sources, step = np.array([[3, -4, 1.3], [-20, 9, 0.4]]), np.eye(11)[row]

    def moved(size):
        return mast.at(dict(zip(mast.constants, 0.1 + size * step[3:], strict=True))), sources + size * step[:3]

    start = moved(0)[0].linearise(sources)
    remainders = [
        np.linalg.norm(model.respond(places, False)[:, 0] - start[:, 0] - size * start[:, 1 + row])
        for size in (1e-3, 5e-4)
        for model, places in [moved(size)]
    ]
    assert np.log2(remainders[0] / remainders[1]) == pytest.approx(2, abs=0.1)


def test_the_other_views_are_those_of_the_same_response(mast):
    sources, strengths = np.array([[3, -4, 1.3], [-20, 9, 0.4]]), np.array([2.0, 0.5])
    full, weights = mast.linearise(sources), np.cos(np.arange(len(mast.base)))
    np.testing.assert_allclose(mast.pull_back(sources, weights), full[:, 1:4] @ weights)
    reading = full[0, 0].argmax()
    x, y, _ = mast.sensors.start[reading % 60, :, None]
    assert mast.field(sources, strengths, reading, x, y) == pytest.approx(strengths @ full[:, 0, reading])
    part = mast.for_readings(np.array([reading % 60]), np.array([reading // 60]))
    assert part.predict(sources, strengths) == pytest.approx(strengths @ full[:, 0, reading])


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ([30, -200, 1.5], [10, 300, 1.5]),  # Far longer than the plume is wide.
        ([-40, 0.4, 1.5], [60, 0.6, 1.5]),  # Almost over the source.
        ([10, 0, 1.5], [90, 0, 1.5]),  # In line with it.
        ([-30, 20, 0.5], [40, 25, 6]),
        ([15, 2, 0.5], [15, 2, 4]),
    ],
)
def test_a_beam_reads_the_mean_of_the_points_along_it(start, end):
    weather = changeable(40)
    points = np.array(start) + (np.arange(2000)[:, None] + 0.5) / 2000 * np.subtract(end, start)
    means = open_air(points, weather).linearise(SOURCE)[0].reshape(12, 40, 2000).mean(axis=2)
    beam = open_air([start, [5, 5, 1]], weather, end=[end, [5, 5, 1]]).linearise(SOURCE)[0, :, ::2]
    np.testing.assert_allclose(beam[0], means[0], atol=0.003 * means[0].max())
    for rows in (slice(1, 4), slice(4, None)):
        assert np.linalg.norm(beam[rows] - means[rows]) < 0.03 * np.linalg.norm(means[rows])


def test_other_constants_need_no_solve_and_leave_the_first_response_alone(monkeypatch):
    model, turned = open_air([[60, 8, 1.5]]), open_air([[60, 8, 1.5]], Weather(3.0, 0.1, 0.15, np.inf))
    before = read(model)
    monkeypatch.delattr(Column, "solve")
    other = model.at({"direction": 0.1, "roughness": 1.0}).at({"roughness": 0.0})
    np.testing.assert_allclose(read(other), read(turned), rtol=1e-9)
    np.testing.assert_array_equal(read(model), before)
    np.testing.assert_array_equal(other.catalogue[1], model.respond(other.catalogue[0], False)[:, 0])
    with pytest.raises(ValueError, match="no constant 'sped'"):
        model.at({"sped": 1.0})


@pytest.mark.parametrize("high", [[100, 50, 1], [100, 50, 30], [0, 50, 1], [100, 0, 1], [0, 0, 1], [1e4, 1, 1]])
def test_a_lattice_lies_in_its_box_and_within_its_size(high):
    points = lattice(np.array([[0, 0, 1], high], float), 300)
    assert len(np.unique(points, axis=0)) == len(points) <= 300
    assert len(points) > 200 or high == [0, 0, 1]
    assert ((points >= [0, 0, 1]) & (points <= high)).all()


def test_a_long_record_has_no_catalogue():
    assert open_air(np.ones((20, 3)), changeable(30_000)).catalogue is None


def test_impossible_places_are_refused():
    with pytest.raises(InputError, match="a sensor is at"):
        open_air([[0, 0, -1]])
    with pytest.raises(InputError, match="lowest x, y and z"):
        open_air([[0, 0, 1]], region=[[0, 0], [1, 1]])
    with pytest.raises(ValueError, match="a source is 3 m high"):
        read(open_air([[0, 0, 1]]), np.array([[0, 0, 3.0]]))


def test_the_peer_finds_its_own_source_despite_a_turned_vane():
    places = np.array([[r * np.cos(a), r * np.sin(a), 1.5] for r in (50, 100, 200) for a in np.linspace(-0.6, 0.6, 25)])
    values = 0.1 * gaussian_plume.gaussian_plume(places, np.array([4, -3, 0.5]), 4.0, 0.1, 0.15, "D")
    position, rate = gaussian_plume.locate(places, values, np.array(REGION)[:, :2], 0.5, 4.0, 0.0, 0.15, "D")
    np.testing.assert_allclose([*position, rate], [4, -3, 0.1], rtol=1e-4)
