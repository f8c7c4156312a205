"""A results folder of each released format, in `stored/`, must open whole in every later release. Never edit them."""

import json
import shutil

import pytest
from helpers import CHECKOUT, pdeopt


@pytest.mark.parametrize("stored", sorted((CHECKOUT / "tests/stored").iterdir()), ids=lambda folder: folder.name)
def test_old_results_are_reported_and_resumed(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "copy")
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
