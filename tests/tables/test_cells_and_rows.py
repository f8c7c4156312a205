"""What loggers write in place of a number, the choice of rows, and formats other than text."""

from datetime import UTC, datetime

import pytest
from table_helpers import case_of, listed, load

from pdeopt.errors import InputError
from pdeopt.formula import Formula, Selection
from pdeopt.tables.arrow import pa


def column(*cells):
    return "x,y,value\n" + "".join(f"1,2,{cell}\n" for cell in cells)


@pytest.mark.parametrize("cell", ["M", "MM", "No Data", "---", "***", -7999, -6999, "-999.990", -8888, 9999, 1e20])
def test_the_usual_marks_of_no_value_need_no_key(tmp_path, cell):
    case = case_of(tmp_path, column(1900, cell, 2100))
    assert case.readings.value.tolist() == [1900, 2100]
    assert "row 3: 1 reading left out" in case.readings.notes[-1]
    assert isinstance(cell, str) or "is no value" in case.interpretation


def test_a_code_among_values_of_its_size_was_measured(tmp_path):
    assert load(tmp_path, column(-7999, -8200, 9999, 9500)).value.tolist() == [-7999, -8200, 9999, 9500]
    assert load(tmp_path, column(1, -7999), missing=[]).value.tolist() == [1, -7999]


def test_missing_takes_any_other_mark(tmp_path):
    assert load(tmp_path, column(1, "Off", -1, 77, -9999), missing=["off", -1, "77"]).value.tolist() == [1]
    with pytest.raises(InputError, match=r"row 3: value is 'Off', .*missing = "):
        load(tmp_path, column(1, "Off"))


def test_words_for_the_wind(tmp_path):
    winds = ["2,WSW", "2,north-east", "2,VRB", "Calm,", "0.2,CALM", "2,999", "99.9,10", "2,n", "M,10"]
    text = "speed,direction,x,y,value\n" + "".join(f"{wind},1,2,3\n" for wind in winds)
    carried = case_of(tmp_path, text, (None, {})).readings.carried
    assert list(zip(*carried.values(), strict=True)) == [(2, 247.5), (2, 45), (0, 0), (0, 0), (2, 0)]
    with pytest.raises(InputError, match="'WSW', a point of the compass"):
        case_of(tmp_path, text, (None, {"convention": "anticlockwise-from-x"}))


@pytest.mark.parametrize("cells", ["No Data,No Data", ",", "0,0", "-9999,-9999"])
def test_a_row_without_a_fix_is_left_out(tmp_path, cells):
    site = {"origin": {"latitude": 48, "longitude": -11}}
    readings = load(tmp_path, f"lat,lon (°W),value\n{cells},1\n48,11,2", site=site)
    assert listed(readings) == [("S1", pytest.approx(0, abs=1e-6), pytest.approx(0, abs=1e-6), 2)]


def test_closing_text_is_skipped_whatever_it_starts_with(tmp_path):
    assert load(tmp_path, column(1, 2) + "\n-----BEGIN-----\n9bFl\n+3w5\n-----END-----\n").value.tolist() == [1, 2]
    with pytest.raises(InputError, match="row 4: y is blank"):
        load(tmp_path, column(1) + "checked\n9\n1,2,3")


def test_a_valves_position_is_its_sensors_name(tmp_path):
    (tmp_path / "s.csv").write_text("sensor,x,y\n1,0,0\n2,5,5")
    text = "sensor,value\n1.000E+00,7\n1.5E+00,8\n2.000E+00,9"
    assert listed(load(tmp_path, text, sensors="s.csv", select="sensor in (1, 2)")) == [("1", 0, 0, 7), ("2", 5, 5, 9)]
    with pytest.raises(InputError, match=r"row 3: sensor is '1\.5E\+00', which is not in"):
        load(tmp_path, text, sensors="s.csv")


@pytest.mark.parametrize(
    ("select", "values"),
    [
        ("valve == 1", [1, 3]),
        ("valve != 1", [2]),
        ('flag == "O"', [1, 2]),
        ("flag != 'O'", [3, 4]),
        ('flag == "a^  b" or valve == 2 and value < 2', [3]),
        ('not (flag in ["O", ""])', [3]),
        ("valve not in (2, 3) and 1 < value <= 3", [3]),
        ("(valve > 1) + (value > 3)", [2, 4]),
    ],
)
def test_select(tmp_path, select, values):
    text = "x,y,value,valve,flag\n0,0,1,1,O\n0,0,2,2,O\n0,0,3,1,a^  b\n0,0,4,,"
    assert load(tmp_path, text, select=select).value.tolist() == values


@pytest.mark.parametrize(
    "text", ['"a" == "a"', 'a + "b"', "a is 1", "a in b", "a.b == 1", "a in []", "not " * 200 + "a"]
)
def test_a_selection_holds_nothing_else(text):
    with pytest.raises(InputError):
        Selection(text)


def test_logic_is_for_selections_alone():
    with pytest.raises(InputError, match="not mathematics"):
        Formula("x == 1")


@pytest.mark.parametrize("times", [(0, 10, 2, 12), (0, 10, 0, 10)])
def test_a_wind_table_of_several_stations_asks_which(tmp_path, times):
    wind = "Station ID,t,speed,direction\nA,{},1,0\nA,{},2,0\nB,{},8,0\nB,{},9,0".format(*times)
    readings = "t,x,y,value\n3,0,0,1\n13,0,0,1"
    with pytest.raises(InputError, match=r"""'Station ID' holds several .* select = 'station_id == "A"'"""):
        case_of(tmp_path, readings, wind)
    chosen = case_of(tmp_path, readings, (wind, {"select": 'station_id == "A"'}))
    assert chosen.readings.carried["speed"].tolist() == [1, 2]


def test_one_wind_may_be_repeated_for_each_sensor(tmp_path):
    text = "sensor,t,x,y,value,speed,direction\nA,0,0,0,1,1,0\nB,0,1,1,1,1,0\nA,9,0,0,1,2,0\nB,9,1,1,1,2,0"
    assert case_of(tmp_path, text, text).readings.carried["speed"].tolist() == [1, 1, 2, 2]


def test_parquet(tmp_path):
    from pyarrow import parquet

    columns = {
        "sensor": pa.array(["A", "B", "A"]).dictionary_encode(),
        "time": pa.array([datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (1, 2, 3)], pa.timestamp("ns", "+02:00")),
        "x": [1, 2, 1],
        "y": pa.array([0.1, 0.2, 0.1], pa.float32()),
        "value": [1.234, None, float("nan")],
        "ok": [True, True, False],
        "spectrum": [[1], [2], []],
    }
    parquet.write_table(pa.table(columns), path := tmp_path / "t")
    readings = load(tmp_path, path.read_bytes(), timed=True, start="2024-01-01T00:00Z", select="ok")
    assert (listed(readings), readings.time.tolist()) == ([("A", 1, 0.1, 1.234)], [3600])


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (b"CDF\x01\0\0", "NetCDF"),
        (b"\x89HDF\r\n", "NetCDF"),
        (b"25, 1001, V02_2016\r\n", "ICARTT"),
        (b"31 2110\n", "NASA Ames"),
        (b"PAR1", "not a readable Parquet"),
    ],
)
def test_formats_that_are_not_read_are_named(tmp_path, start, name):
    with pytest.raises(InputError, match=name):
        load(tmp_path, start + column(1).encode())
