"""Source control with a spacing, a total strength and a ceiling."""

import h5py
import numpy as np
import pytest
from series import Series, write_study
from study_runs import HALVES, build, changed, gmsh_file, solve, solve_by_command

import pdeopt
from pdeopt.report import designs

TABLES = changed(
    Series(0.05, 0.2, (0.5, 0.2), 0.5).study(20, 2), readings=None, target={"value": "sin(pi*x) * sin(pi*y)"}
)
LIMITED = changed(TABLES, sources={"spacing": 0.45, "total": [0, 0.8]}, target={"ceiling": 0.9, "cost": 0.01})


@pytest.mark.parametrize("on_region", [False, True])
def test_the_derivatives_of_the_limits_match_differences(tmp_path, on_region):
    on_file = {"mesh": {"file": gmsh_file(tmp_path / "m.msh", HALVES)}} if on_region else {}
    problem = build(tmp_path, (changed(LIMITED, sources={"region": "west"}) if on_region else LIMITED) | on_file)
    x, direction = np.array([0.31, 0.42, 0.3, 0.43, 0.66, 0.4]), np.random.default_rng(0).normal(size=6)

    def values(x):
        return np.r_[problem.value(x), problem.constraint_values(x), problem.free_constraints(x)[0]]

    differences = (values(x + 1e-6 * direction) - values(x - 1e-6 * direction)) / 2e-6
    problem.value(x)
    jacobian = np.vstack([problem.gradient(x), problem.constraint_jacobian(x), problem.free_constraints(x)[1]])
    np.testing.assert_allclose(jacobian @ direction, differences, atol=1e-5)


def test_the_limits_hold_in_the_written_field_on_one_rank_and_on_two(tmp_path):
    study = write_study(tmp_path, changed(LIMITED, optimizer={"method": "local"}))
    split = solve_by_command(study, tmp_path / "out", "--ranks-per-solve", 2, ranks=2)
    first, second = split["sources"]
    with h5py.File(tmp_path / "out/field.h5") as file:
        hottest = max(np.max(values) for values in file["Function/u"].values())
    assert hottest == pytest.approx(0.9, abs=1e-6)
    assert np.linalg.norm(np.subtract(first["position"], second["position"])) >= 0.45 - 1e-9
    assert first["strength"] + second["strength"] <= 0.8 + 1e-9
    assert [limit["name"] for limit in split["constraints"]] == ["spacing", "total strength", "ceiling"]
    # The ceiling makes many minima, and rounding picks among them. So one rank goes on from the answer of two.
    problem = build(tmp_path / "alone", LIMITED)
    assert problem.value(np.array(split["x"])) == pytest.approx(split["objective"], rel=1e-10)
    alone = pdeopt.minimize(problem, x0=split["x"], method="local")
    assert alone.stationary and alone.fun == pytest.approx(split["objective"], rel=1e-6)
    np.testing.assert_allclose(alone.x, split["x"], atol=1e-4)
    picture, (spacing, _, ceiling) = np.load(tmp_path / "out/site.npz"), split["start"]["constraints"]
    assert np.linalg.norm(np.subtract(*picture["before_sources"])) == pytest.approx(spacing["value"])
    assert picture["before_field"].max() == pytest.approx(ceiling["value"], rel=0.05)
    assert "<h2>The design, before and after" in (tmp_path / "out/report.html").read_text()


def test_the_multiplier_of_the_spacing_predicts_what_more_of_it_costs(tmp_path):
    def best(spacing, x0):
        problem = build(tmp_path, changed(TABLES, sources={"spacing": spacing}))
        return pdeopt.minimize(problem, method="local", x0=x0)

    near = best(0.5, [0.4, 0.4, 0.3, 0.8])
    multiplier = near.constraints[0].multiplier
    assert multiplier < 0
    assert best(0.502, near.x).fun - near.fun == pytest.approx(-0.002 * multiplier, rel=0.05)


def test_limits_in_conflict_fail_the_run_by_name(tmp_path):
    tables = changed(TABLES, sources={"total": 5, "region": [[0.3, 0.3], [0.7, 0.7]]}, target={"ceiling": 0.1})
    with pytest.raises(pdeopt.SolveFailed, match=r"violates ceiling by .*, against total strength"):
        solve(write_study(tmp_path, changed(tables, optimizer={"method": "local"})))


@pytest.mark.parametrize(("margin", "shown"), [(-1.1e-16, "0"), (-3e-9, "-3e-09"), (0.25, "0.25")])
def test_a_margin_that_is_mere_rounding_is_shown_as_zero(margin, shown):
    limit = {"name": "ceiling", "lower": None, "upper": 0.7, "value": 0.7 - margin, "margin": margin, "multiplier": 0}
    (table,) = designs.tables({"constraints": [limit]})
    assert table.rows[0][table.header.index("margin")] == shown
