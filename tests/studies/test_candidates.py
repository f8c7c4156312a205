"""Steady sources that can lie only at candidates."""

import numpy as np
import pytest
from gaussian_plume import gaussian_plume
from helpers import SHARED, needs_shared
from open_air import chilbolton
from series import Series, columns_of, write_study
from study_runs import changed, solve

from pdeopt.errors import InputError

SERIES = Series(width=0.05)
PLACES = {"Pump": (0.3, 0.3), "Tank": (0.35, 0.65), "Valve": (0.6, 0.4), "Vent": (0.7, 0.72)}
POINTS = np.random.default_rng(0).uniform(0.08, 0.92, (30, 2))


def list_candidates(folder, places):
    header = ",".join(["name", *"xyz"[: len(next(iter(places.values())))]])
    rows = (",".join(map(str, [name, *place])) for name, place in places.items())
    (folder / "candidates.csv").write_text("\n".join([header, *rows]))
    return {"candidates": "candidates.csv", "region": None}


def on_a_mesh(folder, truth, count, places=PLACES, points=POINTS, series=SERIES, **changes):
    values = series.field(points, truth) + 0.005 * np.random.default_rng(1).standard_normal(len(points))
    tables = changed(series.study(24, count), sources=list_candidates(folder, places), **changes)
    return solve(write_study(folder, tables, columns_of(points, value=values)))


def probabilities(result):
    return {candidate["name"]: candidate["probability"] for candidate in result["candidates"]}


@pytest.mark.parametrize(
    ("count", "changes"),
    [
        ("auto", {}),
        (2, {"solver": {"route": "solved"}}),
        (2, {"physics": {"diffusivity": {"fit": [0.1, 0.8]}}}),
    ],
)
def test_the_leaking_candidates_are_named(tmp_path, count, changes):
    result = on_a_mesh(tmp_path, [[*PLACES["Tank"], 1.0], [*PLACES["Valve"], 0.5]], count, **changes)
    assert (result["verdict"], result["unlisted"]) == ("explained", [])
    assert [source["source"] for source in result["sources"]] == ["Tank", "Valve"]
    for source, strength in zip(result["sources"], (1.0, 0.5), strict=True):
        assert source["position"] == list(PLACES[source["source"]])
        assert source["probability"] > 0.95
        assert 0.85 * strength < source["strength_interval"][0] < strength < source["strength_interval"][1]
    assert max(probabilities(result)["Pump"], probabilities(result)["Vent"]) < 0.05


def test_every_candidate_may_leak(tmp_path):
    places = {name: PLACES[name] for name in ("Tank", "Valve")}
    result = on_a_mesh(tmp_path, [[*place, 1.0] for place in places.values()], "auto", places)
    assert [source["source"] for source in result["sources"]] == ["Tank", "Valve"]
    assert not any("larger count" in warning for warning in result["warnings"])


def test_noise_has_no_source_but_says_what_would_have_shown(tmp_path):
    result = on_a_mesh(tmp_path, [], "auto")
    assert (result["sources"], result["verdict"]) == ([], "explained")
    assert max(probabilities(result).values()) < 0.05
    assert all(0 < candidate["smallest_seen"] < 0.1 for candidate in result["candidates"])


def test_mirror_images_share_the_probability(tmp_path):
    places, line = {"North": (0.4, 0.7), "South": (0.4, 0.3), "Far": (0.8, 0.8)}, np.linspace(0.1, 0.9, 12)
    points, series = np.c_[line, np.full(12, 0.5)], Series(width=0.05, velocity=(1.0, 0.0))
    result = on_a_mesh(tmp_path, [[0.4, 0.7, 1.0]], 1, places, points, series)
    assert result["verdict"] == "undetermined"
    assert probabilities(result) == pytest.approx({"North": 0.5, "South": 0.5, "Far": 0}, abs=0.15)
    assert any("with a probability of only" in warning for warning in result["warnings"])


@pytest.mark.parametrize(("count", "listed"), [(1, []), ("auto", [[*PLACES["Pump"], 1.0]])])
def test_a_source_that_is_no_candidate_is_noticed(tmp_path, count, listed):
    result = on_a_mesh(tmp_path, [[0.52, 0.8, 1.0], *listed], count)
    assert result["verdict"] == "unexplained"
    assert "sources.candidates may lack a source near (0.5" in result["causes"][0]
    (unlisted,) = result["unlisted"]
    np.testing.assert_allclose([*unlisted["position"], unlisted["strength"]], [0.52, 0.8, 1.0], atol=0.05)
    assert [name for name, p in probabilities(result).items() if p > 0.05] == ["Pump"] * len(listed)


@pytest.mark.parametrize(
    ("places", "count", "message"),
    [
        ({"In": (0.5, 0.5), "Out": (1.2, 0.5)}, 1, "row 3: candidate 'Out' is outside the mesh"),
        ({"A": (0.5, 0.5), "B": (0.5, 0.5)}, 1, "row 3: candidate 'B' is at the same place as 'A'"),
        ({"A": (0.5, 0.5)}, 2, "sources.count = 2, but the table of candidates has only 1"),
    ],
)
def test_impossible_candidates_are_refused(tmp_path, places, count, message):
    with pytest.raises(InputError, match=message):
        on_a_mesh(tmp_path, [], count, places)


@pytest.mark.parametrize("is_listed", [True, False])
def test_candidates_in_the_open_air(tmp_path, is_listed):
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 8, endpoint=False)
    points = np.tile(np.c_[60 * np.cos(angles), 60 * np.sin(angles), np.full(8, 2)], (60, 1))
    towards, leak = np.repeat(np.linspace(0, 354, 60), 8), (20, -15, 1)
    values = gaussian_plume(points, np.array(leak), 3.0, np.radians(towards), 0.2, "D") * 1e6 / 3600
    places = {"Flare": (-25, 20, 4), "Pump": (0, 10, 2), "Tank": (-15, -25, 3)} | ({"Well": leak} if is_listed else {})
    tables = {
        "atmosphere": {},
        "wind": {"convention": "anticlockwise-from-x", "speed": 3.0, "sigma_theta": 11.5},
        "sources": {"count": 1, "candidates": list_candidates(tmp_path, places)["candidates"]},
        "readings": {"file": "readings.csv", "unit": "mg/m3"},
    }
    columns = columns_of(points, direction=towards, value=values * rng.lognormal(0, 0.2, len(values)))
    result = solve(write_study(tmp_path, tables, columns))
    if is_listed:
        (source,) = result["sources"]
        assert (result["verdict"], source["source"], source["position"]) == ("explained", "Well", list(leak))
        assert source["probability"] > 0.95
        assert source["strength_interval"][0] < 1 < source["strength_interval"][1]
    else:
        assert result["verdict"] == "unexplained"
        np.testing.assert_allclose(result["unlisted"][0]["position"][:2], leak[:2], atol=5)


@needs_shared
def test_chilbolton_names_its_release(tmp_path):
    tables, _ = chilbolton(SHARED / "data", "1", tmp_path)
    frames = np.genfromtxt(SHARED / "data/chilbolton/truth.csv", delimiter=",", skip_header=1)
    listed = list_candidates(tmp_path, {f"Frame {row[0]:.0f}": row[1:4] for row in frames})
    result = solve(write_study(tmp_path, changed(tables, sources=listed | {"count": 1})))
    assert [source["source"] for source in result["sources"]] == ["Frame 1"]
    assert (result["verdict"], result["warnings"]) == ("explained", [])
