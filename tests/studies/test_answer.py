"""How many sources, and how sure."""

import numpy as np
import pytest
from fieldwork import noisy, plumes
from series import Series, columns_of, errors, random_sources, write_study
from study_runs import changed, simulate, solve

from pdeopt import run

SERIES = Series(0.05)
TRUTH = np.array([[0.35, 0.6, 1.2]])
POINTS = np.random.default_rng(0).uniform(0.05, 0.95, (25, 2))
VALUES = SERIES.field(POINTS, TRUTH)


def fit(folder, values=VALUES, points=POINTS, cells=64, count=1, sigma=None, **changes):
    columns = columns_of(points, value=values) | ({"sigma": [sigma] * len(values)} if sigma else {})
    return solve(write_study(folder, changed(SERIES.study(cells, count), **changes), columns))


def sensitivities(points, source=TRUTH[0]):
    return (
        np.array([SERIES.field(points, [source + h]) - SERIES.field(points, [source - h]) for h in 1e-5 * np.eye(3)]).T
        / 2e-5
    )


def deviations(points, sigma):
    J = sensitivities(points)
    return sigma * np.sqrt(np.diag(np.linalg.inv(J.T @ J)))


@pytest.mark.parametrize("count", [0, 1, 2, 3])
@pytest.mark.parametrize("sigma", [True, False])
def test_the_count_is_found_in_noise(tmp_path, count, sigma):
    tables, columns, _ = noisy(np.random.default_rng([3000, count]), count, True, sigma)
    result = solve(write_study(tmp_path, changed(tables, mesh={"cells": [64, 64]}), columns))
    assert len(result["sources"]) == count
    assert [entry["count"] for entry in result["counts"]][: count + 3] == list(range(count + 3))
    assert result["objective"] == pytest.approx(result["counts"][count]["objective"])


def test_many_sources_of_like_size_are_all_counted(tmp_path):
    rng = np.random.default_rng(3000)
    truth, points = random_sources(rng, 6), rng.uniform(0.05, 0.95, (120, 2))
    values = SERIES.field(points, truth) + rng.normal(0, 0.003, 120)
    assert len(fit(tmp_path, values, points, count="auto")["sources"]) == 6


def test_a_plain_source_is_not_denied_for_want_of_readings(tmp_path):
    result = fit(tmp_path, VALUES[:5] * np.random.default_rng(0).normal(1, 0.03, 5), POINTS[:5], count="auto")
    assert len(result["sources"]) == 1
    assert any("too few readings" in warning for warning in result["warnings"])
    assert any("not mere noise" in warning for warning in fit(tmp_path, -VALUES, count="auto")["warnings"])


def test_a_study_that_fails_at_another_resolution_still_ends(tmp_path):
    result = fit(tmp_path, cells=16, physics={"diffusivity": "0.05 * log(y / 0.015)"})
    assert len(result["sources"]) == 1
    assert any("error is unknown" in warning for warning in result["warnings"])


def test_the_error_of_the_mesh_is_not_taken_for_a_source(tmp_path):
    assert len(fit(tmp_path, cells=24, count="auto")["sources"]) == 1
    assert fit(tmp_path, np.zeros(25), cells=24, count="auto")["sources"] == []


def test_deviations_are_those_of_the_exact_model(tmp_path):
    result = fit(tmp_path, sigma=0.004)
    (source,) = result["sources"]
    np.testing.assert_allclose([*source["position_std"], source["strength_std"]], deviations(POINTS, 0.004), rtol=0.02)
    assert result["total"]["strength_std"] == pytest.approx(source["strength_std"])

    better = np.vstack([POINTS, result["next_sensor"]["position"]])
    ratio = np.linalg.norm(deviations(better, 1)[:2]) / np.linalg.norm(deviations(POINTS, 1)[:2])
    assert result["next_sensor"]["deviation_ratio"] == pytest.approx(ratio, rel=0.05)
    assert ratio < 0.9


def test_a_search_that_was_cut_short_says_so(tmp_path):
    study = write_study(tmp_path, SERIES.study(32, 1), columns_of(POINTS, value=VALUES))
    assert [any("cut short" in warning for warning in solve(study, budget=n)["warnings"]) for n in (1, 20)] == [
        True,
        False,
    ]


def test_a_sigma_that_is_too_small_is_noticed(tmp_path):
    result = fit(tmp_path, VALUES + np.random.default_rng(1).normal(0, 0.01, 25), sigma=0.001)
    assert (result["sources"][0]["position_std"] > 0.6 * deviations(POINTS, 0.01)[:2]).all()
    assert any("sigma" in warning for warning in result["warnings"])


def test_an_interval_on_a_bound_opens_inwards(tmp_path):
    result = fit(tmp_path, sigma=0.02, sources={"region": [[0.35, 0.1], [0.9, 0.9]]})
    low, high = result["sources"][0]["position_interval"][0]
    assert "refits" in result["uncertainty"]["method"]
    assert low == pytest.approx(0.35, abs=1e-3)
    assert high - 0.35 == pytest.approx(1.96 * deviations(POINTS, 0.02)[0], rel=0.3)


def test_a_coarse_mesh_owns_up_to_its_error(tmp_path):
    result = fit(tmp_path, cells=10, sigma=1e-2)
    (source,), (distance,) = result["sources"], errors(result["sources"], TRUTH)[0]
    assert source["mesh_error"]["position"] == pytest.approx(distance, rel=0.4)
    assert any("too coarse" in warning for warning in result["warnings"])
    assert fit(tmp_path, sigma=1e-2)["warnings"] == []


def test_sensors_in_a_row_cannot_tell_a_source_from_its_mirror_image(tmp_path):
    calm, row = Series(0.05, velocity=(0.0, 0.0)), np.c_[np.linspace(0.1, 0.9, 12), np.full(12, 0.5)]
    values = calm.field(row, [[0.4, 0.7, 1]]) + np.random.default_rng(0).normal(0, 0.003, 12)
    result = fit(tmp_path, values, row, sigma=0.003, physics={"velocity": None})
    (other,) = result["alternatives"]
    assert sorted(layout["sources"][0]["position"][1] for layout in (result, other)) == pytest.approx(
        [0.3, 0.7], abs=0.01
    )


def test_a_source_above_the_smallest_seen_is_found_and_one_below_is_not(tmp_path):
    study = write_study(tmp_path, SERIES.study(64, "auto"), columns_of(POINTS, value=VALUES, sigma=[0.004] * 25))
    run(study, out=tmp_path / "out")
    smallest = np.load(tmp_path / "out/site.npz")["smallest_seen"]
    i, j = 45, 20
    place = 0.1 + 0.8 * np.array([i, j]) / (np.array(smallest.shape) - 1)
    for factor, count in ((0.7, 1), (1.4, 2)):
        values = VALUES + SERIES.field(POINTS, [[*place, factor * smallest[i, j]]])
        assert len(fit(tmp_path, values, count="auto", sigma=0.004)["sources"]) == count


def test_intervals_allow_for_a_model_that_is_wrong(tmp_path):
    tables, columns, truth = plumes(np.random.default_rng(3000), 1, beams=True)
    result = solve(write_study(tmp_path, tables, columns))
    (source,) = result["sources"]
    offset = truth[0, :2] - source["position"]
    assert offset @ np.linalg.solve(source["region"], offset) < 1
    assert max(source["position_std"]) < 5
    assert "sensors and conditions" in result["uncertainty"]["method"]


def test_a_count_by_the_solved_route_is_still_searched_globally(tmp_path):
    rng = np.random.default_rng(4)
    truth, points = random_sources(rng, 2), rng.uniform(0.05, 0.95, (30, 2))
    tables = changed(SERIES.study(20, "auto"), sources={"max_count": 2}, solver={"route": "solved"})
    result = solve(write_study(tmp_path, tables, columns_of(points, value=SERIES.field(points, truth))))
    np.testing.assert_allclose(np.reshape(result["x"], (2, 2)), sorted(truth[:, :2].tolist()), atol=0.02)


def test_a_count_that_a_coarse_mesh_holds_down_says_so(tmp_path):
    given = {"given": [[0.3, 0.6, 1.5], [0.7, 0.3, 0.02]], "width": 0}
    tables, columns = changed(SERIES.study(8, "auto"), sources=given), columns_of(POINTS)
    result = solve(write_study(tmp_path, tables, columns | {"value": simulate(tmp_path, tables, columns).predicted}))
    assert len(result["sources"]) == 1
    assert any("More sources fit far better" in warning for warning in result["warnings"])
