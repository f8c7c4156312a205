"""A record with more distinct winds than the checks, or the memory, can take."""

from dataclasses import replace

import numpy as np
import pytest
from series import Series, columns_of, write_study
from study_runs import changed, prepare, solve

from pdeopt import InputError
from pdeopt.workflows import mesh_checks, route

SERIES, TRUTH = Series(0.08), np.array([[0.4, 0.55, 1.2]])
POINTS = np.random.default_rng(0).uniform(0.1, 0.9, (6, 2))


def record(winds, velocity=("east", "north"), **changes):
    angles = np.random.default_rng(1).uniform(0, 2 * np.pi, winds)
    each = 2 * np.c_[np.cos(angles), np.sin(angles)]
    values = np.concatenate([replace(SERIES, velocity=tuple(wind)).field(POINTS, TRUTH) for wind in each])
    east, north = np.repeat(each, len(POINTS), axis=0).T
    columns = columns_of(np.tile(POINTS, (winds, 1)), east=east, north=north, value=values)
    return changed(SERIES.study(16, 1), physics={"velocity": list(velocity)}, **changes), columns


def test_the_error_of_the_box_under_a_sample_of_the_winds_is_that_under_all(tmp_path, monkeypatch):
    def box_error(most):
        monkeypatch.setattr(mesh_checks, "CONDITIONS", most)
        workflow = prepare(tmp_path, *record(90, boundary={"default": "open"}))
        fit, before = workflow.start.problem(workflow).fit(TRUTH[0, :2]), workflow.solves
        return workflow.models.checks.box_error(workflow.start, fit), workflow.solves - before

    (exact, all_solves), (rough, solves) = box_error(90), box_error(45)
    assert (all_solves, solves) == (180, 90)
    assert np.linalg.norm(rough - exact) < 0.15 * np.linalg.norm(exact)


def test_a_reversed_wind_is_named_from_a_sample_of_the_winds(tmp_path, monkeypatch):
    monkeypatch.setattr(mesh_checks, "RIVAL_CONDITIONS", 20)
    monkeypatch.setattr(mesh_checks, "RIVAL_WORK", 17**2 * 20 * len(POINTS))  # All 60 would be too many.
    result = solve(write_study(tmp_path, *record(60, velocity=("-east", "-north"))))
    assert result["verdict"] == "unexplained"
    assert "may be reversed" in result["causes"][0]


def test_winds_that_neither_route_can_serve_are_refused_unless_the_study_insists(tmp_path, monkeypatch):
    for name, value in {"LEAST_ROOM": 1e4, "SHARE": 0, "MOST_SOLVED_WINDS": 10}.items():
        monkeypatch.setattr(route, name, value)
    with pytest.raises(InputError, match=r"under 11 distinct conditions would store .*wind\.bin_degrees"):
        prepare(tmp_path, *record(11))
    for tables, columns in record(10), record(11, solver={"route": "solved"}):
        workflow = prepare(tmp_path, tables, columns)
        assert not workflow.start.problem(workflow).response.free
