"""The table of `sources.candidates`."""

import numpy as np
import pytest
from table_helpers import case_at, case_of

from pdeopt.errors import InputError
from pdeopt.workflows.simulate import simulate

READINGS = "x,y,z,value\n0,0,1,1\n5,5,1,2\n"
SOLID = {"box": [[-50, -50, 0], [50, 50, 20]], "cells": [2, 2, 2]}


def case_with(folder, table, sources=None, **tables):
    sources = {"candidates": "c.csv"} | (sources or {})
    return case_of(folder, READINGS, files={"c.csv": table}, sources=sources, **tables)


def test_candidates_are_converted_sorted_and_watched(tmp_path):
    table = "Unit,x (ft),y (ft),height (ft)\nWell 10,100,0,10\nWell 2,0,-50,\n"
    case = case_with(tmp_path, table, {"height": 1.5}, mesh=SOLID, units={"length": "m"})
    assert case.candidates.names == ["Well 2", "Well 10"]
    np.testing.assert_allclose(case.candidates.positions, [[0, -15.24, 1.5], [30.48, 0, 3.048]])
    assert case.candidates.labels[0].endswith("c.csv, row 3: candidate 'Well 2'")
    assert "x (ft) is converted from ft to m" in case.interpretation
    assert tmp_path / "c.csv" in case.study.files


@pytest.mark.parametrize(("mesh", "height"), [({}, []), (SOLID, [2])])
def test_candidates_in_degrees(tmp_path, mesh, height):
    site = {"origin": {"latitude": 0, "longitude": 10}}
    tables = {"mesh": mesh} if mesh else {}
    case = case_with(tmp_path, "lat,lon,name\n0,10.0001,Tank\n", {"height": 2}, site=site, **tables)
    np.testing.assert_allclose(case.candidates.positions, [[11.132, 0, *height]], atol=1e-3)


@pytest.mark.parametrize(
    ("table", "sources", "message"),
    [
        ("name,x,y,z\nA,0,0,1\nA,1,1,1\n", {}, "row 3: name is 'A', which is listed twice; keep one row a candidate"),
        ("name,x,y\nA,0,0\n", {}, "no column 'z' for the candidates' heights, as sources.height is not given"),
        ("name,x,y,z\nA,0,0,1\nB,1,1,\n", {}, "row 3: z is blank, but a height is needed"),
        ("name,x,y,z\nA,0,,1\n", {}, "row 2: y is blank, but a coordinate is needed"),
        ("x,y,z\n0,0,1\n", {}, "no column 'name'"),
        ("name,x,y,z\nA,0,0,1\n", {"region": [[0, 0], [1, 1]]}, "`candidates` takes the place of `region`"),
    ],
)
def test_bad_candidates_are_refused(tmp_path, table, sources, message):
    with pytest.raises(InputError, match=message):
        case_with(tmp_path, table, sources, mesh=SOLID)


def test_a_simulated_study_has_the_same_candidates(tmp_path):
    readings = READINGS, {"units": {"x": "ft"}, "columns": {"name": "Tag"}}
    tables = {"sources": {"candidates": "c.csv", "given": [[0, 0, 1]]}, "units": {"length": "m"}}
    case_of(tmp_path, readings, files={"c.csv": "x,y,Tag\n100,2,=Tank"}, physics={"decay": 1}, **tables)
    simulate(tmp_path / "study.toml", tmp_path / "out", noise=0, sigma=0, seed=0)
    candidates = case_at(tmp_path / "out/simulated.toml").candidates
    assert candidates.names == ["=Tank"]
    np.testing.assert_allclose(candidates.positions, [[30.48, 2]])
