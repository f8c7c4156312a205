"""Units are converted to the study's, or refused with the key that settles it."""

import tomllib

import numpy as np
import pytest
import tomli_w
from helpers import python
from table_helpers import case_at, case_of, write_study

from pdeopt.errors import InputError
from pdeopt.readings import read_readings, write_readings
from pdeopt.readings.simulated import study_of_written

KNOT, MILE = 1852 / 3600, 1609.344
ONE = "x,y,value\n1,2,3"
CUBE = {"box": [[0, 0, 0], [9, 9, 9]], "cells": [2, 2, 2]}


def wind_of(folder, header, cells, **keys):
    case = case_of(folder, f"x;y;value;{header}\n1;2;3;{cells}", (None, keys))
    return [values[0] for values in case.readings.carried.values()], case


@pytest.mark.parametrize(
    ("header", "factor"),
    [
        *[(f"speed ({unit})", 1) for unit in ("m/s", "m s-1", "m s⁻¹", "ms-1", "M/S", "m+1s-1", "m.s^-1", "mps")],
        *[(header, 1) for header in ("speed [meters/second]", "speed_ms", "speed_min", "speed (m/s at 10 m)")],
        *[(header, KNOT) for header in ("speed (knots)", "speed_kt", "WS (Kts)", "WS_kn_Avg", "sknt")],
        *[(header, 1 / 3.6) for header in ("speed (km/h)", "speed_km_h", "speed (kmh)", "speed (km h-1)", "ws_kph")],
        *[(header, MILE / 3600) for header in ("Speed, mph (S/N: 1)", "windspeedmph", "speed (miles per hour)")],
        *[(f"speed ({unit})", 0.1) for unit in ("0.1 m/s", "tenths of m/s", "1/10 m/s", "dm/s")],
        ("speed (ft/s)", 0.3048),
        ("speed_cm_s", 0.01),
    ],
)
def test_a_speed_is_converted_to_metres_and_seconds(tmp_path, header, factor):
    (speed,), case = wind_of(tmp_path, header, 4, speed=header, direction=270)
    assert speed == case.readings.conditions[0]["wind_x"] == pytest.approx(4 * factor)
    assert bool(case.interpretation) == (factor != 1)
    assert factor == 1 or next(iter(case.readings.carried)).endswith("(m/s)")


@pytest.mark.parametrize(
    ("unit", "cell"),
    [
        ("°", 250),
        ("deg_from_north", 250),
        ("Degrees True", 250),
        ("10s deg", 25),
        ("tens of degrees", 25),
        ("rad", np.radians(250)),
        ("gon", 250 / 0.9),
        ("0-360", 250),
    ],
)
def test_a_direction_is_converted_to_degrees(tmp_path, unit, cell):
    assert wind_of(tmp_path, f"dir ({unit})", cell, speed=1)[0] == pytest.approx([250])


@pytest.mark.parametrize("unit", ["Beaufort", "kg", "m/s x10", "10 m", "__import__('os')", "9**9**9", "degC/s"])
def test_a_doubtful_unit_is_refused_until_the_key_gives_it(tmp_path, unit):
    keys = {"speed": "u", "direction": 0}
    with pytest.raises(InputError, match="state the true unit, as in units = "):
        wind_of(tmp_path, f"u ({unit})", 4, **keys)
    assert wind_of(tmp_path, f"u ({unit})", 4, units={"speed": "knots"}, **keys)[0] == pytest.approx([4 * KNOT])
    with pytest.raises(InputError, match=r"no column 'sped' for units\.sped"):
        wind_of(tmp_path, "u", 4, units={"sped": "knots"}, **keys)


@pytest.mark.parametrize(
    ("headers", "units", "numbers"),
    [
        ("x,y,t,speed", {}, [1, 2, 3, 4]),
        ("x (ft),y_feet,t (min),speed (ft/min)", {"length": "ft", "time": "min"}, [1, 2, 3, 4]),
        ("x (km),y (km),t,speed (km/h)", {"length": "km", "time": "h"}, [1, 2, 3, 4]),
        ("x (km),y (m),t_hours,speed", {"length": "m", "time": "h"}, [1000, 2, 3, 4]),
        ("x (ft),y (ft),t (min),speed (m/s)", {"length": "m", "time": "s"}, [0.3048, 0.6096, 180, 4]),
        ("x,y,t (h),speed (km/h)", {"length": "m", "time": "s"}, [1, 2, 10800, 4 / 3.6]),
    ],
)
def test_headers_that_agree_set_the_units_and_others_give_metres_and_seconds(tmp_path, headers, units, numbers):
    case = case_of(tmp_path, f"{headers},value\n1,2,3,4,5", physics={"decay": "speed"}, time={"steps": 2})
    readings = case.readings
    assert [*readings.start[0], *readings.time, readings.conditions[0]["speed"]] == pytest.approx(numbers)
    assert (case.units, bool(case.interpretation)) == (units, numbers != [1, 2, 3, 4])


def test_coefficients_are_converted_and_other_columns_are_not(tmp_path):
    text = "x,y,value,K,k,rain,a\nm,m,,cm2/s,1/h,mm/h,km/h\n1,2,3,20000,36,7,36"
    physics = {"diffusivity": "K", "decay": "k", "velocity": ["-a", "rain / 7"]}
    (condition,) = case_of(tmp_path, text, physics=physics).readings.conditions
    assert condition == pytest.approx({"K": 2, "k": 0.01, "a": 10, "rain": 7})


def test_a_letter_is_a_speed_only_if_its_unit_is_one(tmp_path):
    case = case_of(tmp_path, "x,y,value,U (W/m2/K),v_kmh\n1,2,3,4,36", physics={"decay": "U * v"})
    assert case.readings.conditions == [pytest.approx({"U": 4, "v": 10})]


def test_readings_in_several_units_need_the_studys(tmp_path):
    text, files = (
        "A (ppm),B (ppb),C (µmol/mol),D\n2,2500,3,4",
        {"s.csv": "name,x,y,sigma\nA,0,0,1\nB,0,1,500\nC,0,2,1\nD,0,3,1"},
    )
    with pytest.raises(InputError, match=r'\[readings\] unit = "ppm"'):
        case_of(tmp_path, (text, {"sensors": "s.csv"}), files=files)
    case = case_of(tmp_path, (text, {"sensors": "s.csv", "unit": "ppm", "select": "B < 3"}), files=files)
    assert [*case.readings.value, *case.readings.weight] == pytest.approx([2, 2.5, 3, 4, 1, 4, 1, 1])
    assert case.units["value"] == "ppm"


def test_deviations_and_limits_follow_the_readings(tmp_path):
    readings = case_of(tmp_path, ("x,y,value (°F),sigma (°F)\n1,2,212,9", {"unit": "degC"})).readings
    assert [*readings.value, *readings.weight] == pytest.approx([100, 1 / 25])
    readings = case_of(tmp_path, "x,y,value_ppm,lod_ppb,sigma (ppb)\n1,2,ND,50,100").readings
    assert [*readings.value, *readings.weight] == pytest.approx([0.05, 100])
    for text, keys in [
        ("value (ppm),sigma (%)", {}),
        *[(f"value ({u}),sigma", {"unit": "ppm"}) for u in ("mg/m3", "dB")],
    ]:
        with pytest.raises(InputError, match="cannot be converted to ppm"):
            case_of(tmp_path, (f"x,y,{text}\n1,2,3,4", keys))


def test_the_scale_follows_from_the_units_of_strength_and_readings(tmp_path):
    text, hourly = "x,y,z,value ({})\n1,2,3,4", {"mesh": CUBE, "units": {"strength": "kg/h"}}
    case = case_of(tmp_path, text.format("mg m-3"), **hourly)
    assert case.study.readings.scale == pytest.approx(1e6 / 3600)
    assert case.units == {"length": "m", "time": "s", "strength": "kg/h", "value": "mg/m³"}
    assert case_of(tmp_path, text.format("mg m-3"), mesh=CUBE).units["strength"] == "mg/s"
    assert case_of(tmp_path, (text.format("ppm"), {"scale": 72}), **hourly).study.readings.scale == pytest.approx(0.02)
    with pytest.raises(InputError, match=r"set readings\.scale to the reading, in ppm, that 1 kg/m³ gives"):
        case_of(tmp_path, text.format("ppm"), **hourly)


@pytest.mark.parametrize("units", [{"length": "s"}, {"time": "m"}, {"strength": "sacks/h"}, {"length": ""}])
def test_the_studys_own_units_are_checked(tmp_path, units):
    with pytest.raises(InputError, match=next(iter(units))):
        case_of(tmp_path, ONE, units=units)


def test_tables_of_a_velocity_and_a_target_are_converted(tmp_path):
    files = {"v.csv": "x (km),y (km),u (km/h),v (km/h)\n1,2,36,72", "t.csv": "x,y,value (g/m2)\n1,2,500"}
    units, physics = {"length": "m", "strength": "kg/min"}, {"velocity": {"file": "v.csv"}}
    case = case_of(tmp_path, files=files, units=units, physics=physics, target={"file": "t.csv", "cost": 1})
    velocity, target = case.fields["velocity"], case.study.target
    assert [*velocity.points[0], *velocity.values[0]] == pytest.approx([1000, 2000, 10, 20])
    assert case.fields["target"].values.item() * case.field_scale == pytest.approx(0.5)
    assert (case.field_scale, target.cost) == pytest.approx((1 / 60, 3600))
    assert "u (km/h) is converted" in case.interpretation


def test_a_model_of_ones_own_gets_a_table_in_its_own_units(tmp_path):
    (path := tmp_path / "r.csv").write_text("x (mm),y (mm),t (h),value (K),sigma (mK)\n1,2,3,4,500")
    readings = read_readings(path, 2, timed=True)
    assert [*readings.start[0], *readings.time, *readings.value, *readings.weight] == pytest.approx([1, 2, 3, 4, 4])
    path.write_text("x (mm),y (m),value\n1,2,3")
    with pytest.raises(InputError, match="coordinates in m and mm"):
        read_readings(path, 2)


WRITTEN = {
    "steady": {
        "readings": (
            "Time (CET),x (ft),y (ft),CH4 (ppb),k\n2024-01-01 11:00,1,2,2000,1",
            {"columns": {"value": "CH4"}, "unit": "ppm"},
        ),
        "wind": ("Time (UTC),U (knots),dir (10s deg)\n2024-01-01 10:00,4,25", {"speed": "U (knots)"}),
        "physics": {"decay": "k"},
    },
    "numbers": {
        "readings": "t (min),x,y,value\n1,1,2,3\n2,1,2,3",
        "wind": ("t (s),ws,wd\n0,4,N\n90,5,E", {"units": {"speed": "mph"}}),
        "time": {"steps": 2},
    },
    "zones": {
        "readings": "Time (CET),x,y,value\n2024-01-01 11:00,1,2,3\n2024-01-01 11:30,1,2,3",
        "wind": "epoch,ws_kt,wd\n1704103200,4,25\n1704104100,5,35",
        "time": {"steps": 2, "start": "2024-01-01 10:50"},
        "units": {"time": "min"},
    },
    "days": {
        "readings": "Time (CET),x,y,value\n45292.45833,1,2,3",
        "wind": "Time (UTC),ws,wd\n2024-01-01 10:00,4,25",
        "time": {"steps": 2, "start": "2024-01-01 10:50"},
    },
    "periods": {
        "readings": (
            "END,x,y,value,ws_kt,wd\n202401011010,1,2,3,4,5\n202401011020,1,2,3,6,7",
            {"columns": {"t": "END"}},
        ),
        "wind": (None, {"timezone": "Asia/Tokyo"}),
        "time": {"steps": 2, "start": "2024-01-01T01:00Z"},
    },
}


@pytest.mark.parametrize("name", WRITTEN)
def test_written_readings_and_their_study_give_the_same_case(tmp_path, name):
    case = case_of(tmp_path, **WRITTEN[name])
    (out := tmp_path / "out").mkdir()
    write_readings(out / "made.csv", case.readings, case.readings.value, 0.5)
    document = study_of_written(tomllib.loads((tmp_path / "study.toml").read_text()), tmp_path, case, "made.csv")
    (out / "study.toml").write_text(tomli_w.dumps(document))
    again = case_at(out / "study.toml")
    assert (again.units, again.readings.conditions) == (case.units, case.readings.conditions)
    for field in ("start", "value", "time", "condition", "schedule"):
        assert np.array_equal(getattr(again.readings, field), getattr(case.readings, field))


def test_units_that_agree_need_neither_pint_nor_pyproj(tmp_path):
    files = {"r.csv": "x (m),y_m,speed (m s-1),direction (°),value (ppm)\n1,2,3,4,5"}
    site, units = {"origin": {"latitude": 1, "longitude": 2}}, {"length": "m", "strength": "g/s"}
    path = write_study(tmp_path, files, wind={"convention": "from"}, readings={"scale": 2}, site=site, units=units)
    script = f"""
import sys, pathlib; sys.modules.update(pint=None, pyproj=None)
from pdeopt.readings.case import load_case; from pdeopt.study.load import load_study
case = load_case(load_study(path := pathlib.Path({str(path)!r})), path, 2, True)
print(case.units["strength"], repr(case.interpretation))
"""
    assert python("-c", script).stdout == "g/s ''\n"
