"""`pdeopt run` on one rank: model files, the results folder, and resuming."""

import hashlib
import json
import signal

import pytest
from helpers import pdeopt

from pdeopt.errors import InputError
from pdeopt.workflows.folder import Folder


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_checks_the_gradient_once_and_resumes_with_a_larger_budget(model):
    bowl = model()
    bowl.run("--budget 5")
    checked = bowl.result()["check"]["evaluations"]
    assert len(bowl.calls()) == 5 + checked > 5
    assert "Resuming" in bowl.run("--budget 25").stdout
    result = bowl.result()
    assert len(bowl.calls()) == 25 + checked and result["evaluations"] == len(bowl.records()) == 25
    assert result["parameters"] == pytest.approx({"a": 0.5, "b": 1.5}, abs=1e-4)
    assert result["objective"] == min(record["value"] for record in bowl.records())
    assert result["inputs"] == [{"path": str(bowl.path), "sha256": hashlib.sha256(bowl.path.read_bytes()).hexdigest()}]


def test_a_wrong_gradient_stops_the_run_before_its_budget(model):
    bowl = model()
    assert "gradient" in bowl.run("--budget 5", status=1, FAULT="sign").stderr
    assert not bowl.records()


def test_failing_everywhere_exits_1_and_says_why(model):
    bowl = model()
    error = bowl.run("--budget 3 --no-check", status=1, FAULT="always").stderr
    assert "all 3 evaluations failed" in error and "planted" in error and "Traceback" not in error


def test_a_changed_local_import_moves_the_results_aside_whole(model):
    job = model()
    job.path.write_text(
        "class Problem:\n"
        "    bounds = [(0, 1)]\n"
        "    def value(self, x):\n"
        "        from local.centre import CENTRE\n"
        "        self.x = x\n"
        "        return (x[0] - CENTRE) ** 2\n"
        "    def write(self, folder):\n"
        "        (folder / 'state.txt').write_text(str(self.x[0]))\n"
        "def build(comm):\n"
        "    return Problem()\n"
    )
    centre = job.path.parent / "local" / "centre.py"
    centre.parent.mkdir()
    centre.write_text("CENTRE = 0.25")
    job.run("--budget 6")
    assert float((job.out / "state.txt").read_text()) == job.result()["x"][0]
    old = {name: data for name, data in contents(job.out).items() if not name.name.startswith(".")}
    (job.out / "notes.txt").write_text("mine")
    (job.out / "store").mkdir()
    centre.write_text("CENTRE = 0.75")
    assert "afresh" in job.run("--budget 4").stdout
    assert contents(job.out / "earlier" / "1") == old
    assert (job.out / "notes.txt").exists() and (job.out / "store").exists()
    assert [record["value"] for record in job.records()] == [(x - 0.75) ** 2 for (x,) in job.points()]


@pytest.mark.parametrize(
    ("text", "flags", "named"),
    [
        ("built = 1", "", "build(comm)"),
        ("def build(comm)\n    pass", "", "line 1"),
        ("def build(comm): pass", "", "returned None"),
        ("class P:\n    bounds, names, value = [(2, 1)], ['depth'], abs\ndef build(comm): return P()", "", "depth"),
        ("INPUTS = ['absent.csv']\ndef build(comm): pass", "", "absent.csv"),
        (None, "--method lagoo", "did you mean 'lago'"),
        (None, "--ranks-per-solve 2", "groups of 2"),
    ],
)
def test_bad_input_exits_2_and_leaves_no_folder(model, text, flags, named):
    job = model()
    if text:
        job.path.write_text(text)
    error = job.run(flags, status=2).stderr
    assert named in error and len(error.splitlines()) == 1 and not job.out.exists()


@pytest.mark.parametrize("name", ["result.json", "run.json", "report.html", "journal.jsonl"])
def test_somebody_elses_file_is_never_overwritten(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=name):
        Folder(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_jobs_own_file_replaces_only_what_the_run_wrote(tmp_path):
    folder = Folder(tmp_path)
    folder.claim(lambda bounds: "a", {})
    for text in "first", "second":
        (folder.new_drafts() / "field.txt").write_text(text)
        folder.publish()
    (tmp_path / "table.csv").write_text("mine")
    (folder.new_drafts() / "table.csv").write_text("theirs")
    with pytest.raises(InputError, match=r"table\.csv"):
        folder.publish()
    folder.close()
    assert (tmp_path / "field.txt").read_text() == "second" and (tmp_path / "table.csv").read_text() == "mine"


def test_a_move_that_a_kill_cut_short_is_finished(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "fingerprint": "a", "files": []}))
    (tmp_path / "earlier" / "1").mkdir(parents=True)
    (tmp_path / "earlier" / "1" / "journal.jsonl").write_text("old")
    folder = Folder(tmp_path)
    assert folder.claim(lambda bounds: "b", {}) == tmp_path / "earlier" / "1"
    assert folder.claim(lambda bounds: "c", {}) == tmp_path / "earlier" / "2"
    folder.close()
    assert sorted(path.name for path in (tmp_path / "earlier" / "1").iterdir()) == ["journal.jsonl", "run.json"]


def test_a_second_run_on_a_folder_is_refused(model):
    bowl = model()
    bowl.start("--budget 1000 --no-check", SLEEP=0.2)
    bowl.wait_for(bowl.records)
    assert "in use" in bowl.run("--seed 1", status=2).stderr
    assert not (bowl.out / "earlier").exists()


def test_signals_and_a_full_disk_do_not_change_the_answer(model):
    whole, broken, flags = model(), model(), "--budget 40 --no-check"
    whole.run(flags)
    error = broken.run(flags, status=1, FAULT="disk").stderr
    assert "journal.jsonl" in error and "Traceback" not in error and broken.records()
    for number, status, lost in (signal.SIGINT, 130, 0), (signal.SIGTERM, 143, 0), (signal.SIGKILL, -9, 1):
        calls, records = len(broken.calls()), len(broken.records())
        process = broken.start(flags, SLEEP=0.1)
        broken.wait_for(lambda enough=calls + 3: len(broken.calls()) >= enough)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode == status
        assert (len(broken.calls()) - calls) - (len(broken.records()) - records) <= lost
    broken.run(flags)
    assert broken.points() == whole.points() and broken.result()["x"] == whole.result()["x"]


def test_a_time_limit_ends_in_a_result(model):
    bowl = model()
    bowl.run("--budget 1000 --time-limit 1", SLEEP=0.1)
    assert "time limit" in bowl.result()["stop"] and 0 < bowl.result()["evaluations"] <= 10


def test_a_model_may_change_the_working_directory_and_name_the_files_that_it_reads(tmp_path):
    (folder := tmp_path / "kiln").mkdir()
    (folder / "model.py").write_text(
        "import os\n"
        "os.chdir(os.path.dirname(__file__))\n"
        "class Problem:\n"
        "    bounds, input_files = [(0, 1)], ['level.txt']\n"
        "    def value(self, x):\n"
        "        return float(open('level.txt').read())\n"
        "def build(comm):\n"
        "    return Problem()\n"
    )
    for level in 1, 2:
        (folder / "level.txt").write_text(str(level))
        pdeopt("run", "kiln/model.py", "--out", "out", "--budget", 1, cwd=tmp_path)
        result = json.loads((tmp_path / "out" / "result.json").read_text())
        assert result["objective"] == level and result["title"] == "kiln"


def test_a_file_in_the_place_of_the_earlier_results_is_named(tmp_path):
    (tmp_path / "earlier").write_text("mine")
    folder = Folder(tmp_path)
    folder.claim(lambda bounds: "a", {})
    with pytest.raises(InputError, match="earlier"):
        folder.claim(lambda bounds: "b", {})
    folder.close()
