"""Studies with [atmosphere], from their tables to their verdicts. Made-up readings come from a Gaussian plume."""

import json

import numpy as np
import open_air as benchmark
import pytest
from gaussian_plume import gaussian_plume
from helpers import SHARED, needs_shared, pdeopt
from scipy.optimize import least_squares
from series import Series, columns_of, write_study
from study_runs import build, changed, solve, solve_by_command

from pdeopt import InputError, check_gradient, run
from pdeopt.inference.misfit import Misfit
from pdeopt.readings.case import load_case
from pdeopt.study.load import load_study
from pdeopt.workflows.simulate import simulate

SOURCE, RATE = np.array([12.0, -7, 1]), 2.0  # kg/h
PPM = 1e6 * 8.314 * 288 / (101325 * 0.016043)  # of methane in 1 kg/m³
TABLES = {
    "atmosphere": {"gas": "methane", "roughness": 0.03, "stability": "D"},
    "wind": {"convention": "anticlockwise-from-x", "sigma_theta": 14},
    "sources": {"count": 1, "height": 1, "region": [[-30, -30], [30, 30]]},
    "readings": {"file": "readings.csv", "unit": "ppm"},
}


def fence(rate=RATE, winds=24):
    """Eight sensors, each with its own background, under winds from all round."""
    rng, around = np.random.default_rng(0), 50 * np.exp(2j * np.pi * np.arange(8) / 8)
    points = np.tile(np.c_[around.real, around.imag, np.full(8, 2)], (winds, 1))
    speed, direction = rng.uniform(2, 5, winds).repeat(8), np.linspace(0, 350, winds).repeat(8)
    plume = rate / 3600 * PPM * gaussian_plume(points, SOURCE, speed, np.radians(direction), np.radians(14), "D")
    value = plume * rng.lognormal(0, 0.2, len(plume)) + np.tile(rng.normal(2, 0.1, 8), winds)
    return columns_of(points, speed=speed, direction=direction, value=value + rng.normal(0, 0.02, len(plume)))


def answer(folder, columns, **changes):
    return solve(write_study(folder, changed(TABLES, **changes), columns), quiet=True)


def readings_of(folder, columns, **changes):
    path = write_study(folder, changed(TABLES, **changes), columns)
    return load_case(load_study(path), path, 3, True).readings


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return answer(tmp_path_factory.mktemp("plain"), fence())


def test_a_leak_is_found_with_its_rate(plain):
    score = benchmark.Score.of(plain, np.r_[SOURCE, RATE])
    assert score.distance < 2 and 0.7 < score.ratio < 1.4 and score.in_region and score.in_interval
    assert (plain["verdict"], plain["warnings"], plain["units"]["strength"]) == ("explained", [], "kg/h")
    assert len(plain["backgrounds"]) == 8 and "σθ is given" in plain["model"]


def test_sensors_wind_and_a_gas_are_enough(tmp_path):
    unknown = {"atmosphere": {"roughness": None, "stability": None}, "wind": {"sigma_theta": None}, "sources": None}
    result = answer(tmp_path, fence(), **unknown)
    score = benchmark.Score.of(result, np.r_[SOURCE, RATE])
    assert len(result["sources"]) == 1 and score.distance < 3 and score.in_interval
    assert "stability is unknown" in result["model"]


@pytest.mark.parametrize(
    ("strength", "in_kg_h", "unit", "in_ppm"),
    [("g/s", 3.6, "ppb", 1e-3), ("mol/min", 0.96258, "mg/m3", 1e-6 * PPM), ("L/min", 6e4 / PPM, "ppm", 1)],
)
def test_the_rate_is_the_same_in_any_units(tmp_path, plain, strength, in_kg_h, unit, in_ppm):
    columns = fence()
    columns["value"] /= in_ppm
    (source,) = answer(tmp_path, columns, units={"strength": strength}, readings={"unit": unit})["sources"]
    assert source["strength"] * in_kg_h == pytest.approx(plain["sources"][0]["strength"], rel=2e-3)


def test_a_site_in_feet_and_minutes_gives_the_same_leak(tmp_path, plain):
    columns, foot = fence(), 0.3048
    columns |= {axis: columns[axis] / foot for axis in "xyz"} | {"speed": columns["speed"] * 60 / foot}
    sources = {"height": 1 / foot, "region": np.array(TABLES["sources"]["region"]) / foot}
    (source,) = answer(tmp_path, columns, units={"length": "ft", "time": "min"}, sources=sources)["sources"]
    for key, factor in ("position", foot), ("position_std", foot), ("strength_interval", 1):
        np.testing.assert_allclose(np.multiply(source[key], factor), plain["sources"][0][key], rtol=5e-3)


def test_a_map_that_stretches_the_ground_gives_the_same_rate(tmp_path, plain):
    """At 60° north, a metre is two units of the web's Mercator map."""
    columns, middle = fence(), np.array([0, 8_399_738])
    columns |= {"x": 2 * columns["x"], "y": 2 * columns["y"] + middle[1]}
    sources = {"region": 2 * np.array(TABLES["sources"]["region"]) + middle}
    (source,) = answer(tmp_path, columns, site={"crs": "EPSG:3857"}, sources=sources)["sources"]
    assert source["strength"] == pytest.approx(plain["sources"][0]["strength"], rel=0.02)
    np.testing.assert_allclose((source["position"][:2] - middle) / 2, plain["sources"][0]["position"][:2], atol=0.2)


@pytest.mark.parametrize(("count", "verdict"), [("auto", "explained"), (1, "undetermined")])
def test_noise_is_no_source(tmp_path, count, verdict):
    result = answer(tmp_path, fence(rate=0), sources={"count": count})
    assert (result["verdict"], len(result["sources"])) == (verdict, count == 1)


@pytest.mark.parametrize("count", ["auto", 1])
@pytest.mark.parametrize(
    ("turn", "region", "cause"), [(180, [[-30, -30], [30, 30]], "reversed;"), (0, [[-30, 5], [0, 30]], "outside")]
)
def test_a_wrong_wind_or_region_is_named(tmp_path, count, turn, region, cause):
    columns = fence()
    columns["direction"] += turn
    result = answer(tmp_path, columns, sources={"count": count, "region": region})
    assert result["verdict"] == "unexplained" and cause in result["causes"][0]


def test_a_vane_that_is_towards_is_fitted(tmp_path):
    columns = fence()
    columns["direction"] += 8
    result = answer(tmp_path, columns)
    assert np.degrees(result["model_errors"]["direction"]["value"]) == pytest.approx(-8, abs=1)


def test_readings_with_a_large_sigma_count_for_less(tmp_path, plain):
    columns = fence()
    noisy = np.arange(len(columns["value"])) % 3 == 0
    columns["value"] += noisy * np.random.default_rng(1).normal(0, 2, len(noisy))
    result = answer(tmp_path, columns | {"sigma": np.where(noisy, 2, 0.02)})
    assert result["verdict"] == "explained"
    assert result["total"]["strength"] == pytest.approx(plain["total"]["strength"], rel=0.2)


def test_ranks_methods_and_resuming_agree(tmp_path, plain):
    study = write_study(tmp_path, TABLES, fence())
    assert not run(study, tmp_path / "out", budget=1, report=False)["converged"]
    resumed = solve_by_command(study, tmp_path / "out", ranks=2)
    assert resumed["converged"] and "The site" in (tmp_path / "out/report.html").read_text()
    for result in resumed, solve(study, method="ssei", budget=8, quiet=True):
        np.testing.assert_allclose(result["x"], plain["x"], atol=0.05)


def test_the_gradient_is_right_with_backgrounds_on_their_ceilings(tmp_path):
    assert "passed" in pdeopt("check", write_study(tmp_path, TABLES, fence())).stdout


def test_simulated_readings_lead_back_to_their_source(tmp_path):
    columns = fence() | {"class": ["C", "e", ""] * 64}
    tables = changed(TABLES, atmosphere={"stability": "class"}, sources={"given": [[*SOURCE, RATE]]})
    simulate(write_study(tmp_path, tables, columns), tmp_path / "made", 0, 0, 0)
    (source,) = solve(tmp_path / "made/simulated.toml", quiet=True)["sources"]
    np.testing.assert_allclose([*source["position"], source["strength"]], [*SOURCE, RATE], rtol=1e-3)
    assert json.loads((tmp_path / "made/simulation.json").read_text())["units"]["strength"] == "kg/h"


def test_ceilings_give_the_bounded_least_squares_fit(tmp_path):
    readings, rng = readings_of(tmp_path, fence()), np.random.default_rng(0)
    A = (readings.value - 2).clip(0) * rng.uniform(0, 1, (2, len(readings.value)))
    misfit = Misfit.of(readings, "plume", None, "per-sensor").with_ceilings(10.0 * (readings.sensor < 4))
    fit, ceilings = misfit.fit(np.zeros(0), 0 * A[0], A, (0, np.inf)), misfit.ceiling[np.argsort(readings.sensor[:8])]
    slow = least_squares(
        lambda z: misfit.compare(z[:2] @ A + z[2:][readings.sensor])[0],
        np.r_[1, 1, ceilings - 0.1],
        bounds=([0, 0, *[-np.inf] * 8], [np.inf, np.inf, *ceilings]),
    )
    assert 0 < misfit.held(fit).sum() < 8
    np.testing.assert_allclose(np.r_[fit.strengths, fit.backgrounds], slow.x, atol=1e-3)


def test_the_plume_misfit_serves_a_mesh_too(tmp_path):
    points = np.random.default_rng(0).uniform(0.1, 0.9, (20, 2))
    columns = columns_of(points, value=Series().field(points, [[0.3, 0.6, 1.5]]))
    tables = changed(Series().study(24, 1), readings={"misfit": "plume"})
    assert check_gradient(build(tmp_path, tables, columns)).passed
    np.testing.assert_allclose(solve(tmp_path / "study.toml", quiet=True)["x"], [0.3, 0.6], atol=0.01)


def test_calms_stay_and_gaps_in_the_wind_are_left_out(tmp_path):
    wind = {"speed": ["calm", 0.2, "", 4, 3], "direction": ["", "", 10, "", 90]}
    times = [f"2026-05-14T06:0{minute}+02:00" for minute in range(5)]
    readings = readings_of(tmp_path, columns_of(np.ones((5, 3)), t=times, value=range(5), **wind))
    np.testing.assert_allclose(readings.weather["direction"][readings.condition], [np.nan, np.nan, np.pi / 2])
    np.testing.assert_array_equal(readings.clock.seconds - 1778731200, [0, 60, 240])
    assert readings.clock.timestamps and readings.clock.zone


def test_each_of_many_minutes_keeps_its_wind(tmp_path):
    count, rng = 25_000, np.random.default_rng(0)
    columns = columns_of(np.ones((count, 3)), speed=rng.uniform(1, 5, count), direction=[7] * count, value=[1] * count)
    readings = readings_of(tmp_path, columns | {"t (min)": range(count)}, units={"time": "s"})
    np.testing.assert_allclose(readings.weather["speed"][readings.condition], columns["speed"])
    assert readings.clock.seconds[-1] == 60 * (count - 1) and not readings.clock.timestamps


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"physics": {"diffusivity": 1}}, r"\[physics\] belongs to a study on a mesh"),
        ({"wind": None}, r"needs \[wind\]"),
        ({"wind": {"bin_degrees": 10}}, "keeps its own wind"),
        ({"atmosphere": {"gas": None}}, "the gas matters"),
        ({"atmosphere": {"gas": "methan"}}, "did you mean 'methane'"),
        ({"atmosphere": {"pressure": 1013}}, "not one of air in Pa"),
        ({"atmosphere": {"temperature": 15}}, "not one of air in K"),
        ({"atmosphere": {"stability": "G"}}, "no column 'G'"),
        ({"readings": {"unit": None}}, "no unit, which a rate needs"),
        ({"readings": {"unit": "ppm m"}}, "mean along its path"),
        ({"readings": {"scale": 2}}, "the units give the scale"),
        ({"units": {"length": "km"}}, "speed has no unit"),
        ({"sources": {"height": -1}}, "heights from 0"),
    ],
)
def test_bad_input_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        answer(tmp_path, fence(), **changes)


@needs_shared
@pytest.mark.parametrize("number", ["15", "46", "58"])
def test_prairie_grass_from_unstable_to_stable_air(tmp_path, number):
    tables, columns, truth = benchmark.prairie_grass(SHARED / "data", number)
    result = solve(write_study(tmp_path, tables, columns), quiet=True)
    score = benchmark.Score.of(result, truth)
    assert result["verdict"] == "explained" and score.in_region and score.in_interval
    assert score.distance < 20 and 1 / 1.5 < score.ratio < 1.5


@needs_shared
def test_two_releases_at_chilbolton_are_counted_from_the_raw_minutes(tmp_path):
    tables, truths = benchmark.chilbolton(SHARED / "data", "3and4", tmp_path)
    result = solve(write_study(tmp_path, tables), quiet=True)
    assert (result["verdict"], len(result["sources"])) == ("explained", 2)
    for score in (benchmark.Score.of(result, truth) for truth in truths):
        assert score.distance < 7 and 1 / 1.5 < score.ratio < 1.5 and score.in_region and score.in_interval


@pytest.mark.parametrize("stamp", ["start", "end"])
def test_a_fast_record_of_the_wind_is_averaged_over_each_reading(tmp_path, stamp):
    means, shift = np.array([350.0, 20, 200]), stamp == "end"
    rows = [f"{t + shift},{2 + t // 60 + (-1) ** t},{(means[t // 60] + 12 * (-1) ** t) % 360}" for t in range(180)]
    (tmp_path / "wind.csv").write_text("\n".join(["t (s),speed,direction", *rows]))
    columns = columns_of([[50, 0, 2]] * 3, value=[1, 2, 3]) | {"t (s)": 60 * (np.arange(3) + shift)}
    readings = readings_of(tmp_path, columns, wind={"file": "wind.csv", "sigma_theta": None, "stamp": stamp})
    weather = {name: values[readings.condition] for name, values in readings.weather.items()}
    np.testing.assert_allclose(weather["speed"], [2, 3, 4])
    np.testing.assert_allclose(np.degrees(weather["direction"]) % 360, means)
    np.testing.assert_allclose(np.degrees(weather["sigma_theta"]), 12, rtol=0.01)


def test_a_region_far_larger_than_the_fence_gives_the_same_source(tmp_path, plain):
    result = answer(tmp_path, fence(), sources={"region": [[-3000, -3000], [3000, 3000]]})
    np.testing.assert_allclose(result["sources"][0]["position"], plain["sources"][0]["position"], atol=0.1)


@pytest.mark.parametrize(("count", "spikes"), [(1, {50: 300}), ("auto", {50: 1e5, 77: 40, 130: -90})])
def test_spikes_are_left_out_and_named(tmp_path, plain, count, spikes):
    columns = fence()
    columns["value"][list(spikes)] = list(spikes.values())
    result = answer(tmp_path, columns, sources={"count": count}, readings={"background": "per-sensor"})
    (source,), (note,) = result["sources"], [note for note in result["notes"] if "outliers" in note]
    assert result["verdict"] == "explained" and all(str(i + 2) in note for i in spikes)
    np.testing.assert_allclose(source["position"], plain["sources"][0]["position"], atol=0.3)
    np.testing.assert_allclose(source["strength_interval"], plain["sources"][0]["strength_interval"], rtol=0.05)


def test_a_plume_that_few_readings_show_is_no_spike(tmp_path):
    columns = fence(rate=0, winds=96)
    is_towards = np.isin(np.arange(96), [10, 11, 12, 34, 35, 60]).repeat(8)
    columns["value"] = np.where(is_towards, fence(winds=96)["value"], columns["value"])
    columns["direction"] = np.where(is_towards, columns["direction"], 0)
    away = {key: np.asarray(values)[is_towards | (np.asarray(columns["x"]) < 1)] for key, values in columns.items()}
    result = answer(tmp_path, away, sources={"count": "auto"})
    assert len(result["sources"]) == 1 and not any("outliers" in note for note in result["notes"])
