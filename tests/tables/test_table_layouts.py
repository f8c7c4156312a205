"""Long and wide tables, wind, time, detection limits and geography."""

import json
import re

import numpy as np
import pytest
from helpers import SHARED, needs_shared
from pydantic import ValidationError
from table_helpers import WIND, listed, load

from pdeopt.errors import InputError
from pdeopt.formula import Formula
from pdeopt.readings import geojson, write_readings
from pdeopt.readings.frame import Frame
from pdeopt.readings.wind import open_profile, wind_constants
from pdeopt.study.data_sections import SiteSection, WindSection


def csv(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


@pytest.mark.parametrize("wind", [{}, {"bin_degrees": 45}])
def test_shuffled_rows_and_the_wide_layout_give_the_same_readings(tmp_path, wind):
    rng = np.random.default_rng(1)
    places, winds, values = rng.random((3, 2)), rng.random((40, 2)) * [5, 360], rng.random((40, 3))
    long = [(f"s{j}", *places[j], *winds[i], values[i, j]) for i, j in np.ndindex(40, 3)]
    (tmp_path / "s.csv").write_text(csv("ID,x,y", [(f"s{j}", *places[j]) for j in (2, 0, 1)]))
    (tmp_path / "w.csv").write_text(csv("time,speed,direction", [(i, *winds[i]) for i in rng.permutation(40)]))
    keys = {"variables": WIND, "wind": {"convention": "from", **wind}}
    joined = keys | {"wind": keys["wind"] | {"file": "w.csv"}, "sensors": "s.csv"}
    first = load(tmp_path, csv("sensor,x,y,speed,direction,value", long), **keys)
    for other in [
        load(tmp_path, csv("sensor,x,y,speed,direction,value", rng.permutation(long)), **keys),
        load(tmp_path, csv("speed,direction,S0 (ppm),s 1,s2", np.hstack([winds, values])), sensors="s.csv", **keys),
        load(
            tmp_path, csv("t,sensor,value", [(i + 0.5, f"S{j}", values[i, j]) for i, j in np.ndindex(40, 3)]), **joined
        ),
    ]:
        assert (other.conditions, other.names) == (first.conditions, first.names)
        assert np.array_equal(other.start, first.start)
        assert sorted(listed(other)) == sorted(listed(first))


@pytest.mark.parametrize("ends", ["x,y,x2,y2", "x0_m,y0_m,x1_m,y1_m", "X1,Y1,X2,Y2", "start x,start y,end x,end y"])
def test_beams_and_points_share_a_table(tmp_path, ends):
    readings = load(tmp_path, f"{ends},value\n1,2,3,4,9\n5,6,,,9")
    assert np.hstack([readings.start, readings.end]).tolist() == [[1, 2, 3, 4], [5, 6, 5, 6]]


def test_the_sensor_table_and_the_readings_must_agree(tmp_path):
    (tmp_path / "s.csv").write_text("sensor,x,y,sigma\nnorth,1,2,0.5\nsouth,3,4,2")
    readings = load(tmp_path, "t,north\n1,5\n2,\n3,6", sensors="s.csv")
    assert (readings.weight.tolist(), readings.absolute) == ([4, 4], True)
    assert re.search(r"s.csv, row 3: left out.*\n.*r.csv, row 3: 1 reading left out", "\n".join(readings.notes))
    with pytest.raises(InputError, match=r"row 3: sensor is 'suoth'.*did you mean 'south'"):
        load(tmp_path, "sensor,value\nnorth,1\nsuoth,2", sensors="s.csv")
    (tmp_path / "s.csv").write_text("sensor,x,y\nnorth,1,2\nnorth,3,4")
    with pytest.raises(InputError, match=r"s.csv, row 3: .*listed twice"):
        load(tmp_path, "t,north\n1,5", sensors="s.csv")


def test_a_formulas_missing_column_says_where_it_is_needed(tmp_path):
    with pytest.raises(InputError, match=r"no column 'speed' for study.toml: physics.decay \(did you mean 'sped'"):
        load(tmp_path, "x,y,value,sped\n1,2,3,4", variables=["speed"])


def test_readings_below_detection_hold_their_limit(tmp_path):
    text = "x,y,detected,value\n1,1,1,0.5\n1,1,1,<0.3\n1,1,0,\n1,1,,ND\n1,1,yes,0.01\n1,1,1,\n1,1,1,<LOD"
    readings = load(tmp_path, text, detection_limit=0.1)
    assert readings.value.tolist() == [0.5, 0.3, 0.1, 0.1, 0.1, 0.1]
    assert readings.below.tolist() == [False] + [True] * 5
    assert readings.rows.tolist() == [2, 3, 4, 5, 6, 8]


@pytest.mark.parametrize(
    ("convention", "expected"),
    [("from", (-1, -(3**0.5))), ("towards", (1, 3**0.5)), ("anticlockwise-from-x", (3**0.5, 1))],
)
def test_wind_conventions(convention, expected):
    wind = wind_constants(WindSection(convention=convention, speed=2, direction=30), Frame(), None)
    assert (wind["wind_x"], wind["wind_y"]) == pytest.approx(expected)


def test_wind_is_never_guessed(tmp_path):
    with pytest.raises(ValidationError, match="say what a direction means"):
        WindSection(speed=2, direction=30)
    with pytest.raises(InputError, match="'deg magnetic', which is not a known unit"):
        load(tmp_path, "x,y,value,speed,direction (deg magnetic)\n1,2,3,4,1", wind={"convention": "from"})
    with pytest.raises(InputError, match="no readings to take the column 'direction'"):
        wind_constants(WindSection(convention="from", speed=2), Frame(), None)


def test_a_bin_across_north_has_the_weighted_mean_and_the_harmonic_speed(tmp_path):
    rows = [(1, 357, 1, 10), (3, 3, 0.5, 20), (2, 90, 1, 7), (0, 0, 1, 7)]
    text = csv("speed,direction,sigma,value,x,y", [(*row, 0, 0) for row in rows])
    readings = load(tmp_path, text, variables=WIND, wind={"convention": "from", "bin_degrees": 10, "min_count": 2})
    assert listed(readings)[0][3:] == pytest.approx((1.5, 0, -1.5, 18))
    assert readings.weight.tolist() == [5]
    assert re.search(r"row 5: .*calm.*\n.*row 4: .*min_count", "\n".join(readings.notes))


def test_a_profile_gives_back_its_constants_and_its_speeds(tmp_path):
    z = np.array([0.5, 2, 8])
    speed = 0.3 / 0.4 * np.log(z / 1e-3)
    (tmp_path / "p.csv").write_text(csv("height (m),wind speed", zip(z, speed, strict=True)))
    wind = WindSection.model_validate({"convention": "from", "direction": 270, "profile": "p.csv"}, context=tmp_path)
    constants = wind_constants(wind, Frame(), open_profile(wind, []))
    assert (constants["u_star"], constants["z0"]) == pytest.approx((0.3, 1e-3))
    assert Formula(wind.velocity(3)[0]).at(constants, np.outer(z, [0, 0, 1])) == pytest.approx(speed, rel=1e-3)


def test_steady_readings_in_a_gap_of_the_wind_record_are_left_out(tmp_path):
    (tmp_path / "w.csv").write_text("t,speed,std\n10,1,9\n20,2,9\n30,,9\n90,4,9")
    text = csv("t,x,y,value", [(t, 0, 0, t) for t in (5, 10, 25, 35, 60, 95)])
    readings = load(tmp_path, text, variables=["speed"], wind={"convention": "from", "direction": 0, "file": "w.csv"})
    assert [reading[3:] for reading in listed(readings)] == [(1, 10), (2, 25), (4, 95)]
    assert not readings.absolute


@pytest.mark.parametrize(("timed", "message"), [(False, "speed is blank. That leaves no"), (True, "as on every row")])
def test_a_wind_column_that_is_all_blank_is_refused(tmp_path, timed, message):
    (tmp_path / "w.csv").write_text("t,speed,direction\n1,,5\n2,,5")
    with pytest.raises(InputError, match=message):
        load(tmp_path, "t,x,y,value\n1,0,0,1", wind={"convention": "from", "file": "w.csv"}, timed=timed)


def test_the_schedule_follows_the_wind_between_readings(tmp_path):
    (tmp_path / "w.csv").write_text("t,speed\n-20,9\n-10,1\n10,2\n20,2\n30,\n40,1\n99,7")
    wind = {"convention": "from", "direction": 0, "file": "w.csv"}
    readings = load(tmp_path, "t,x,y,value\n50,0,0,1\n35,0,0,1\n-1,0,0,1", variables=["speed"], wind=wind, timed=True)
    assert readings.conditions == [{"speed": 1}, {"speed": 2}]
    assert readings.schedule == [(0, 0), (10, 1), (40, 0)]
    assert (readings.time.tolist(), readings.condition.tolist()) == ([50, 35], [0, 1])
    with pytest.raises(InputError, match=r"row 3: speed is '2', but row 2 has another value for the same time"):
        load(tmp_path, "t,x,y,speed,value\n1,0,0,1,1\n1,1,1,2,1", variables=["speed"], timed=True)


def test_simulated_readings_load_in_the_same_study(tmp_path):
    text = "time,x,y,x2,y2,U,Dir (deg),k\n2024-01-01 0:10,1,2,3,4,2,350,1\n2024-01-01 0:20,5,6,,,3,10,2"
    wind = {"convention": "from", "speed": "U"}
    keys = {"variables": [*WIND, "k"], "wind": wind, "timed": True, "start": "2024-01-01"}
    plan = load(tmp_path, text, values=False, **keys)
    write_readings(tmp_path / "out.csv", plan, np.array([0.1, 1 / 3]), sigma=0.5)
    again = load(tmp_path, (tmp_path / "out.csv").read_bytes(), **keys)
    assert (again.conditions, again.schedule, again.end.tolist()) == (plan.conditions, plan.schedule, plan.end.tolist())
    assert (again.time.tolist(), again.value.tolist(), again.weight.tolist()) == ([600, 1200], [0.1, 1 / 3], [4, 4])


@pytest.mark.parametrize(
    ("site", "position"),
    [({"crs": "EPSG:32631"}, (500_000, 110.530)), ({"origin": {"latitude": 0, "longitude": 3}}, (0, 110.574))],
)
def test_latitude_and_longitude_in_and_out(tmp_path, site, position):
    """A thousandth of a degree north of the equator is 110.574 m, which UTM scales by 0.9996."""
    readings = load(tmp_path, "sensor,Lat,Long,value\n<A>,0.001,3,1", site=site)
    assert readings.start[0] == pytest.approx(position, abs=1e-3)
    clockwise = position + np.array([[0, 0], [0, 1], [1, 0]])
    found = geojson(SiteSection(**site), [{"position": position, "strength": 2}], [clockwise], readings)
    source, region, sensor = json.loads(json.dumps(found))["features"]
    for feature in source, sensor:
        assert feature["geometry"]["coordinates"] == pytest.approx([3, 0.001], abs=1e-8)
    assert (source["properties"]["strength"], sensor["properties"]["name"]) == (2, "<A>")
    a, b, c, last = np.array(region["geometry"]["coordinates"][0])
    assert np.array_equal(a, last)
    assert np.linalg.det([b - a, c - a]) > 0


@pytest.mark.parametrize(("crs", "message"), [("EPSG:4326", "not a map projection"), ("UTM", "not a known system")])
def test_a_site_needs_a_projection(crs, message):
    with pytest.raises(ValidationError, match=message):
        SiteSection(crs=crs)


@needs_shared
@pytest.mark.parametrize("release", ["1", "2", "3and4"])
def test_raw_chilbolton_files_give_the_prepared_tables(tmp_path, release):
    folder = SHARED / "data/chilbolton"
    prepared = load(tmp_path, (folder / f"release_{release}.csv").read_bytes(), variables=WIND)
    wind = {"convention": "anticlockwise-from-x", "bin_degrees": 10, "min_count": 3}
    keys = {"sensors": str(folder / "raw/beams.csv"), "select": "beam2 > 0", "variables": WIND, "wind": wind}
    raw = load(tmp_path, (folder / f"raw/source_{release}.csv").read_bytes(), **keys)

    def numbers(readings):
        rows = np.column_stack([[row[1:] for row in listed(readings)], readings.end[readings.place], readings.weight])
        return rows[np.lexsort([readings.sensor, readings.condition])]

    assert numbers(raw) == pytest.approx(numbers(prepared), abs=2e-4)


@needs_shared
def test_prairie_grass_keeps_its_blanks_as_below_detection(tmp_path):
    folder = SHARED / "data/prairie_grass"
    keys = {"columns": {"value": "so2"}, "detection_limit": 0.02, "select": "(bearing >= 330) + (bearing <= 20)"}
    wind = {"convention": "from", "direction": 175.5, "profile": str(folder / "run21_wind.csv")}
    arcs = (folder / "run21_arcs.csv").read_bytes()
    readings = load(tmp_path, arcs, dim=3, variables=["u_star", "z0"], wind=wind, **keys)
    assert (len(readings.value), (~readings.below).sum()) == (155, 74)
    assert readings.conditions == [pytest.approx({"u_star": 0.456, "z0": 0.0093}, rel=2e-3)]
