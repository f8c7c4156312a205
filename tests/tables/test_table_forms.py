"""However a table was saved or typed, it gives the clean result or a message that names the cause."""

import zipfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError
from samples import open_document, workbook
from table_helpers import case_of, listed, load

from pdeopt.errors import InputError
from pdeopt.readings import read_readings, write_table
from pdeopt.tables import limits

CLEAN = "sensor,x,y,value\nSüd,0.25,1200.5,1.234\nB,0.5,3,-0.5\n"
EXPECTED = [("Süd", 0.25, 1200.5, 1.234), ("B", 0.5, 3, -0.5)]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "line ends": CLEAN.replace("\n", "\r", 1).replace("234\n", "234\r\n").rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padding": CLEAN.replace(",", " , "),
    "quotes": '"sensor", "x", "y", "value"\n"Süd", "0,25", "1200,5", "1,234"\n"B", "0,5", "3", "-0,5"',
    "decimal commas": GERMAN,
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "thousands points": GERMAN.replace("1200,5", "1.200,5"),
    "thousands spaces": GERMAN.replace("1200,5", "1\u00a0200,5").encode("cp1252"),
    "typography": CLEAN.replace("-", "−").replace("0.25", "０.２５").replace("ü", "u\u0308"),
    "units": CLEAN.replace("sensor,x,y,value", "Sensor,X (m),y_metres,Concentration [µg/m³]"),
    "units in cp1252": CLEAN.replace("value", "value (µg/m³)").encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "title": "sep=;\nSensor x y value survey\nValue;2024\n\n" + GERMAN,
    "units row": CLEAN.replace("value\n", "value\n,m,m,1/s\n"),
    "empty rows and columns": "\n" + CLEAN.replace("\n", ",\n,,,,\n  \n"),
    "total and footer": CLEAN + "Total,0.75,1203.5,0.734\n# checked, twice\nExported today\n",
    "rows that end with a separator": CLEAN.replace("234\n", "234,\n").replace("-0.5\n", "-0.5,\n"),
    "header that ends with a separator": CLEAN.replace("value", "value,"),
    "aligned and quoted": ' sensor  x  y  value\n "Süd"  0.25 1200.5  1.234\n  B  0.5  3  -0.5 \n',
    "exponents": CLEAN.replace(",", ";").replace("1.234", "1.234e0"),
    "header again": CLEAN.replace("B,", "sensor,x,y,value\nB,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_clean_result(tmp_path, form):
    assert listed(load(tmp_path, FORMS[form])) == EXPECTED


def test_every_row_left_out_is_told_by_its_number_in_the_file(tmp_path):
    text = "Survey\n\nx,y,value,weight,sigm\n,m,ppm,,\n"
    text += "1,1,,1,1\n1,2,n/a,1,1\n\n1,3,5,0,1\n1,4,-9999,1,1\n1,5,7,2,1\nMean,,6"
    readings = load(tmp_path, text, missing=[-9999])
    assert (readings.rows.tolist(), readings.value.tolist(), readings.weight.tolist()) == ([10], [7], [2])
    assert readings.labels == [f"{tmp_path}/r.csv, row 10: sensor 'S1'"]
    assert [note.split("r.csv")[1] for note in readings.notes] == [
        ", row 1: skipped, as text above the header",
        ", row 11: skipped, as a remark or a name with no data",
        ", row 4: skipped, as units or other text below the header",
        ", rows 5-6, 9: 3 readings left out, as the value is blank or marked as missing",
        ", row 8: 1 reading left out, as the weight is 0",
        ": columns not used: sigm",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no table"),
        ("1,2,3\n4,5,6", "no row near the top is a header"),
        ("x,y,value\n", "no data below the header in row 1"),
        ("x,y,valeu\n1,2,3", "no column 'value'.*did you mean 'valeu'"),
        ("x,y,value,value\n1,2,3,4", "'value' and 'value' could each be"),
        ("x,y,x2,value\n1,2,3,4", "no column 'y2'"),
        ("x,y,x2,y2,value\n1,2,3,,4", "row 2: y2 is blank"),
        ("x (m),y (s),value\n1,2,3", "a length in 's', which cannot be converted to m; .*units = "),
        ("x,y,value\nm,paces,ppm\n1,2,3", "'y' is a length in 'paces', which is not a known unit"),
        ("lat,lon,value\n1,2,3", r"add a \[site\]"),
        ("x,y,value\n1,2,3\n1,,3", "row 3: y is blank"),
        ("x,y,value\n1,2,3\n1,2,3,5", "row 3: has 4 cells"),
        ("x,y,value,\n1,2,3,5,", "row 2: has 5 cells"),
        ("x,y,value,note\n1,3,a", "row 2: has 3 cells"),
        ('x,y,value,note\n1,2,3,"a\n4,5,6,b\n', "row 2: .* quote"),
        ("x,y,value,note\n" + "1,2,3,a\n" * 300 + '1,2,3,"a\n4,5,6,"b\n', "row 302: .* quote"),
        ("x,y,value\n1,2,3,\n1,2,3,\n1,2,3,5", "row 4: has 4 cells"),
        ("x,y,value\n" + "1,2,3,\n" * 30 + "1,2,3,5", "row 32: has 4 cells"),
        ("x,y,value\n" + "1,2,3\n" * 30 + "1,2", "row 32: has 2 cells"),
        ("x,y,value\n<1,2,3", "row 2: x is '<1', which is not a usable number"),
        ("x;y;value\n1;2;1.234", "row 2: value is '1.234', which can be read in two ways"),
        ("x;y;value\n0,5;2;1.234", "row 2: value is '1.234', which can be read in two ways"),
        ("x;y;value\n1;2;0,5\n1;2;1.234", "row 3: value is '1.234', which can be read in two ways"),
        ('x,y,value\n1,2,"1,234"', "two ways"),
        ("x;y;value\n1;2;0.5\n1;2;0,5\n1;2;0,7", "row 2: value is '0.5', .* like 1234,5"),
        *[(f"x,y,value\n1,2,{cell}", "not a usable number") for cell in ("inf", "1e999", "1_0", "10²", "3 4", ">5")],
        ("x,y,value\n1,2,-9999\n1,2,-9000", r"missing = \[-9999\]"),
        ("x,y,value\n1,2,", "leaves no readings"),
        ("x,y,value\n1,2,ND", "row 2: value is 'ND', .* detection_limit"),
        ("x,y,value,sigma,weight\n1,2,3,1,1", "both sigma and weight"),
        ("x,y,value,sigma\n1,2,3,0", "row 2: sigma is '0'"),
        ("x,y,value,weight\n1,2,3,-1", "row 2: weight is '-1'"),
        ("sensor,x,y,value\nA,1,2,3\n,1,2,3", "row 3: sensor is blank"),
        ("PK\x03\x04 cut short", "not a readable workbook"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"r.csv.*{message}"):
        load(tmp_path, text)


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.234), (",", 1234)])
def test_the_decimal_mark_can_be_given(tmp_path, decimal, value):
    assert load(tmp_path, "x;y;value\n1;2;1.234", decimal=decimal).value == [value]


def test_a_file_name_too_long_for_the_system_is_a_missing_file(tmp_path):
    with pytest.raises(ValidationError, match="there is no file"):
        load(tmp_path, CLEAN, sensors="s" * 300)


def test_columns_can_be_renamed_but_not_to_nothing(tmp_path):
    text = "E,N,value,CH4 (ppm)\n1,2,3,4"
    assert listed(load(tmp_path, text, columns={"x": "E", "y": "n", "value": "ch4"})) == [("S1", 1, 2, 4)]
    with pytest.raises(InputError, match="no column 'CO2'"):
        load(tmp_path, text, columns={"x": "E", "y": "n", "value": "CO2"})


def test_the_sheet_that_fits_is_read_with_its_numbers_as_they_are(tmp_path):
    rows = [["Survey"], [], ["sensor", "x", "y", "value"], ["Süd", "0,25", 1200.5, 1.234], ["B", "0,5", 3, -0.5]]
    book = workbook({"About": [["value"]], "May": rows})
    assert listed(load(tmp_path, book)) == listed(load(tmp_path, book, decimal=",")) == EXPECTED
    assert load(tmp_path, book).rows.tolist() == [4, 5]
    book = workbook({"May": rows[:4], "June": rows})
    assert listed(load(tmp_path, book, sheet="june")) == EXPECTED
    with pytest.raises(InputError, match="'May', 'June' all fit"):
        load(tmp_path, book)


@pytest.mark.parametrize("kind", ["xls", "ods"])
def test_other_workbooks_give_the_clean_result(tmp_path, kind):
    rows = [["Survey"], [], ["sensor", "x", "y", "value", "time"]]
    rows += [[*EXPECTED[0], datetime(2024, 3, 1, 10)], [*EXPECTED[1], datetime(2024, 3, 2)]]
    book = open_document(rows) if kind == "ods" else Path(__file__).with_name("survey.xls").read_bytes()
    readings = load(tmp_path, book, timed=True, start="2024-03-01 09:00")
    assert listed(readings) == EXPECTED
    assert (readings.rows.tolist(), readings.time.tolist()) == ([4, 5], [3600, 15 * 3600])


@pytest.mark.parametrize("content", ["/>", "><v>1</v></c>"])
def test_a_far_cell_counts_only_if_it_is_filled(tmp_path, content):
    (tmp_path / "a").write_bytes(workbook({"A": [["x", "y", "value"], [1, 2, 3]]}))
    with zipfile.ZipFile(tmp_path / "a") as old, zipfile.ZipFile(tmp_path / "b", "w") as new:
        for name in old.namelist():
            text = old.read(name).decode().replace("<sheetData>", '<dimension ref="A1:AZ1000000"/><sheetData>')
            new.writestr(name, text.replace("</sheetD", f'<row r="1000000"><c r="AZ1000000"{content}</row></sheetD'))
    if content == "/>":
        assert read_readings(tmp_path / "b", 2).value == [3]
    else:
        with pytest.raises(InputError, match="52,000,000 cells, down to row 1000000"):
            read_readings(tmp_path / "b", 2)


def times(folder, first, second, start="2024-03-01 09:00", **keys):
    return load(folder, f"x;y;value;time\n1;2;3;{first}\n1;2;3;{second}", timed=True, start=start, **keys).time.tolist()


@pytest.mark.parametrize(
    "layout",
    ["%Y-%m-%dT%H:%M", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%Y/%m/%d %H:%M", "%b %d, %Y %H:%M"],
)
def test_timestamps_count_from_the_start(tmp_path, layout):
    cells = [moment.strftime(layout) for moment in (datetime(2024, 3, 1, 10), datetime(2024, 3, 13, 15, 1))]
    assert times(tmp_path, *cells) == [3600, 12 * 86400 + 6 * 3600 + 60]


def test_dates_zones_and_their_order_are_never_guessed(tmp_path):
    cells = "03/04/2024 9:00", "03/05/2024 9:00"
    assert times(tmp_path, *cells, date_order="month-first") == [3 * 86400, 4 * 86400]
    zoned = "2024-03-01T10:00+01:00", "2024-03-01 09:00:30 UTC"
    assert times(tmp_path, *zoned, start=datetime(2024, 3, 1, 9, tzinfo=UTC)) == [0, 30]
    for arguments, message in [
        (cells, "row 2: .*set date_order"),
        (zoned, "zone in both"),
        ((zoned[0], "2024-03-01 10:00"), "row 3: .*zone on every row"),
        (("13/03/2024", "03/14/2024"), "row 3: .*not a time like the others"),
        (("2024-03-01 10:00", "2024-03-01 10:60"), "row 3: .*not a time like the others"),
        (("2024-03-01 10:00", "2024-03-01 10:00:20.5:30"), "row 3: .*not a time like the others"),
        (("20240301T1000+05:30", "20240301T1100+05:30"), "row 2: .*not a time like the others"),
        (("10:00", "11:00"), "with its date"),
        ((45352.5, 45352.6), "remove `start`"),
        ((*zoned, None), r"\[time\] start ="),
    ]:
        with pytest.raises(InputError, match=message):
            times(tmp_path, *arguments)


def test_date_and_time_may_be_two_columns_and_t_is_not_a_temperature(tmp_path):
    text = "Date,Time,x,y,value\n2024-03-01,23:59,1,2,3\n2024-03-02,0:01,1,2,3"
    assert load(tmp_path, text, timed=True, start="2024-03-01 23:58").time.tolist() == [60, 180]
    with pytest.raises(InputError, match="'T' and 'time' could each be"):
        load(tmp_path, "T,time,x,y,value\n20,1,1,2,3", timed=True)
    with pytest.raises(InputError, match="no column 'X'"):
        load(tmp_path, CLEAN, variables=["X"])


def test_written_tables_keep_text_as_text_and_numbers_in_full(tmp_path):
    names = ["=1+1", "-2", "@a", "'=b", "<b>µ</b>", 'a,"b"', "NA", "Total"]
    x, y, value = np.random.default_rng(0).normal(size=(3, 8)) * 10.0 ** np.arange(-20, 20, 5)
    write_table(path := tmp_path / "w.csv", {"sensor": names, "x": x, "y": list(y), "value": value})
    assert listed(read_readings(path, 2)) == list(zip(names, x, y, value, strict=True))
    assert not any(line.lstrip('"')[0] in "=+-@" for line in path.read_text("utf-8").splitlines())


@pytest.mark.parametrize("header", ["vx,vy", "U (m/s),V (m/s)", "wind_x,wind_y", "Velocity:0,Velocity:1"])
def test_a_velocity_table_goes_by_its_usual_names(tmp_path, header):
    files = {"v.csv": f"{header},y,x\n1,2,3,4\n5,6,7,8\n"}
    _, points, values = case_of(tmp_path, files=files, physics={"velocity": {"file": "v.csv"}}).fields["velocity"]
    assert (points.tolist(), values.tolist()) == ([[4, 3], [8, 7]], [[1, 2], [5, 6]])


def test_tables_past_the_limits_are_refused(tmp_path, monkeypatch):
    for content, message in [
        ("x,y,value" + "\n" * (limits.MAX_ROWS + 1), "rows, and the limit"),
        ("x,y,value" + "," * limits.MAX_COLUMNS, "columns, and the limit"),
        ("x,y,value" + "," * 10_000 + "\n1" * 10_000, "cells, and the limit"),
        ("x,y,value" + " " * limits.MAX_ROW_BYTES, "bytes a row"),
    ]:
        with pytest.raises(InputError, match=message):
            load(tmp_path, content)
    with open(path := tmp_path / "huge.csv", "wb") as stream:
        stream.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(InputError, match="bytes, and the limit"):
        read_readings(path, 2)
    monkeypatch.setattr(limits, "MAX_UNPACKED", 1000)
    with pytest.raises(InputError, match="bytes when unpacked"):
        load(tmp_path, workbook({"A": [["x", "y", "value"]] * 100}))
