"""What a study says when its model is wrong, or when its readings settle little."""

import numpy as np
import pytest
from helpers import SHARED, needs_shared
from mistakes import MISTAKES, mistaken
from series import Series, columns_of, write_study
from study_runs import changed, simulate, solve

from pdeopt import InputError

SERIES = Series(0.05)
TRUTH = np.array([[0.35, 0.6, 1.2]])
POINTS = np.random.default_rng(0).uniform(0.05, 0.95, (40, 2))
NOISE = 0.002 * np.random.default_rng(1).standard_normal(40)


def fit(folder, truth=SERIES, **changes):
    columns = columns_of(POINTS, value=truth.field(POINTS, TRUTH) + NOISE, sigma=[0.002] * 40)
    return solve(write_study(folder, changed(SERIES.study(48, 1), **changes), columns))


def turned(degrees):
    along = complex(*SERIES.velocity) * np.exp(1j * np.radians(degrees))
    return Series(0.05, velocity=(along.real, along.imag))


def holds(interval, value):
    return interval[0] <= value <= interval[1]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_plain_plume_under_a_wrong_model_is_no_all_clear(tmp_path, mistake):
    for seed in range(2):
        result = solve(write_study(tmp_path, *mistaken(seed, mistake)))
        assert result["sources"] or result["verdict"] == "unexplained"


def test_a_right_model_is_explained_and_a_turned_wind_is_named(tmp_path):
    assert fit(tmp_path)["verdict"] == "explained"
    result = fit(tmp_path, turned(12))
    assert result["verdict"] == "unexplained"
    assert "° anticlockwise" in result["causes"][0]


def test_the_direction_of_the_wind_can_be_fitted(tmp_path):
    result = fit(tmp_path, turned(12), physics={"turn": {"fit": [-30, 30]}})
    (turn,) = result["constants"].values()
    assert result["verdict"] == "explained"
    assert turn["value"] == pytest.approx(12, abs=1.5)


def test_an_uncertain_constant_that_the_readings_cannot_see_passes_its_share_to_the_strength(tmp_path):
    """A factor on both the diffusivity and the wind divides the field, exactly as a weaker source would."""
    physics = {"diffusivity": "0.2 * f", "velocity": ["f", "0.3 * f"]}
    result = fit(tmp_path, physics=physics, constants={"f": {"value": 1, "sigma": "10%"}})
    (source,) = result["sources"]
    assert result["constants"]["f"]["value"] == pytest.approx(1, abs=0.01)
    assert source["strength_std"] / source["strength"] == pytest.approx(0.1, rel=0.05)
    assert result["verdict"] == "explained"


def test_a_meandering_wind_gives_the_mean_of_the_exact_fields(tmp_path):
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    exact = weights @ [turned(25 * node).field(POINTS, TRUTH) for node in nodes] / weights.sum()
    tables = changed(SERIES.study(64, 1), physics={"sigma_theta": "vane"}, sources={"given": TRUTH})
    predicted = simulate(tmp_path, tables, columns_of(POINTS, vane=[25] * 40)).predicted
    assert np.abs(predicted - exact).max() < 0.1 * np.abs(SERIES.field(POINTS, TRUTH) - exact).max()

    wind = {"convention": "from", "speed": 1, "direction": 0, "sigma_theta": "Vane SD"}
    tables = changed(tables, physics={"sigma_theta": None}, wind=wind)
    columns = columns_of(POINTS) | {"Vane SD (rad)": [np.radians(25)] * 40}
    np.testing.assert_allclose(simulate(tmp_path, tables, columns).predicted, predicted, rtol=1e-9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"physics": {"sigma_theta": -3}}, "zero or more"),
        ({"physics": {"sigma_theta": 9, "velocity": None}}, "whole velocity"),
        ({"physics": {"sigma_theta": 9}, "time": {"steps": 4}}, "steady readings"),
        ({"physics": {"turn": "x"}}, "no x, y or z"),
        ({"physics": {"diffusivity": {"value": 0.2, "sigma": 0}}}, "positive sigma"),
    ],
)
def test_an_angle_or_a_sigma_without_meaning_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        fit(tmp_path, **changes)


def test_halves_that_are_further_apart_than_stated_are_counted_and_nearer_ones_are_not(tmp_path):
    separation = fit(tmp_path)["sources"][0]["separation"]

    def count(distance, angle):
        offset = distance / 2 * np.array([np.cos(angle), np.sin(angle), 0])
        values = SERIES.field(POINTS, TRUTH * [1, 1, 0.5] + [offset, -offset])
        columns = columns_of(POINTS, value=values, sigma=[0.002] * 40)
        return len(solve(write_study(tmp_path, SERIES.study(48, "auto"), columns))["sources"])

    assert [count(1.4 * separation, angle) for angle in (0, 1.6)] == [2, 2]
    assert count(0.3 * separation, 0) == 1


@needs_shared
class TestSharedCases:
    @staticmethod
    def answer(name):
        return solve(SHARED / "cases/answers" / name / "study.toml")

    @pytest.mark.parametrize("name", ["box-too-tight", "near-calm-bins"])
    def test_the_interval_holds_the_strength(self, name):
        assert holds(self.answer(name)["sources"][0]["strength_interval"], 2.0)

    def test_two_close_sources(self):
        assert self.answer("close-sources-merged")["sources"][0]["separation"] > 5

    def test_source_control_on_too_coarse_a_mesh(self):
        result = self.answer("control-no-mesh-check")
        assert not result["resolved"]
        assert max(check["relative_mismatch"] for check in result["checks"]) > 1.5 * result["relative_mismatch"]

    def test_a_reversed_wind(self):
        result = self.answer("false-all-clear")
        assert result["verdict"] == "unexplained"
        assert "reversed" in result["causes"][0]

    def test_layers_raise_no_doubt_of_the_gradient(self):
        assert not any("gradient" in warning for warning in self.answer("false-gradient-warning")["warnings"])

    def test_two_readings_above_the_noise(self):
        result = self.answer("two-hits-overconfident")
        low, high = result["sources"][0]["strength_interval"]
        assert result["verdict"] == "undetermined"
        assert high > 10 * low
