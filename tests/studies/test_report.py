"""The report as a client gets it: on a screen, on paper, and figure by figure."""

import json
import shutil
from itertools import combinations

import made_up_site
import numpy as np
import pytest
from browser import browse, printed
from helpers import CHECKOUT
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.dates import num2date
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from table_helpers import case_of

from pdeopt import run
from pdeopt.report import Results, dates, render_page, render_summary
from pdeopt.report.fonts import USUAL, families_for
from pdeopt.report.maps import draw_plan
from pdeopt.report.page import without_folders
from pdeopt.report.states import colour_scales
from pdeopt.report.timeline import draw_timeline
from pdeopt.report.wind_rose import wind_shares
from pdeopt.workflows.description import describe_mesh_study
from pdeopt.workflows.site_arrays import site_arrays

BOX = np.array([[-50, -50], [50, 50]])
POINTS = "sensor,x,y,value\nB,-5,0,1\nA,5,0,2\n"


@pytest.fixture(scope="module")
def monitored(tmp_path_factory):
    """The results folder of a day with two leaks. The table's times are two hours ahead of UTC."""
    folder = tmp_path_factory.mktemp("monitored")
    leaks = [made_up_site.Leak(200, 500, "Tank", 4.0), made_up_site.Leak(900, 1200, "Wellhead", 2.0)]
    study = made_up_site.write(folder, made_up_site.simulate(np.random.default_rng(0), 1440, leaks))
    (folder / "minutes.csv").write_text((folder / "minutes.csv").read_text().replace("Z,", ","))
    study.write_text(study.read_text() + 'timezone = "Europe/Berlin"\n')
    run(study, out=folder / "out", quiet=True)
    return folder / "out"


def drawn(draw, picture, result):
    FigureCanvasAgg(figure := Figure())
    draw(figure, picture, result)
    figure.canvas.draw()
    return figure


def test_a_browser_shows_the_answer_first_and_folds_the_record_away(monitored, tmp_path):
    document, pixels = browse(monitored / "report.html", tmp_path)
    shown, folded = document.split("<details>")
    parts = [
        "3 June 2024, 00:00",
        "<strong>Explained:",
        "2 events",
        "The site",
        "The wind",
        "Timeline",
        "The model and",
    ]
    assert sorted(parts, key=shown.index) == parts
    assert str(monitored.parent) not in shown
    assert str(monitored.parent / "equipment.csv") in folded
    for colour in "d7263d", "7b3fb5", "c9ced6", "2f95e8":  # events, candidates, unseen times, fitted readings
        assert (np.abs(pixels - list(bytes.fromhex(colour))) < 12).all(axis=2).sum() > 50


def test_the_printed_report_has_whole_tables_and_no_record(monitored, tmp_path):
    sheets = printed(monitored / "report.html", tmp_path)
    assert 3 <= len(sheets) <= 4
    assert all(part in sheets[0] for part in ("Explained: 2 events", "Mass released, by source", "time unseen"))
    assert any("Timeline" in sheet and "Grey marks the times" in sheet for sheet in sheets)
    assert not any("SHA-256" in sheet or "linear solves" in sheet for sheet in sheets)


def test_the_plan_names_everything_apart_and_has_a_true_scale(monitored):
    results = Results.read(monitored)
    (axes,) = drawn(draw_plan, results.picture, results.result).axes
    texts = {text.get_text(): text.get_window_extent() for text in axes.texts}
    assert texts.keys() == {*made_up_site.CANDIDATES, *(f"S{i}" for i in range(1, 9)), "1", "2", "N", "20 m"}
    assert not any(first.overlaps(second) for first, second in combinations(texts.values(), 2))
    pixels = axes.transData.transform([[0, 0], [20, 20]])
    np.testing.assert_allclose(np.diff(pixels, axis=0), axes.lines[0].get_window_extent().width, rtol=1e-6)
    without = {key: array for key, array in results.picture.items() if key != "north"}
    assert "N" not in [text.get_text() for text in drawn(draw_plan, without, results.result).axes[0].texts]


def test_the_timeline_has_each_event_in_its_lane_on_the_local_clock(monitored):
    results = Results.read(monitored)
    _, lanes, *sensors = drawn(draw_timeline, results.picture, results.result).axes
    assert (len(sensors), sensors[-1].get_xlabel()) == (8, "time (UTC+02:00)")
    for bar, event in zip(lanes.patches, results.result["events"], strict=True):
        (start, low), (_, high) = bar.get_xy().min(axis=0), bar.get_xy().max(axis=0)
        assert lanes.get_yticklabels()[round((low + high) / 2)].get_text() == event["source"]
        assert f"{num2date(start + 1e-6):%Y-%m-%dT%H:%M}" == event["start"][:16]


def test_the_wind_rose_counts_calms_and_leaves_gaps_out():
    speed, bearing = np.array([1, 1, 3, 0, np.nan, 2]), np.array([355, 5, 90, np.nan, 10, np.nan])
    limits, shares = wind_shares(speed, bearing)
    assert (shares[np.searchsorted(limits, 1, "right") - 1, 0], shares[-1, 4], shares.sum()) == (0.5, 0.25, 0.75)


@pytest.mark.parametrize(
    ("convention", "bearings", "has_north"),
    [
        ("from", [12, 18, 100], True),
        ("towards", [192, 198, 280], True),
        ("anticlockwise-from-x", [258, 252, 170], False),
    ],
)
def test_the_wind_and_the_dates_are_those_before_binning(tmp_path, convention, bearings, has_north):
    rows = [(0, 2, 12), (1, 4, 18), (2, 3, 100), (3, 3, 100)]
    table = "time,x,y,speed (m/s),direction,value\n" + "".join(
        f"2024-05-01 0{h}:00,0,0,{u},{d},1\n" for h, u, d in rows
    )
    arrays = site_arrays(case_of(tmp_path, table, (None, {"convention": convention, "bin_degrees": 90})), BOX)
    np.testing.assert_allclose([arrays["wind_speed"][:3], arrays["wind_from"][:3]], [[2, 4, 3], bearings], rtol=1e-5)
    assert ("north" in arrays, arrays["wind_unit"]) == (has_north, "m/s")
    assert dates.period(arrays) == "1 May 2024, 00:00 to 1 May 2024, 03:00"


def test_a_map_has_its_own_north_and_scale(tmp_path):
    def arrays(crs, x, y):
        mesh = {"box": [[x - 50, y - 50], [x + 50, y + 50]]}
        return site_arrays(case_of(tmp_path, POINTS, site={"crs": crs}, mesh=mesh), np.array(mesh["box"]))

    at_60_degrees = arrays("EPSG:3857", 0, 8_399_738)
    assert at_60_degrees["ground_length"] == pytest.approx(0.5, rel=0.01)
    assert at_60_degrees["sensor_at"].tolist() == [1, 0]
    east_of_the_meridian = arrays("EPSG:32631", 667_295, 6_655_205)  # 6° E, 60° N: 3° sin 60° from the grid's north
    assert np.degrees(np.arctan2(*east_of_the_meridian["north"])) == pytest.approx(-2.6, abs=0.05)


def test_the_model_is_described_in_the_numbers_that_the_user_wrote(tmp_path):
    tables = {"site": {"crs": "EPSG:3857"}, "mesh": {"box": [[0, 8e6], [99, 8e6 + 99]]}, "units": {"length": "m"}}
    boundary = {"xmin": {"value": 2}}
    text = describe_mesh_study(case_of(tmp_path, (POINTS, {"misfit": "robust"}), boundary=boundary, **tables), 2)
    for part in "diffusivity is 5 m²/s", "deviation of 3 m", "held at 2 at xmin", "discount outliers":
        assert part in text


def test_rounding_errors_do_not_show_as_coordinates(tmp_path):
    out = shutil.copytree(CHECKOUT / "tests/stored/format-1/results", tmp_path / "out")
    result = json.loads((out / "result.json").read_text())
    result["next_sensor"]["position"] = [-5.684e-14, 2.2e-16]
    result["sources"][0] |= {"position": [-5.684e-14, 0.5], "position_std": [0.01, 0], "position_interval": []}
    (out / "result.json").write_text(json.dumps(result))
    for text in render_summary(Results.read(out)), render_page(Results.read(out)):
        assert "help most at (0, 0)" in text
        assert "source at (0, 0.5)" in text
        assert "e-14" not in text


def test_an_undetermined_answer_need_not_name_an_open_parameter():
    results = Results.read(CHECKOUT / "tests/stored/format-1/results")
    results.result.update(verdict="undetermined", undetermined=[], alternatives=[])
    assert "Undetermined: the readings leave the answer open" in render_summary(results)


@pytest.mark.filterwarnings("error")
def test_any_text_stays_text_on_the_page_and_at_the_terminal():
    results, text = Results.read(CHECKOUT / "tests/stored/format-1/results"), "<i>\x1b[2J\n$\\frac{ 传感器"
    results.result.update(title=text, notes=[text], units={"length": text}, candidates=[])
    results.result["sources"][0] |= {"source": text, "probability": 0.5}
    results.picture["names"] = np.array([text] * len(results.picture["names"]))
    summary = render_summary(results)
    assert "\x1b" not in summary and summary.count("<i> [2J $\\frac{ 传感器") >= 5
    assert "<i>" not in render_page(results)


def test_a_letter_that_the_usual_font_lacks_comes_from_another():
    """Matplotlib ships a font with this circled letter."""
    usual, other = families_for("Tank Ⓐ")
    assert usual == USUAL and get_font(findfont(other)).get_char_index(ord("Ⓐ"))


def test_designs_share_a_colour_scale_unless_one_would_be_illegible():
    wide, half, narrow, uniform = np.array([[0, 100], [0, 50], [1, 2], [40, 40 + 1e-12]])
    assert colour_scales([wide, half, narrow, uniform]) == [(0, 100), (0, 100), (1, 2), (0, 100)]
    assert colour_scales([np.full(2, np.nan)]) == [(0, 1)]


@pytest.mark.parametrize("given", ["/data/my site/r.csv", "my site/r.csv", "../my site/r.csv", "r.csv"])
def test_notes_name_a_file_without_its_folder(given):
    result = {"inputs": [{"path": "/data/my site/r.csv"}]}
    assert without_folders(f"{given}, row 3: 5 m/s in {given}", result) == "r.csv, row 3: 5 m/s in r.csv"
