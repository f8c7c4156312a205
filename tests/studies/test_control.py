import numpy as np
import pytest
from scipy.optimize import minimize
from series import Series, write_study
from study_runs import HALVES, build, changed, gmsh_file, solve, solve_by_command

SERIES = Series(0.05, 0.2, (0.0, 0.0), 0.5)
TARGET = "sin(pi*x) * sin(pi*y) + 0.4 * sin(2*pi*x) * sin(pi*y) - 0.3 * sin(pi*x) * sin(2*pi*y)"
TABLES = changed(SERIES.study(64, 1), readings=None, physics={"velocity": None}, target={"value": TARGET})


def optimum_by_series(cost):
    def objective(source):  # by Parseval's identity
        error = SERIES.coefficients([source])
        error[0, 0], error[1, 0], error[0, 1] = error[0, 0] - 1, error[1, 0] - 0.4, error[0, 1] + 0.3
        return np.sum(error**2) / 8 + cost * source[2] ** 2 / 2

    return minimize(objective, [0.5, 0.5, 1], method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-12})


@pytest.mark.parametrize("cost", [0, 0.1])
def test_the_optimum_is_that_of_the_sine_series(tmp_path, cost):
    exact, result = optimum_by_series(cost), solve(write_study(tmp_path, changed(TABLES, target={"cost": cost})))
    (source,) = result["sources"]
    np.testing.assert_allclose(source["position"], exact.x[:2], atol=3e-4)
    assert source["strength"] == pytest.approx(exact.x[2], rel=2e-3)
    assert result["objective"] == pytest.approx(exact.fun, rel=1e-2)


def test_a_split_mesh_gives_the_same_optimum(tmp_path):
    study = write_study(tmp_path, changed(TABLES, mesh={"cells": [24, 24]}, physics={"velocity": [0.5, 0.2]}))
    alone, split = solve(study), solve_by_command(study, tmp_path / "out", "--ranks-per-solve", 2, ranks=2)
    np.testing.assert_allclose(split["sources"][0]["position"], alone["sources"][0]["position"], atol=1e-5)
    assert split["objective"] == pytest.approx(alone["objective"], rel=1e-8)


def test_a_target_table_counts_only_where_it_has_points(tmp_path):
    source = [0.35, 0.55, 1.3]
    points = np.mgrid[0.5:0.9:30j, 0.1:0.9:50j].reshape(2, -1).T
    rows = np.c_[points, SERIES.field(points, [source])]
    np.savetxt(tmp_path / "target.csv", rows, delimiter=",", header="x,y,value", comments="")
    result = solve(write_study(tmp_path, changed(TABLES, target={"value": None, "file": "target.csv"})))
    np.testing.assert_allclose([*result["sources"][0]["position"], result["sources"][0]["strength"]], source, rtol=0.02)


def test_sources_and_target_keep_to_their_regions(tmp_path):
    tables = changed(TABLES, sources={"region": "west", "strength": [0, 100]}, target={"value": 1, "region": ["east"]})
    result = solve(write_study(tmp_path, tables | {"mesh": {"file": gmsh_file(tmp_path / "m.msh", HALVES)}}))
    x, y = result["sources"][0]["position"]
    assert x <= 0.5
    assert y == pytest.approx(0.5, abs=0.02)
    assert result["objective"] < 0.5 / 2  # that of no source at all, over the eastern half


def test_an_ambient_level_changes_nothing(tmp_path):
    tables = changed(TABLES, mesh={"cells": [24, 24]}, physics={"decay": 0})
    raised = changed(tables, boundary={"default": {"value": 1e5}}, target={"value": f"1e5 + {TARGET}"})
    plain, ambient = (solve(write_study(tmp_path, each)) for each in (tables, raised))
    np.testing.assert_allclose(ambient["x"], plain["x"], atol=1e-5)
    assert ambient["relative_mismatch"] == pytest.approx(plain["relative_mismatch"], rel=1e-6)


def test_many_sources_are_placed_as_well_as_by_many_restarts(tmp_path):
    tables = changed(Series().study(40, 8), readings=None, target={"value": "x * y", "cost": 1e-4})
    result, problem = solve(write_study(tmp_path, tables)), build(tmp_path, tables)

    def scaled(x):
        return 1e3 * problem.value(x), 1e3 * problem.gradient(x)

    starts = np.random.default_rng(0).uniform(*problem.bounds.T, (4, 16))
    restarts = [minimize(scaled, x, jac=True, bounds=problem.bounds).fun / 1e3 for x in starts]
    assert result["objective"] <= min(restarts) * (1 + 1e-6)
    assert result["evaluations"] < 100
