"""A search on a coarse level ends where one on the study's own mesh does."""

import numpy as np
import pytest
from series import Series, columns_of, random_sources, write_study
from study_runs import changed, prepare, simulate, solve, solve_by_command

BASE = Series().study(128, 2)
CASES = {
    "gaussian": BASE,
    "point": changed(BASE, sources={"width": 0}),
    "quadratic": changed(BASE, mesh={"degree": 2, "cells": [64, 56], "grading": [3, 1]}),
    "log": changed(BASE, readings={"misfit": "log"}),
    "robust": changed(BASE, readings={"misfit": "robust"}),
    "auto": changed(BASE, sources={"count": "auto"}),
    "driven": changed(BASE, boundary={"xmin": {"value": "5 * y"}}, readings={"background": "shared"}),
    "fitted": changed(BASE, physics={"diffusivity": {"fit": [0.02, 2]}}),
    "3D": Series(0.05, 0.2, (1.0, 0.3, 0.0)).study(28, 2),
    "in time": changed(BASE, mesh={"cells": [96, 96]}, time={"steps": 150}),
}


@pytest.fixture(autouse=True)
def eager_coarse_levels(monkeypatch):
    """So that studies which are quick to test count as large."""
    monkeypatch.setattr("pdeopt.workflows.coarse.SET_UP", 0)
    monkeypatch.setattr("pdeopt.workflows.coarse.SAVING", 0.75)


def readings(folder, tables, count=2, noise=2e-3, sensors=30):
    rng, d = np.random.default_rng(21), len(tables["mesh"]["cells"])
    truth, points = random_sources(rng, count, d), rng.uniform(0.05, 0.95, (sensors, d))
    columns = columns_of(points, **({"t": np.resize([0.1, 0.3, 0.5], sensors)} if "time" in tables else {}))
    known = BASE if tables is CASES["fitted"] else tables
    values = simulate(folder, changed(known, sources={"given": truth}), columns).predicted
    return truth, columns | {"value": values + noise * (values.std() or 1) * rng.standard_normal(sensors)}


def both_ways(folder, tables, columns):
    return [solve(write_study(folder, changed(tables, solver={"route": way}), columns)) for way in ("auto", "stored")]


def assert_same(result, own):
    assert result["objective"] == pytest.approx(own["objective"], rel=2e-3)
    for source, other in zip(result["sources"], own["sources"], strict=True):
        for key in ("position", "strength"):
            assert np.all(np.abs(np.subtract(source[key], other[key])) < 0.2 * np.array(other[f"{key}_std"]))
            np.testing.assert_allclose(source[f"{key}_std"], other[f"{key}_std"], rtol=0.25)


@pytest.mark.parametrize("case", CASES)
def test_the_answer_is_that_of_the_own_mesh(tmp_path, case):
    result, own = both_ways(tmp_path, CASES[case], readings(tmp_path, CASES[case])[1])
    assert own["searched_on"] is None
    assert np.prod(result["searched_on"]["cells"]) < np.prod(CASES[case]["mesh"]["cells"]) / 2
    assert_same(result, own)


def test_readings_without_noise_give_back_their_sources(tmp_path):
    truth, columns = readings(tmp_path, BASE, noise=0)
    result = solve(write_study(tmp_path, BASE, columns))
    found = [[*source["position"], source["strength"]] for source in result["sources"]]
    assert result["searched_on"]
    np.testing.assert_allclose(found, sorted(truth.tolist()), atol=1e-6)


@pytest.mark.parametrize("wall", [0, "5 * y"])
def test_noise_alone_gives_no_source(tmp_path, wall):
    tables = changed(CASES["auto"], boundary={"xmin": {"value": wall}})
    result, own = both_ways(tmp_path, tables, readings(tmp_path, tables, count=0)[1])
    assert result["sources"] == []
    assert result["objective"] == pytest.approx(own["objective"], rel=1e-9)


def test_a_coarse_level_that_cannot_show_the_plumes_is_passed_over(tmp_path):
    tables = changed(BASE, physics={"diffusivity": 0.002}, sources={"width": 0.005}, boundary={"default": "open"})
    result, own = both_ways(tmp_path, tables, readings(tmp_path, tables, sensors=150)[1])
    assert result["searched_on"] is None
    assert result["solves"] > own["solves"] + 150
    assert_same(result, own)


def test_a_second_run_reuses_the_adjoints_of_the_coarse_level(tmp_path):
    columns = readings(tmp_path, BASE)[1]
    readings_of = [columns | {"value": n * columns["value"]} for n in (1, 1.2)]
    assert [prepare(tmp_path, BASE, each, tmp_path / "store").solves for each in readings_of] == [30, 0]


def test_ranks_agree_on_a_study_that_is_really_large(tmp_path, monkeypatch):
    monkeypatch.undo()
    tables = Series().study(256, 2)
    study = write_study(tmp_path, tables, readings(tmp_path, BASE, sensors=400)[1])
    alone = solve(study)
    for split in (1, 2):
        together = solve_by_command(study, tmp_path / str(split), "--ranks-per-solve", split, ranks=2)
        assert together["searched_on"] == alone["searched_on"] is not None
        assert_same(together, alone)


@pytest.mark.parametrize("offset", [0.003, 0.012])
def test_a_point_source_beside_a_sensor_is_not_left_to_a_coarse_mesh(tmp_path, offset):
    tables = changed(BASE, mesh={"cells": [170, 170]}, sources={"width": 0}, physics={"diffusivity": 0.05})
    rng, truth = np.random.default_rng(5), np.array([[0.31, 0.62, 1], [0.5, 0.43, 0.2]])
    columns = columns_of(np.vstack([truth[:, :2] + offset * np.array([0.6, -0.8]), rng.uniform(0.05, 0.95, (100, 2))]))
    values = simulate(tmp_path, changed(tables, sources={"given": truth}), columns).predicted
    result, own = both_ways(tmp_path, tables, columns | {"value": values + rng.normal(0, 5e-4, len(values))})
    assert result["solves"] > own["solves"] + 100  # the adjoints of a coarse level that was passed over
    assert_same(result, own)
