"""The two routes agree, and every gradient passes a Taylor test, on operators that are not symmetric."""

import re

import numpy as np
import pytest
from helpers import pdeopt
from mpi4py import MPI
from series import Series, columns_of, write_study
from study_runs import HALVES, build, changed, gmsh_file, prepare

from pdeopt import check_gradient
from pdeopt.problems.transport.operator import Operator
from pdeopt.workflows.study_file import StudyJob

RNG = np.random.default_rng(3)
PLACES = RNG.uniform(0.05, 0.95, (7, 4))
BASE = changed(
    Series(0.04).study(20, 2),
    physics={"velocity": ["wind", "0.4 * sin(3 * x)"], "diffusivity": 0.02, "decay": 0.3},
    boundary={"default": "open", "xmin": {"value": "0.2 * y"}, "ymax": {"transfer": 1, "ambient": 0.1}},
    readings={"background": "per-sensor", "scale": 2.5},
)
COLUMNS = columns_of(
    np.tile(PLACES[:, :2], (3, 1)),
    x2=np.tile(np.r_[PLACES[:3, 2], PLACES[3:, 0]], 3),
    y2=np.tile(np.r_[PLACES[:3, 3], PLACES[3:, 1]], 3),
    wind=np.repeat([1.5, -0.8, 0.3], 7),
    weight=RNG.uniform(0.5, 2, 21),
    value=np.repeat([1.0, 4.0, 7.0], 7) + RNG.uniform(0, 3, 21),
)
IN_TIME = COLUMNS | {"t": np.repeat([0.33, 0.7, 1.0], 7)}
CONTROL = changed(BASE, readings=None, physics={"velocity": [1.5, 0.4]}, target={"value": "2 * x * y", "cost": 0.01})
X = np.array([0.31, 0.62, 0.57, 0.36])

CASES = {
    "gaussian": ({}, COLUMNS),
    "point": ({"sources": {"width": 0}}, COLUMNS),
    "narrow": ({"sources": {"width": 0.004}}, COLUMNS),
    "wide": ({"sources": {"width": 0.11}}, COLUMNS),
    "quadratic": ({"mesh": {"degree": 2}}, COLUMNS),
    "fixed strength": ({"sources": {"strength": 0.7}}, COLUMNS),
    "strength on a bound": ({"sources": {"strength": [0, 0.05]}}, COLUMNS),
    "log": ({"readings": {"misfit": "log"}}, COLUMNS),
    "robust": (
        {"readings": {"misfit": "robust"}},
        {k: v for k, v in COLUMNS.items() if k != "weight"} | {"sigma": [0.3] * 21},
    ),
    "detection limit": ({"readings": {"detection_limit": 3.0}}, COLUMNS),
    "meandering wind": ({"physics": {"sigma_theta": 15, "turn": -8}}, COLUMNS),
    "changing wind": ({"time": {"steps": 12}}, IN_TIME),
    "in time": ({"time": {"steps": 12}, "physics": {"velocity": [1.5, "0.4 * sin(3 * x)"]}}, IN_TIME),
}


def taylor_order(problem, x, step=1e-4):
    direction = np.random.default_rng(0).standard_normal(len(x))
    value, slope = problem.value(x), problem.gradient(x) @ direction
    remainders = [abs(problem.value(x + h * direction) - value - h * slope) for h in (2 * step, step)]
    return np.log2(remainders[0] / remainders[1])


@pytest.mark.parametrize("case", CASES)
def test_routes_agree_and_have_order_two(tmp_path, case):
    changes, columns = CASES[case]
    stored, solved = (
        build(tmp_path, changed(BASE, **changes, solver={"route": route}), columns) for route in ("stored", "solved")
    )
    assert stored.value(X) == pytest.approx(solved.value(X), rel=1e-10)
    # The robust misfit's strengths come from an iteration, whose error only the stored route's gradient takes out.
    slack = 1e-6 * np.linalg.norm(stored.gradient(X)) if case == "robust" else 1e-9
    np.testing.assert_allclose(stored.gradient(X), solved.gradient(X), rtol=1e-5, atol=slack)
    before = stored.solves
    assert taylor_order(stored, X) == pytest.approx(2, abs=0.1)
    assert stored.solves == before
    assert taylor_order(solved, X) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("case", ["in time", "changing wind"])
def test_switching_times_have_order_two(tmp_path, case):
    changes, columns = CASES[case]
    problem = build(tmp_path, changed(BASE, **changes, sources={"switching": True, "strength": [0.1, 3]}), columns)
    x = np.array([0.31, 0.62, 0.03, 0.9, 0.57, 0.36, 0.95, 0.4])
    assert np.abs(problem.gradient(x)).min() > 0
    assert taylor_order(problem, x) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("strength", [[0, 3], 0.4])
def test_source_control_has_order_two(tmp_path, strength):
    assert taylor_order(build(tmp_path, changed(CONTROL, sources={"strength": strength})), X) == pytest.approx(
        2, abs=0.1
    )


def test_order_two_where_a_source_is_held_to_its_region(tmp_path):
    diamond = HALVES.replace("Point(2) = {.5,", "Point(2) = {.8,")
    tables = changed(CONTROL, sources={"region": "west"}) | {"boundary": {"default": {"value": 0}}}
    tables["mesh"] = {"file": gmsh_file(tmp_path / "m.msh", diamond)}
    problem = build(tmp_path, tables)
    x = np.array([0.3, 0.6, 0.75, 0.7])
    assert taylor_order(problem, x) == pytest.approx(2, abs=0.1)
    sources = prepare(tmp_path, tables).own.fit(x).sources
    assert sources[1, 0] == pytest.approx(0.8 - 0.3 * sources[1, 1])


@pytest.mark.parametrize("loss", [{"fit": [0, 2]}, {"value": 0.4, "sigma": "20%"}])
def test_fitted_constants_have_order_two(tmp_path, loss):
    tables = changed(BASE, physics={"diffusivity": {"fit": [0.01, 1]}, "decay": "loss"}, sources={"count": 1})
    problem = build(tmp_path, tables | {"constants": {"loss": loss}}, COLUMNS)
    # This gradient comes from forward differences, whose error a shorter step would show.
    assert taylor_order(problem, np.array([0.5, 0.1]), step=3e-3) == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("tables", [BASE, CONTROL], ids=["localisation", "control"])
def test_the_check_command_prints_order_two(tmp_path, tables, ranks):
    printed = pdeopt("check", write_study(tmp_path, tables, COLUMNS), ranks=ranks).stdout
    orders = [float(order) for order in re.findall(r"Taylor order (\d\.\d+)", printed)]
    assert orders
    np.testing.assert_allclose(orders, 2, atol=0.1)


@pytest.mark.parametrize("route", ["stored", "solved"])
@pytest.mark.parametrize("case", ["gaussian", "in time"])
def test_the_check_finds_an_adjoint_that_is_not_transposed(tmp_path, monkeypatch, case, route):
    changes, columns = CASES[case]
    job = StudyJob(write_study(tmp_path, changed(BASE, **changes, solver={"route": route}), columns), "check")
    assert check_gradient(job.build(MPI.COMM_SELF), points=2).passed
    solve = Operator.solve
    monkeypatch.setattr(Operator, "solve", lambda self, right, transpose=False: solve(self, right))
    assert not check_gradient(job.build(MPI.COMM_SELF), points=2).passed
