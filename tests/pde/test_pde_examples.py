"""The shipped models and the documented ones, as a user runs them."""

import json
import re
import runpy
import shlex
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import CHECKOUT, pdeopt, python
from mpi4py import MPI

from pdeopt import check_gradient, minimize
from pdeopt.cli.examples import copy_example, examples


def optimum(name, folder, budget):
    model = copy_example(name, folder)
    pdeopt("run", model, "--out", folder / "out", "--budget", budget)
    return json.loads((folder / "out/result.json").read_text()), model


def fields(folder):
    return {field.get("Name") for field in ElementTree.parse(folder / "out/state.xdmf").iter("Attribute")}


@pytest.mark.parametrize(
    ("name", "truth", "tolerance"),
    [
        ("nonlinear-conductivity", {"k": 0.7, "beta": 1.5}, 1e-3),
        ("elastic-load", {"position": 0.62, "force[0]": 20e3, "force[1]": -50e3}, 5e-3),
        ("hand-adjoint", {"x": 0.3, "y": 0.6}, 1e-4),
    ],
)
def test_what_made_the_data_is_found(name, truth, tolerance, tmp_path):
    assert optimum(name, tmp_path, 150)[0]["parameters"] == pytest.approx(truth, rel=tolerance)


def test_stokes_inflow_reaches_the_vertex_of_its_paraboloid(tmp_path):
    result, model = optimum("stokes-inflow", tmp_path, 40)
    with runpy.run_path(model)["build"](MPI.COMM_WORLD) as problem:
        f, E = problem.value, np.eye(3)  # from values alone, which is exact for a quadratic
        hessian = [[f(a + b) - f(a) - f(b) + f(0 * a) for a in E] for b in E]
        vertex = -np.linalg.solve(hessian, [(f(a) - f(-a)) / 2 for a in E])
    assert result["x"] == pytest.approx(vertex, abs=1e-3)
    assert 2 / 3 < result["parameters"]["rate"] < 1  # the jet adds a third, over most of the channel
    assert fields(tmp_path) == {"velocity", "pressure"}


def test_heater_placement(tmp_path):
    result, _ = optimum("heater-placement", tmp_path, 100)
    assert result["objective"] == pytest.approx(65.0, rel=0.02)  # the margin is for other releases of Gmsh
    assert result["parameters"]["watts[0]"] > 2 * result["parameters"]["watts[1]"]  # the clamp draws heat
    assert fields(tmp_path) == {"warming"}


def test_the_best_hole_has_a_ratio_of_two(tmp_path):
    """In an infinite plate, the stress is then 3 all round it."""
    result, model = optimum("plate-hole", tmp_path, 25)
    assert result["parameters"] == pytest.approx({"ratio": 2, "peak": 3}, rel=0.01) and result["maxcv"] < 1e-6
    assert len(model.read_text().splitlines()) < 40
    picture = np.load(tmp_path / "out/site.npz")  # a close-up of the hole, with the stress
    assert picture["box"].max() < 3 and np.nanmax(picture["states"][1]) == pytest.approx(0, abs=0.15)


def test_the_turbines_leave_each_others_wakes_and_keep_apart(tmp_path):
    result, _ = optimum("turbine-layout", tmp_path, 15)
    places = np.reshape(result["x"], (5, 2))
    assert np.linalg.norm(places[:, None] - places, axis=2)[np.triu_indices(5, 1)].min() >= 60 - 1e-6
    assert result["objective"] < 1.03 * result["start"]["objective"] < 0


def test_the_heaters_use_up_their_ceiling_and_their_power(tmp_path):
    result, _ = optimum("heater-ceiling", tmp_path, 30)
    assert [limit["value"] for limit in result["constraints"]] == pytest.approx([43, 50], abs=1e-4)
    assert all(limit["multiplier"] > 0 for limit in result["constraints"]) and result["maxcv"] <= 1e-6


def test_minimize_leaves_the_state_at_the_best_point():
    with runpy.run_path(examples()["heater-ceiling"])["build"](MPI.COMM_WORLD) as problem:
        result = minimize(problem, x0=[[0.1, 0.05, 0.1, 0.15, 0.2, 0.1, watts, 5, 5] for watts in (5, 1)], budget=2)
        assert result.x[6] == pytest.approx(5)
        assert problem.u.x.array.max() == pytest.approx(result.constraints[0].value)


def documented(page):
    text = (CHECKOUT / "docs" / page).read_text("utf-8")
    assert set(re.findall(r"```(\w+)", text)) <= {"python", "sh"}
    return text, re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL)


def commands(text):
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, flags=re.DOTALL)).splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def run_block(block, path, names=None):
    path.write_text(block, "utf-8")
    return runpy.run_path(str(path), names)


def test_the_tutorial(tmp_path, monkeypatch):
    text, (script, *models, from_python) = documented("own-pde.md")
    names = re.findall(r"Save this as `(\w+)\.py`", text)
    for name, model in zip(names, models, strict=True):
        (tmp_path / f"{name}.py").write_text(model)
    for program, *arguments in commands(text):
        assert program == "pdeopt"
        pdeopt(*arguments, cwd=tmp_path)
    table = {name: float(value) for name, value in re.findall(r"\| `(.*)` \| ([\d.]+) \|", text)}
    plate, limited, heating = (json.loads((tmp_path / name / "result.json").read_text()) for name in names)
    assert plate["parameters"] == pytest.approx(table, rel=2e-3)
    errors = [float(number) for number in re.findall(r"squared error (?:\w+ )?to ([\d.]+\d)", text)]
    found = plate["objective"], limited["objective"], heating["terms"]["error"]
    assert found == pytest.approx(errors, rel=0.02)
    (hottest,), (total,) = limited["constraints"], heating["constraints"]
    assert [hottest["value"], total["value"]] == pytest.approx([1, 2.4])
    assert hottest["multiplier"] == pytest.approx(0.19, rel=0.05)

    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    plain, ours = run_block(script, tmp_path / "script.py"), run_block(from_python, tmp_path / "use.py")
    assert ours["error"] == pytest.approx(plain["error"], rel=1e-6) and ours["result"].fun < plain["error"] / 2


def test_the_tutorial_lists_every_model():
    listed = re.findall(r"`([a-z]+-[a-z]+)`", documented("own-pde.md")[0])
    assert sorted(listed) == sorted(name for name, file in examples().items() if file.suffix == ".py")


@pytest.mark.parametrize("block", documented("pde-problem.md")[1], ids=["transient", "steady", "several"])
def test_the_reference(block, tmp_path):
    with run_block(block, tmp_path / "model.py")["build"](MPI.COMM_WORLD) as problem:
        assert check_gradient(problem, points=1).orders == pytest.approx([2], abs=0.1)


def test_the_installation_by_pip(tmp_path):
    """Into a folder and without the network, since the libraries are there. A study then imports no `PdeProblem`."""
    (command,) = commands(documented("installation.md")[0])
    unneeded = shutil.ignore_patterns(".*", "__pycache__", "build", "tests", "docs", "run_scripts", "*-results")
    source = shutil.copytree(CHECKOUT, tmp_path / "source", symlinks=True, ignore=unneeded)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", tmp_path / "site"]
    python("-m", *command, *offline, cwd=source)
    script = """
import sys, pdeopt.workflows.locate
assert "site" in pdeopt.__file__.split("/") and not {"pdeopt.problems.pde", "checkpoint_schedules"} & set(sys.modules)
from pdeopt.problems import *
assert PdeProblem.__name__ in dir(pdeopt.problems) and not hasattr(pdeopt.problems, "Absent")
"""
    python("-c", script, cwd=tmp_path / "site")
