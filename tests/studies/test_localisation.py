"""Finding sources from readings that no finite elements made."""

import json

import numpy as np
import pytest
from series import Series, columns_of, errors, random_sources, write_study
from study_runs import build, changed, simulate, solve, solve_by_command

from pdeopt import run

SERIES = Series()


def layout(seed, count, sensors, series=SERIES):
    rng, d = np.random.default_rng([seed, count]), len(series.velocity)
    truth, points = random_sources(rng, count, d), rng.uniform(0.05, 0.95, (sensors, d))
    return truth, points, series.field(points, truth)


def assert_found(result, truth, distance, share):
    assert len(result["sources"]) == len(truth)
    distances, ratios, _ = errors(result["sources"], truth)
    assert distances.max() < distance
    np.testing.assert_allclose(ratios, 1, atol=share)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_exact_readings(tmp_path, count):
    truth, points, values = layout(11, count, 8 + 8 * count)
    result = solve(write_study(tmp_path, SERIES.study(128, count), columns_of(points, value=values)))
    assert_found(result, truth, 0.005, 0.03)
    assert result["solves"] < len(points) + 20


def test_three_dimensions_with_a_known_height(tmp_path):
    series = Series(0.06, 0.2, (1.0, 0.3, 0.0))
    truth, points, values = layout(12, 1, 20, series)
    tables = changed(series.study(16, 1), sources={"height": truth[0, 2], "region": [[0.1, 0.1], [0.9, 0.9]]})
    result = solve(write_study(tmp_path, tables, columns_of(points, value=values)))
    assert_found(result, truth, 0.015, 0.05)
    assert result["sources"][0]["position_std"][2] == 0


def in_time(truth, sensors=6):
    points, times = np.random.default_rng(5).uniform(0.1, 0.9, (sensors, 2)), [0.053, 0.1, 0.171, 0.25, 0.37, 0.5]
    values = np.concatenate([SERIES.field(points, truth, time) for time in times])
    return columns_of(np.tile(points, (6, 1)), t=np.repeat(times, sensors), value=values)


def test_time_steps_have_order_two(tmp_path):
    given = [[0.3, 0.6, 1.5], [0.6, 0.4, 1, 0.113, 0.29]]
    tables, columns = changed(SERIES.study(32, 1), mesh={"degree": 2}, sources={"given": given}), in_time(given)
    coarse, fine, finest = (
        simulate(tmp_path, tables | {"time": {"steps": n}}, columns).predicted for n in (50, 100, 800)
    )
    assert np.log2(np.linalg.norm(coarse - finest) / np.linalg.norm(fine - finest)) == pytest.approx(2, abs=0.35)
    np.testing.assert_allclose(finest, columns["value"], atol=3e-3 * columns["value"].max())


def test_a_wall_that_warms_in_time_and_a_wind_that_turns(tmp_path):
    """u = x + t solves the equation while the wind is -1, and soon forgets the start."""
    tables = changed(
        SERIES.study(8, 1),
        physics={"velocity": ["wind", 0], "diffusivity": 50},
        boundary={"default": "wall", "xmin": {"value": "t"}, "xmax": {"value": "1 + t"}},
        sources={"given": []},
        time={"steps": 40},
    )
    columns = {"x": [0.5] * 3, "y": [0.5] * 3, "t": [0, 1, 2], "wind": [-1, 0, 0]}
    # Without wind the wall's warming lags by x (1 - x) / 2K.
    np.testing.assert_allclose(simulate(tmp_path, tables, columns).predicted, [0, 1.5, 2.5 - 0.25 / 100], atol=1e-5)


def test_a_fixed_value_holds_from_the_first_step(tmp_path):
    tables = changed(
        SERIES.study(8, 1), boundary={"xmin": {"value": "20 * sqrt(y)"}}, sources={"given": []}, time={"steps": 10}
    )
    columns = {"x": [0, 0, 0], "y": [0.25] * 3, "t": [0.1, 0.2, 1]}
    np.testing.assert_allclose(simulate(tmp_path, tables, columns).predicted, 10)


def test_switching_times(tmp_path):
    truth = np.array([[0.3, 0.6, 1.5, 0.02, 0.2], [0.62, 0.35, 1.0, 0.15, 9]])
    tables = changed(SERIES.study(64, 2), time={"steps": 100}, sources={"switching": True})
    result = solve(write_study(tmp_path, tables, in_time(truth, 10)))
    assert_found(result, truth, 0.01, 0.05)
    first, second = result["sources"]
    np.testing.assert_allclose([first["on"], first["off"], second["on"]], [0.02, 0.2, 0.15], atol=0.005)
    assert second["off"] > 0.49


def test_a_fitted_diffusivity_is_found_through_a_coarse_mesh(tmp_path, monkeypatch):
    monkeypatch.setattr("pdeopt.workflows.coarse.SET_UP", 0)
    truth, points, values = layout(13, 2, 24)
    tables = changed(SERIES.study(72, 2), physics={"diffusivity": {"fit": [0.02, 10]}})
    result = solve(write_study(tmp_path, tables, columns_of(points, value=values)))
    assert_found(result, truth, 0.005, 0.03)
    low, high = result["constants"]["diffusivity"]["value_interval"]
    assert 0.195 < low < 0.2 < high < 0.205
    assert result["evaluations"] < 15


def test_a_robust_misfit_shrugs_off_a_broken_sensor(tmp_path):
    truth, points, values = layout(14, 1, 30)
    values[np.argsort(values)[15]] = 3 * values.max()
    columns = columns_of(points, value=values)
    assert errors(solve(write_study(tmp_path, SERIES.study(64, 1), columns))["sources"], truth)[0] > 0.02
    robust = changed(SERIES.study(64, 1), readings={"misfit": "robust"})
    result = solve(write_study(tmp_path, robust, columns))
    assert_found(result, truth, 0.005, 0.03)
    assert str(values.argmax() + 2) in result["notes"][-1]


def test_readings_below_the_limit_bound_the_field_and_do_not_bias_it(tmp_path):
    truth, points, values = layout(15, 1, 30)
    limit = float(np.median(values))
    tables = changed(SERIES.study(64, 1), readings={"misfit": "log", "detection_limit": limit})
    columns = columns_of(points, value=np.where(values < limit, 0, values))
    assert_found(solve(write_study(tmp_path, tables, columns)), truth, 0.003, 0.02)
    assert solve(write_study(tmp_path, tables, columns | {"value": 0 * values}))["sources"][0]["strength"] == 0


def test_many_readings_give_the_same_fit_and_a_small_journal(tmp_path):
    _, points, values = layout(16, 2, 25)
    noise = np.random.default_rng(0).normal(0, 0.05, (200, 25))
    columns = columns_of(np.tile(points, (200, 1)), value=(values + noise).ravel())
    many = run(write_study(tmp_path, SERIES.study(64, 2), columns), out=tmp_path / "out")
    assert (tmp_path / "out/journal.jsonl").stat().st_size < 2000 * many["evaluations"]
    means = solve(write_study(tmp_path, SERIES.study(64, 2), columns_of(points, value=values + noise.mean(axis=0))))
    np.testing.assert_allclose(many["x"], means["x"], atol=1e-5)


def test_a_study_with_too_many_sensors_to_store_is_searched_on_a_coarse_mesh(tmp_path):
    truth, points, values = layout(17, 2, 600)
    result = solve(write_study(tmp_path, SERIES.study(210, 2), columns_of(points, value=values)))
    assert (result["searched_on"] is not None, result["evaluations"] < 12) == (True, True)
    assert_found(result, truth, 3e-4, 2e-3)


@pytest.mark.parametrize(("cells", "count"), [(80, 6), (60, 6), (60, "auto")])
def test_many_narrow_plumes_are_told_apart(tmp_path, cells, count):
    """Starts from point sources miss the first of these, and a search without exchanges the others."""
    rng = np.random.default_rng([2, 6, 7])
    truth, columns = random_sources(rng, 6, 2, 0.07), columns_of(rng.uniform(0.05, 0.95, (80, 2)))
    tables = changed(SERIES.study(cells, count), physics={"diffusivity": 0.01}, boundary={"default": "open"})
    values = simulate(tmp_path, changed(tables, sources={"given": truth}), columns).predicted
    result = solve(write_study(tmp_path, tables, columns | {"value": values + rng.normal(0, 1e-3, 80)}))
    assert result["rms_residual"] < 1.2e-3
    assert_found(result, truth, 0.03, 0.2)


def test_ranks_give_the_same_answer_whether_they_split_the_mesh_or_the_adjoints(tmp_path):
    _, points, values = layout(18, 2, 20)
    tables = changed(SERIES.study(40, 2), physics={"diffusivity": 0.01})  # stabilised
    study = write_study(tmp_path, tables, columns_of(points, value=values))
    alone = solve(study)
    for split in (1, 2):
        together = solve_by_command(study, tmp_path / str(split), "--ranks-per-solve", split, ranks=2)
        assert together["objective"] == pytest.approx(alone["objective"], rel=1e-8)
        np.testing.assert_allclose(together["x"], alone["x"], atol=1e-5)


def test_stored_adjoints_serve_other_values_and_counts_but_no_other_model(tmp_path):
    _, points, values = layout(19, 2, 30)
    tables, columns = SERIES.study(32, 1), columns_of(points, value=values)

    def solves_to_build(tables, columns):
        problem = build(tmp_path, tables, columns, tmp_path / "store")
        x = problem.bounds.mean(axis=1) + np.arange(len(problem.bounds)) / 20
        assert problem.value(x) == pytest.approx(build(tmp_path / "fresh", tables, columns).value(x), rel=1e-12)
        return problem.solves

    others = [
        (changed(tables, physics={"decay": 0.1}), columns),
        (changed(tables, sources={"width": 0.04}), columns),
        (changed(tables, sources={"region": [[0.1, 0.1], [0.9, 0.8]]}), columns),
        (changed(tables, boundary={"xmax": "open"}), columns),
        (changed(tables, mesh={"degree": 2}), columns),
        (tables, columns | {"x": columns["x"] + 1e-3}),
    ]
    for other in others:
        solves_to_build(tables, columns)
        assert solves_to_build(changed(tables, sources={"count": 2}), columns | {"value": 2 * values}) == 0
        assert solves_to_build(*other) == 30
    fields, rest = sorted((tmp_path / "store").iterdir())
    for stored in fields, rest:
        whole = stored.read_bytes()
        for damaged in whole[:-400] + b"rot" + whole[-397:], whole[:-400], b"":
            stored.write_bytes(damaged)
            assert solves_to_build(*other) == 30


def test_a_solver_that_stops_short_fails_every_evaluation(tmp_path):
    solver = {"petsc": {"ksp_type": "cg", "pc_type": "jacobi", "ksp_max_it": 2}}
    tables = changed(SERIES.study(32, 1), readings=None, physics={"velocity": None}, target={"value": 1}, solver=solver)
    with pytest.raises(RuntimeError, match="all 3 evaluations failed"):
        run(write_study(tmp_path, tables), out=tmp_path / "out", budget=3)
    records = [json.loads(line) for line in (tmp_path / "out/journal.jsonl").read_text().splitlines()]
    assert [(record["value"], "max_it" in record["failure"]) for record in records] == [(None, True)] * 3
    assert not (tmp_path / "out/result.json").exists()
