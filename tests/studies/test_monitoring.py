"""Sources that come and go, from the study file to the log of events."""

import csv
import json
import shutil

import numpy as np
import pytest
from helpers import SHARED, needs_shared
from made_up_site import Leak, random_leaks, simulate, write
from monitoring import DAY, EXAMPLE, metec_releases, releases_of, score, seconds, unlisted_sources, without_candidates
from series import write_study
from study_runs import SQUARE, changed, solve, solve_by_command
from study_runs import simulate as simulate_study

from pdeopt import run
from pdeopt.cli.examples import examples
from pdeopt.errors import InputError

METEC = SHARED / "data/metec"


def made_up(seed, minutes, leaks):
    return simulate(np.random.default_rng(seed), minutes, leaks)


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))
    return file


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(examples()["monitoring"].parent, tmp_path / "site") / "study.toml"


def test_the_example(example, tmp_path, capsys):
    edit(example.with_name("equipment.csv"), "Tank", "=Tank")
    result = run(example, tmp_path / "out")
    events, mass, zero = result["events"], result["mass"], seconds(result["period"][0])
    assert [event["source"].strip("=") for event in events] == [leak.name for leak in EXAMPLE]
    for event, leak in zip(events, EXAMPLE, strict=True):
        minutes = [(seconds(event[key]) - zero) / 60 for key in ("start", "end")]
        assert minutes == pytest.approx([leak.first, leak.stop], abs=15)
        assert event["strength"] == pytest.approx(leak.rate, rel=0.4)
        assert event["strength_interval"][0] < leak.rate < event["strength_interval"][1]
        assert event["mass"] == pytest.approx(event["strength"] * np.ptp(minutes) / 60)
    assert [event["open"] for event in events] == [False, False, False, True]
    assert (result["verdict"], mass["unit"]) == ("explained", "kg")
    assert mass["total"] == pytest.approx(sum(entry["mass"] for entry in mass["by_source"]))
    assert any("'S5' was stuck" in note and "from 2024-06-03 09:58 UTC to" in note for note in result["notes"])
    assert "averaged over 10 minutes" in result["model"]
    out = " ".join(capsys.readouterr().out.split())
    assert "4 events from 2024-06-03 00:00 to 2024-06-04 00:00 (UTC)" in out and "Event 4 may still be going on" in out
    assert "Explained: 4 events" in out

    rows = list(csv.DictReader((tmp_path / "out/events.csv").read_text().splitlines()))
    assert [float(row["strength (kg/h)"]) for row in rows] == [event["strength"] for event in events]
    assert rows[0]["source"] == "'=Tank"
    site = np.load(tmp_path / "out/site.npz")
    assert site["series_fitted"].shape == (DAY, 8) and site["series_unseen"].shape == (DAY, 5)
    assert np.isnan(site["series_measured"]).sum(axis=0).tolist() == [0, 180, 0, 0, 180, 0, 0, 0]


def test_overlapping_leaks_are_found_and_none_where_there_is_none(tmp_path):
    site = made_up(200, 4 * DAY, random_leaks(np.random.default_rng(200), 4 * DAY, 4))
    found = score(solve(write(tmp_path, site)), releases_of(site), overlapping=True)
    assert min(found["right source"], found["interval holds"]) >= 0.85 * found["visible"] > 10
    assert found["false"] == 0
    site = made_up(201, 7 * DAY, [])
    for values in site.values, (5 * site.values).round() / 5:  # The second sensors resolve only 0.2 ppm.
        clean = solve(write(tmp_path, site._replace(values=values)))
        assert (clean["events"], clean["mass"]["total"], clean["verdict"]) == ([], 0, "explained")


def test_spikes_neither_hide_events_nor_make_any(tmp_path):
    site = made_up(1, DAY, EXAMPLE)
    site.values[250, 2], site.values[1200, 0], site.values[480] = 85000, 6200, 30  # None is a logger's code.
    result = solve(write(tmp_path, site))
    found = score(result, releases_of(site), overlapping=True)
    assert found["events"] == found["right source"] == found["within 2x"] == 4
    assert any("'S3'" in note and "1 reading" in note for note in result["notes"])


def test_a_column_that_counts_minutes_is_the_time(example):
    file = example.with_name("minutes.csv")
    rows = [line.split(",", 1)[1] for line in file.read_text().splitlines()]
    file.write_text("\n".join(f"{count},{row}" for count, row in zip(["minute", *range(DAY)], rows, strict=True)))
    result = solve(example)
    assert (result["period"], result["units"]["time"], len(result["events"])) == ([0, 60 * DAY], "s", 4)
    assert any("from 35880 s to 46680 s" in note for note in result["notes"])


def test_a_leak_runs_on_while_its_plume_passes_between_the_sensors(tmp_path):
    result = solve(write(tmp_path, made_up(6, 5 * DAY, [Leak(300, 5 * DAY, "Flare", 20)])))
    assert [(event["source"], event["open"]) for event in result["events"]] == [("Flare", True)]


def test_an_event_at_the_start_of_the_record_may_have_begun_earlier(tmp_path):
    run(write(tmp_path, made_up(1, 600, [Leak(0, 400, "Tank", 3)])), tmp_path / "out")
    assert "or earlier" in (tmp_path / "out/report.html").read_text()


def test_events_are_located_without_candidates(example, tmp_path):
    result = solve(without_candidates(example, tmp_path))
    found = score(result, releases_of(made_up(1, DAY, EXAMPLE)), overlapping=True)
    assert found["events"] == 4 and np.median(found["m off"]) < 8
    assert result["candidates"] == []


def test_an_event_that_no_candidate_explains(example):
    edit(example.with_name("equipment.csv"), "Compressor,-28,18,2\n", "")
    result = solve(example)
    (stranger,) = (event for event in result["events"] if event["source"] is None)
    assert stranger["position"][:2] == pytest.approx([-28, 18], abs=12)
    assert result["verdict"] == "unexplained" and "No candidate explains event" in result["warnings"][0]


@pytest.mark.parametrize("place", ["3000,0", "500000,4400000"])
def test_a_remote_candidate_is_unseen_and_hides_no_event(example, place):
    edit(example.with_name("equipment.csv"), "Flare,30,24", f"Flare,{place}")
    result = solve(example)
    assert [event["source"] for event in result["events"]] == [leak.name for leak in EXAMPLE]
    assert "Flare was unseen" in result["warnings"][0]


def test_a_weaker_leak_beside_a_stronger_one_is_an_event_of_its_own(tmp_path):
    leaks = [Leak(500, 1100, "Wellhead", 4.0), Leak(650, 950, "Separator", 0.8)]
    found = [len(solve(write(tmp_path, made_up(seed, DAY, leaks)))["events"]) for seed in range(8)]
    assert found.count(2) >= 6


def test_the_terminal_shows_the_end_of_a_long_log(example, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("pdeopt.report.terminal.MOST_EVENTS", 1)
    run(example, tmp_path / "out")
    table = capsys.readouterr().out.split("the last 1; events.csv has all")[1].split("Mass released")[0]
    assert "Wellhead" in table and "Tank" not in table


def test_an_unlisted_source_is_seldom_put_down_to_a_candidate_for_sure(tmp_path):
    results = [solve(write(tmp_path, site)) for site in unlisted_sources(np.random.default_rng(200), 8)]
    flagged = [None in [event["source"] for event in result["events"]] for result in results]
    assert [result["verdict"] == "unexplained" for result in results] == flagged and sum(flagged) >= 3
    others = [result for result, flag in zip(results, flagged, strict=True) if not flag]
    assert sum(any(event["probability"] > 0.9 for event in result["events"]) for result in others) <= 1
    assert any("does not list" in " ".join(result["warnings"]) for result in others)


def test_a_misaligned_vane_is_corrected_and_a_reversed_one_is_noticed(tmp_path):
    site = made_up(202, 2 * DAY, random_leaks(np.random.default_rng(202), 2 * DAY, 4))
    true, turned, backwards = (
        solve(write(tmp_path, site._replace(direction=(site.direction + angle) % 360))) for angle in (0, 8, 180)
    )
    assert turned["wind_correction"] - true["wind_correction"] == pytest.approx(-8, abs=2.5)
    assert backwards["verdict"] == "unexplained" and "wind.convention" in " ".join(backwards["warnings"])


def test_a_candidate_whose_plume_misses_the_sensors_is_unseen(tmp_path):
    site = made_up(203, 600, [])
    study = write(tmp_path, site._replace(direction=np.full(600, 270.0), speed=np.full(600, 4.0)))
    study.with_name("equipment.csv").write_text("name,x,y,height\nupwind,20,11,2\ndownwind,80,0,2\n")
    result = solve(study)
    assert {entry["source"]: entry["unseen"] for entry in result["mass"]["by_source"]} == {"upwind": 0, "downwind": 1}
    assert result["verdict"] == "undetermined" and "downwind was unseen" in result["warnings"][0]


def test_a_growing_record_keeps_its_closed_events(tmp_path):
    leaks = [*EXAMPLE[:3], Leak(1300, 1700, "Wellhead", 2.0), Leak(2200, 2500, "Flare", 5.0)]
    site, out = made_up(1, 2 * DAY, leaks), tmp_path / "out"
    first, again, grown = (run(write(tmp_path, site, minutes), out, report=False) for minutes in (1500, 1500, None))
    assert first["events"] == again["events"]
    assert [event["open"] for event in first["events"]] == [False, False, False, True]
    assert grown["events"][:3] == first["events"][:3]
    assert score(grown, releases_of(site), overlapping=True)["right source"] == len(grown["events"]) == 5
    assert seconds(grown["events"][3]["end"]) > seconds(first["period"][1]) + 3600
    assert not (out / "earlier").exists()

    # The kept events are read, and not found again. A log need not have a checksum.
    log = json.loads((out / "log.json").read_text())
    log["log"]["closed"][0]["rate"] = 123.0
    (out / "log.json").write_text(json.dumps({key: log[key] for key in log.keys() - {"checksum"}}))
    assert run(tmp_path / "study.toml", out, report=False)["events"][0]["strength"] == 123

    # A change to an old row makes it another record.
    site.direction[100] += 1
    assert run(write(tmp_path, site), out, report=False)["events"][0]["strength"] < 10
    assert (out / "earlier/1/events.csv").exists()

    # A damaged log is not used.
    log = json.loads((out / "log.json").read_text())
    log["log"]["closed"][0]["rate"] = 123.0
    for text in json.dumps(log), '{"format": 1, "log": 3':
        (out / "log.json").write_text(text)
        assert run(tmp_path / "study.toml", out, report=False)["events"][0]["strength"] < 10


def test_a_run_that_is_cut_short_goes_on(example, tmp_path):
    cut = run(example, tmp_path / "out", time_limit=1e-3)
    assert (cut["converged"], cut["verdict"]) == (False, "undetermined")
    assert len(run(example, tmp_path / "out", report=False)["events"]) == 4


MESH = {
    "mesh": {"box": SQUARE, "cells": [24, 24]},
    "physics": {"diffusivity": 0.02},
    "boundary": {"default": {"value": 0}},
    "wind": {"convention": "towards"},
    "sources": {"width": 0.04},
    "readings": {"file": "readings.csv"},
}


@pytest.fixture(scope="module")
def mesh_record(tmp_path_factory):
    """Source a has the strength 2 from t = 100 to 250, and b has 0.5 from 200 to 400. The wind swings and turns."""
    rng, angles, t = np.random.default_rng(0), np.arange(8) * np.pi / 4, np.repeat(np.arange(600), 8)
    columns = {"x": np.tile(0.5 + 0.38 * np.cos(angles), 600), "y": np.tile(0.5 + 0.38 * np.sin(angles), 600)}
    columns |= {"speed": np.ones(len(t)), "direction": 30.0 * ((t // 40 + rng.integers(0, 3, 600)[t]) % 12)}
    value = 1 + 0.05 * np.sin(t / 100 + 9 * columns["x"]) + 0.01 * rng.normal(size=len(t))
    for source, on in ([0.35, 0.4, 2], (t >= 100) & (t < 250)), ([0.65, 0.6, 0.5], (t >= 200) & (t < 400)):
        tables = changed(MESH, sources={"given": [source]})
        value += on * simulate_study(tmp_path_factory.mktemp("truth"), tables, columns).predicted
    return columns | {"t": t, "value": value}


def assert_mesh_events(result):
    numbers = np.array([[e["start"], e["end"], *e["position"], e["strength"]] for e in result["events"]])
    np.testing.assert_allclose(numbers[:, :2], [[100, 250], [200, 400]], atol=10)
    np.testing.assert_allclose(numbers[:, 2:4], [[0.35, 0.4], [0.65, 0.6]], atol=0.04)
    np.testing.assert_allclose(numbers[:, 4], [2, 0.5], rtol=0.2)


def test_on_a_mesh_without_candidates(tmp_path, mesh_record):
    assert_mesh_events(solve(write_study(tmp_path, changed(MESH, sources={"intermittent": True}), mesh_record)))


def test_on_a_split_mesh_with_candidates_and_binned_wind(tmp_path, mesh_record):
    (tmp_path / "places.csv").write_text("name,x,y\na,0.35,0.4\nb,0.65,0.6\nc,0.4,0.7\n")
    tables = changed(MESH, sources={"intermittent": True, "candidates": "places.csv"}, wind={"bin_degrees": 10})
    study = write_study(tmp_path, tables, mesh_record)
    result = solve_by_command(study, tmp_path / "out", "--ranks-per-solve", 2, ranks=2)
    assert_mesh_events(result)
    assert [event["source"] for event in result["events"]] == ["a", "b"]
    edit(tmp_path / "places.csv", "0.4,0.7", "1.4,0.7")
    with pytest.raises(InputError, match="row 4: candidate 'c' is outside"):
        solve(study)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("study.toml", "intermittent = true", "count = 1", '"drifting" needs sources.intermittent'),
        ("study.toml", "[readings]", '[readings]\nmisfit = "log"', "does not work with readings.misfit"),
        ("study.toml", "[sources]", "[sources]\nstrength = [-1, 1]", "strength that is not positive"),
        ("equipment.csv", "Tank,0,2,4", "Tank,0,2,-4", "row 5: candidate 'Tank' is below the ground"),
        ("minutes.csv", "time,", "label,", "needs a time in every row"),
        ("minutes.csv", "2024-06-03T00:05Z", "2004-06-03T00:05Z", "rows 7 and 1441 lie"),
    ],
)
def test_bad_input(example, file, old, new, message):
    edit(example.with_name(file), old, new)
    with pytest.raises(InputError, match=message):
        solve(example)


@needs_shared
def test_metec(tmp_path):
    found = score(solve(METEC / "study.toml"), metec_releases(METEC))
    assert found["found"] == 10 and found["right source"] >= 9 and found["false"] <= 1 and found["events"] <= 13
    assert min(found["within 2x"], found["interval holds"]) >= 8
    assert 1 / 1.3 < found["kg"] / found["true kg"] < 1.3
    anywhere = score(solve(without_candidates(METEC / "study.toml", tmp_path)), metec_releases(METEC))
    assert anywhere["found"] == 10 and np.median(anywhere["m off"]) < 8
