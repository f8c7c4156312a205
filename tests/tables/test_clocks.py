"""Zones, the forms of a time, and the periods that times stand for."""

import numpy as np
import pytest
from table_helpers import case_of

from pdeopt.errors import InputError

MAST = "time,speed,direction\n" + "".join(f"2025-06-14T{hour:02}:00Z,{hour},0\n" for hour in range(24))


def speeds(case):
    return case.readings.carried["speed"].tolist()


def at(header, *cells):
    return f"{header};x;y;value\n" + "".join(f"{cell};1;2;3\n" for cell in cells)


@pytest.mark.parametrize(
    ("header", "cell", "keys"),
    [
        ("Time (CEST)", "2025-06-14 12:00", {}),
        ("time_utc", "2025-06-14 10:00", {}),
        ("Time [UTC+5:30]", "2025-06-14 15:30", {}),
        ("Time (-03:00)", "2025-06-14 07:00", {}),
        ("Date Time, GMT-08:00", "06/14/25 02:00:00 AM", {}),
        ("Time (America/Chicago)", "2025-06-14 05:00", {}),
        ("Date (EST);Time", "2025-06-14;05:00", {}),
        ("time", "2025-06-14 03:00:00 PDT", {}),
        ("time", "14.06.2025 12:00 GMT+2", {}),
        ("Time (local)", "2025-06-14 12:00", {"timezone": "Europe/Berlin"}),
        ("Time (CET)", "2025-06-14 12:00", {"timezone": "+02:00"}),
        ("time", "1749895200", {}),
        ("epoch", "1749895200100", {}),
        ("time (hours since 2025-06-14 00:00Z)", "10", {}),
        ("Time (CET)", "45822.45833", {}),
        ("Time (UTC)", "2025061410", {}),
        ("Time (JST)", "20250614190000", {}),
    ],
)
def test_a_time_in_any_zone_meets_its_wind(tmp_path, header, cell, keys):
    assert speeds(case_of(tmp_path, (at(header, cell), keys), MAST)) == [10]


@pytest.mark.parametrize(
    ("header", "cell", "seconds"),
    [
        ("time", "202506141030", 37800),
        ("time", "2.02506141030E+11", 37800),
        ("Year;Month;Day;Hour;Minute", "2025;06;14;10;30", 37800),
        ("#YY;MM;DD;hh;mm;ss", "25;6;14;10;30;1.5", 37801.5),
        ("year;doy", "2025;165.4375", 37800),
        ("year;doy;hhmm", "2025;165;1030", 37800),
        ("Year;Month;Day;Time", "2025;6;14;10:30", 37800),
        ("date;hour", "20250614;24", 86400),
        ("Date;Time (hhmm)", "14.06.2025;0930", 34200),
        ("date;time", "20250614;10:30", 37800),
        ("Date;Time", "2025-06-14;10:30:00:100", 37800.1),
        ("time", "2025-06-14 24:00", 86400),
    ],
)
def test_compact_and_split_times_need_no_key(tmp_path, header, cell, seconds):
    case = case_of(tmp_path, at(header, cell), time={"steps": 2, "start": "2025-06-14"})
    assert case.readings.time.tolist() == [seconds]


@pytest.mark.parametrize(
    ("readings", "wind", "message"),
    [
        (at("Time (LST)", "2025-06-14 10:00"), MAST, r"\[readings\] timezone ="),
        (at("Time (CST)", "2025-06-14 10:00"), MAST, r"\[readings\] timezone ="),
        (at("Time (CST)", "2025-06-14 10:00"), "Time (IST),speed,wd\n2025-06-14 10:00,1,2", "each table its zone"),
        ((at("t", "2025-06-14 10:00"), {"timezone": "../Berlin"}), MAST, "not one known zone"),
        (at("Time (Europe/Berlin)", "2025-03-30 02:30"), MAST, "skip or show twice"),
        (at("Time (Europe/Berlin)", "2025-10-26 02:30"), MAST, "skip or show twice"),
        (at("year;month;day", "2025;2;30"), MAST, "row 2: .*no date"),
        (at("t", 1), "t (min),speed (m/s),wd\n1,2,3", r'units = \{ t = "min"'),
    ],
)
def test_a_doubtful_clock_is_refused(tmp_path, readings, wind, message):
    with pytest.raises(InputError, match=message):
        case_of(tmp_path, readings, wind)


def test_a_record_runs_on_when_the_clocks_go_back(tmp_path):
    cells = [f"2025-10-26 {clock}" for clock in ("01:30", "02:00", "02:30", "02:00", "02:30", "03:00")]
    time = {"steps": 2, "start": "2025-10-26 01:00"}
    case = case_of(tmp_path, at("Time (Europe/Berlin)", *cells), time=time, units={"time": "h"})
    assert case.readings.time.tolist() == [0.5, 1, 1.5, 2, 2.5, 3]
    assert "Europe/Berlin" in case.interpretation


def test_large_numbers_are_a_calendar_only_if_they_can_be_nothing_else(tmp_path):
    time = {"steps": 2}
    assert case_of(tmp_path, at("t", 1e9, 2e9), time=time).readings.time.tolist() == [1e9, 2e9]
    with pytest.raises(InputError, match=r"\[time\] start = .* or else .* units = "):
        case_of(tmp_path, at("t", 1749895200), time=time)
    assert case_of(tmp_path, (at("t", 1749895200), {"units": {"t": "s"}}), time=time).readings.time == [1749895200]


def test_rounded_minutes_meet_their_seconds(tmp_path):
    wind = "time (min),speed,direction\n0,1,0\n0.3333,2,0\n0.6667,3,0\n1,4,0"
    assert speeds(case_of(tmp_path, at("time (s)", 0, 20, 39, 40), wind)) == [1, 2, 2, 3]


@pytest.mark.parametrize(
    ("header", "wind_keys", "keys", "expected"),
    [
        ("t", {}, {}, [1, 1, 2, 2, 5]),
        ("t", {}, {"stamp": "end"}, [1, 1, 2, 5]),
        ("t", {"stamp": "end"}, {}, [1, 1, 2, 2]),
        ("t_end", {"columns": {"t": "t_end"}}, {}, [1, 1, 2, 2]),
        ("t", {"stamp": "end"}, {"stamp": "start"}, [1, 2, 2]),
    ],
)
def test_a_stamp_may_mark_the_end_of_its_period(tmp_path, header, wind_keys, keys, expected):
    wind = f"{header},speed,direction\n10,1,0\n20,2,0\n30,,\n50,5,0\n60,,"
    assert speeds(case_of(tmp_path, (at("t", 5, 10, 15, 20, 25, 35, 55), keys), (wind, wind_keys))) == expected


def test_in_time_a_wind_stamped_at_its_end_holds_before_that(tmp_path):
    wind = "t,speed,direction\n10,1,0\n20,2,0\n30,3,0", {"stamp": "end"}
    case = case_of(tmp_path, at("t", 10, 25), wind, time={"steps": 2})
    assert ([time for time, _ in case.readings.schedule], speeds(case)) == ([0, 10, 20], [1, 3])


@pytest.mark.parametrize("time", [None, {"steps": 2, "start": "2025-06-14 09:00"}])
@pytest.mark.parametrize(("zone", "speed"), [("CET", 1), ("UTC+2", 2)])
def test_zones_change_the_interpretation_only_if_they_differ(tmp_path, time, zone, speed):
    wind = f"Time ({zone}),speed,direction\n2025-06-14 10:00,1,0\n2025-06-14 11:00,2,0"
    case = case_of(tmp_path, at("Time (CET)", "2025-06-14 10:00"), wind, time=time)
    assert (speeds(case), bool(case.interpretation)) == ([speed], speed != 1)


def test_times_in_one_unit_are_paired_as_they_were(tmp_path):
    case = case_of(tmp_path, at("t (min)", 0, 1), "t (min),speed (m/s),direction\n0,1,0\n1,2,0")
    assert (case.readings.carried["speed (m/s)"].tolist(), case.interpretation) == ([1, 2], "")


def test_select_takes_times_on_the_tables_clock(tmp_path):
    table = at("Time (CET)", *(f"2025-01-14 {hour}:00" for hour in range(10, 15)))
    select = '"2025-01-14 11:00" <= Time and t < "2025-01-14T12:30Z"'
    assert np.array_equal(case_of(tmp_path, (table, {"select": select})).readings.rows, [3, 4, 5])
