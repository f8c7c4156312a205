"""The commands as a new user meets them, and the page in a browser."""

import csv
import json
import os
import shutil
import subprocess
import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest
from browser import browse
from helpers import command, pdeopt, python
from series import Series, columns_of, errors, write_study
from study_runs import build, changed, solve_by_command

from pdeopt import run
from pdeopt.cli.examples import examples
from pdeopt.workflows import setup
from pdeopt.workflows.simulate import simulate

HOSTILE = ["<script>document.title='hacked'</script>", "=1+1", r"$\frac{$", "[bold]b[/bold]", "<img src=x>"]


def given(example):
    return np.array(tomllib.loads(examples()[example].read_text())["sources"]["given"])


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder / "pdeopt-demo", pdeopt("demo", cwd=folder).stdout


def test_the_demo_finds_its_leaks_and_says_where_the_report_is(demo):
    out, printed = demo
    result = json.loads((out / "result.json").read_text())
    distances, ratios, _ = errors(result["sources"], given("localisation"))
    assert distances.max() < 1.5
    np.testing.assert_allclose(ratios, 1, atol=0.1)
    assert {"format", "x", "objective", "evaluations", "solves", "stop"} <= result.keys()
    assert len((out / "journal.jsonl").read_text().splitlines()) == result["evaluations"]
    rows = list(csv.DictReader((out / "residuals.csv").read_text().splitlines()))
    squares = sum(float(row["weight"]) * (float(row["predicted"]) - float(row["value"])) ** 2 for row in rows)
    assert (rows[0]["value_unit"], rows[0]["length_unit"]) == ("ppm", "m")
    assert squares / 2 == pytest.approx(result["objective"])
    assert ElementTree.parse(out / "field.xdmf").find(".//Attribute[@Name='u']") is not None
    assert str(out / "report.html") in printed


def test_the_page_shows_its_answer_and_figures_in_a_browser(demo, tmp_path):
    document, pixels = browse(demo[0] / "report.html", tmp_path)
    assert "3 sources at (44" in document
    assert "dolfinx 0.11" in document
    for colour in ("d7263d", "12855a", "10151c"):  # the sources, the next sensor, the sensors
        assert (pixels == list(bytes.fromhex(colour))).all(axis=2).sum() > 20


def test_the_report_is_drawn_again_also_for_a_run_in_progress(demo, tmp_path):
    out = shutil.copytree(demo[0], tmp_path / "copy")
    page = (out / "report.html").read_text()
    (out / "report.html").unlink()
    pdeopt("report", out)
    assert (out / "report.html").read_text() == page
    (out / "result.json").unlink()
    lines = (out / "journal.jsonl").read_text().splitlines(keepends=True)
    (out / "journal.jsonl").write_text("".join(lines[:3]) + lines[3][:40])
    assert "has not finished: after 3 evaluations" in pdeopt("report", out).stdout
    assert "Convergence" in (out / "report.html").read_text()
    assert "not a results folder" in pdeopt("report", tmp_path, status=2).stderr


def test_names_and_titles_stay_text_everywhere(tmp_path):
    points = np.random.default_rng(0).uniform(0.1, 0.9, (5, 2))
    columns = columns_of(points, value=Series().field(points, [[0.4, 0.5, 1]]), sensor=HOSTILE)
    study = write_study(tmp_path, {"title": " ".join(HOSTILE)} | Series().study(16, 1), columns)
    assert " ".join(HOSTILE) in pdeopt("run", study, "--out", tmp_path / "out").stdout
    rows = csv.DictReader((tmp_path / "out/residuals.csv").read_text().splitlines())
    assert [row["sensor"] for row in rows] == [HOSTILE[0], "'=1+1", *HOSTILE[2:]]
    document, _ = browse(tmp_path / "out/report.html", tmp_path)
    assert "<title>&lt;script&gt;" in document
    assert "<script" not in document
    assert '<img src="x"' not in document


def test_init_then_run_the_source_control_example(tmp_path):
    assert "source-control" in pdeopt("init").stdout
    pdeopt("init", "source-control", tmp_path / "mine")
    result = solve_by_command(tmp_path / "mine/study.toml", tmp_path / "out")
    assert result["relative_mismatch"] == pytest.approx(0.285, abs=0.005)
    assert "will not be overwritten" in pdeopt("init", "source-control", tmp_path / "mine", status=2).stderr
    assert "did you mean 'localisation'" in pdeopt("init", "localization", tmp_path / "other", status=2).stderr


def test_the_example_in_time(tmp_path):
    sources = run(examples()["puffs"], out=tmp_path)["sources"]
    found = [[*source["position"], source["strength"], source["on"], source["off"]] for source in sources]
    np.testing.assert_allclose(found, given("puffs"), atol=0.03)


@pytest.mark.parametrize("example", ["field-study", "fitted-mixing"])
def test_a_loggers_files_give_two_leaks_on_the_map(tmp_path, example):
    result = run(examples()[example], out=tmp_path)
    np.testing.assert_allclose([source["position"][:2] for source in result["sources"]], [[-28, 12], [22, -18]], atol=3)
    assert any("3 readings of N left out" in note for note in result["notes"])
    first = json.loads((tmp_path / "sources.geojson").read_text())["features"][0]["geometry"]["coordinates"]
    np.testing.assert_allclose(first, [6.5 - 28 / 67_900, 52.5 + 12 / 111_280], atol=4e-5)


def test_simulated_readings_have_their_noise_and_lead_back_to_their_sources(tmp_path):
    points, truth = np.random.default_rng(0).uniform(0.1, 0.9, (200, 2)), np.array([[0.3, 0.6, 1.5]])
    tables = changed(Series().study(48, 1), sources={"given": truth})
    study = write_study(tmp_path, tables, columns_of(points))
    assert "will not be overwritten" in pdeopt("simulate", study, "--out", tmp_path, status=2).stderr
    pdeopt("simulate", study, "--out", tmp_path / "made", "--noise", 0.05)
    values = np.genfromtxt(tmp_path / "made/readings.csv", delimiter=",", names=True)["value"]
    assert np.std(values / Series().field(points, truth)) == pytest.approx(0.05, rel=0.15)
    result = run(tmp_path / "made/simulated.toml", out=tmp_path / "out")
    assert errors(result["sources"], truth)[0] < 0.005
    (tmp_path / "made/readings.csv").write_text("x,y,value\n0.5,0.5,7\n")
    assert "will not be overwritten" in pdeopt("simulate", study, "--out", tmp_path / "made", status=2).stderr


def test_a_simulated_field_study_can_be_run(tmp_path):
    folder = shutil.copytree(examples()["fitted-mixing"].parent, tmp_path / "site")
    text = (folder / "study.toml").read_text().replace("{ fit = [0.2, 10] }", "2")
    (folder / "study.toml").write_text(text.replace('count = "auto"', "count = 1\ngiven = [[10, -5, 0.3]]"))
    simulate(folder / "study.toml", tmp_path / "made", 0, 0, 0)
    (source,) = run(tmp_path / "made/simulated.toml", out=tmp_path / "out")["sources"]
    np.testing.assert_allclose([*source["position"], source["strength"]], [10, -5, 0.3], rtol=1e-3)


def test_help_and_a_mistake_need_none_of_the_slow_libraries(tmp_path):
    study = write_study(tmp_path, changed(Series().study(8, 1), mesh={"cels": 3}))
    for arguments, status in ((["--help"], 0), (["run", study], 2)):
        imported = python("-X", "importtime", "-m", "pdeopt", *arguments, status=status).stderr
        assert "typer" in imported
        assert not [name for name in ("scipy", "dolfinx", "mpi4py", "matplotlib") if f" {name}\n" in imported]


def test_readings_that_are_edited_during_the_set_up_count_as_changed(tmp_path, monkeypatch):
    columns = {"x": [0.2, 0.5, 0.8, 0.5], "y": [0.3, 0.8, 0.4, 0.2], "value": [0.1, 0.3, 0.2, 0.15]}
    study, pose = write_study(tmp_path, Series().study(12, 1), columns), setup.Setup

    def edit_and_pose(*arguments):
        write_study(tmp_path, Series().study(12, 1), columns | {"value": [0.3, 0.1, 0.1, 0.2]})
        return pose(*arguments)

    monkeypatch.setattr(setup, "Setup", edit_and_pose)
    first, second = (run(study, out=tmp_path / "out", budget=5) for _ in range(2))
    assert first["fingerprint"] != second["fingerprint"]
    assert (tmp_path / "out/earlier/1/result.json").exists()


def test_a_run_outlives_the_reader_of_its_output(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command("-m", "pdeopt", "demo", "--out", tmp_path), stdout=writer, timeout=100)
    os.close(writer)
    assert done.returncode == 0
    assert (tmp_path / "report.html").exists()


def turning_wind(folder):
    given = {"given": [[0.4, 0.5, 1.5]]}
    tables = changed(Series().study(16, 1), physics={"velocity": None}, sources=given, time={"steps": 20})
    (folder / "wind.csv").write_text("t,speed,direction\n0,3,0\n0.1,3,90\n0.2,3,200\n0.3,3,270\n0.4,3,0\n")
    points = np.random.default_rng(0).uniform(0.1, 0.9, (6, 2))
    return tables, columns_of(np.tile(points, (2, 1)), t=np.repeat([0.15, 0.4], 6))


def test_a_simulated_study_keeps_the_wind_between_its_readings(tmp_path):
    tables, columns = turning_wind(tmp_path)
    study = write_study(tmp_path, tables | {"wind": {"convention": "from", "file": "wind.csv"}}, columns)
    simulate(study, tmp_path / "made", 0, 0, 0)
    (source,) = run(tmp_path / "made/simulated.toml", out=tmp_path / "out")["sources"]
    np.testing.assert_allclose([*source["position"], source["strength"]], [0.4, 0.5, 1.5], rtol=1e-4)


def test_no_simulated_study_is_written_that_would_lack_part_of_the_wind(tmp_path, capsys):
    tables, columns = turning_wind(tmp_path)
    columns |= {"t": np.repeat([0.1, 0.2, 0.4], 4), "speed": np.repeat([3, 0.5, 3], 4), "direction": [90] * 12}
    tables = changed(tables, wind={"convention": "from"}, readings={"select": "speed > 1"})
    simulate(write_study(tmp_path, tables, columns), tmp_path / "made", 0, 0, 0)
    assert "no study" in capsys.readouterr().out
    assert {"readings.csv", "simulated.toml"} & set(os.listdir(tmp_path / "made")) == {"readings.csv"}


def test_tables_of_a_target_and_a_velocity_may_name_their_columns(tmp_path):
    rows = "".join(f"{x};{y};1,000;0,300;{x * y},000\n" for x in (0, 1) for y in (0, 1))
    (tmp_path / "named.csv").write_text("x;y;east;north;wanted\n" + rows)
    (tmp_path / "plain.csv").write_text("x,y,value\n0,0,0\n0,1,0\n1,0,0\n1,1,1\n")
    plain = changed(Series().study(12, 1), readings=None, target={"file": "plain.csv"})
    layout = {"file": "named.csv", "decimal": ","}
    velocity = layout | {"columns": {"vx": "east", "vy": "north"}}
    named = changed(plain, target=layout | {"columns": {"value": "wanted"}}, physics={"velocity": velocity})
    first, second = (build(tmp_path, tables).value(np.array([0.4, 0.6])) for tables in (plain, named))
    assert second == pytest.approx(first, rel=1e-12)
