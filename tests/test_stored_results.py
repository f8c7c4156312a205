"""A results folder of each released format, in `stored/`, must open whole in every later release. Never edit them."""

import json
import shutil

import pytest
from helpers import CHECKOUT, pdeopt

from pdeopt import run

STORED = CHECKOUT / "tests/stored"


def test_old_results_are_reported_and_resumed(tmp_path):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "copy")
    out = folder / "results"
    old, journal = json.loads((out / "result.json").read_text()), (out / "journal.jsonl").read_text()

    printed = pdeopt("report", out).stdout
    assert "One source at (0.4" in printed
    assert f"after {old['evaluations']} evaluations" in printed
    assert (out / "report.html").read_text().count("<img") == 4

    pdeopt("run", folder / "study.toml", "--out", out, "--budget", old["evaluations"] + 2)
    new = json.loads((out / "result.json").read_text())
    assert (out / "journal.jsonl").read_text().startswith(journal)
    assert new["evaluations"] == old["evaluations"] + 2
    assert new["sources"][0]["position"] == pytest.approx(old["sources"][0]["position"], abs=1e-3)
    assert not (out / "earlier").exists()


@pytest.mark.parametrize("stored", sorted(STORED.glob("killed-*")), ids=lambda folder: folder.name)
def test_a_killed_run_of_an_old_release_keeps_its_evaluations(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "copy")
    out = folder / "results"
    journal = (out / "journal.jsonl").read_text()
    assert "after 4 evaluations" in pdeopt("report", out).stdout

    resumed, fresh = (run(folder / "study.toml", out=to, report=False) for to in (out, tmp_path / "fresh"))
    records = [json.loads(line) for line in (out / "journal.jsonl").read_text().splitlines()]
    assert (out / "journal.jsonl").read_text().startswith(journal)
    assert resumed["evaluations"] == sum(record.get("stage", "main search") == "main search" for record in records)
    assert resumed["sources"][0]["position"] == pytest.approx(fresh["sources"][0]["position"], abs=1e-3)
    assert not (out / "earlier").exists()


def test_old_results_move_aside_whole_if_their_table_is_now_converted(tmp_path):
    """Version 0.2.0 took the km/h of this table as m/s. Only the small files of its results are kept here."""
    folder = shutil.copytree(STORED / "converted-table", tmp_path / "copy")
    out = folder / "results"
    old = {file.name: file.read_bytes() for file in out.iterdir()}
    result = run(folder / "study.toml", out=out, report=False)
    assert {name: (out / "earlier/1" / name).read_bytes() for name in old} == old
    assert result["objective"] < 0.1 * json.loads(old["result.json"])["objective"]
