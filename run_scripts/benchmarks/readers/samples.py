"""Small, sound studies to damage: the shipped examples, and others that use the keys and the tables that those lack."""

import csv
import io
import re
import tomllib
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from xml.sax.saxutils import escape

import pyarrow.parquet
from damage import Grid

from pdeopt.tables.arrow import pa

EXAMPLES = Path(__file__).parents[3] / "problems" / "examples"
MOST_ROWS = 40  # The shortest record that monitoring takes has 30 minutes.
ON_A_BOX = """
mesh = { box = [[0, 0], [40, 40]], cells = [4, 4] }
boundary.default = "open"
"""
OTHERS = {
    "summer-time": (
        ON_A_BOX + """
        physics.diffusivity = "K"
        units = { length = "m", time = "min", strength = "kg/h" }
        time = { steps = 4, start = "2024-10-27 00:00" }
        sources = { count = 1, width = 2 }
        wind = { file = "w.csv", convention = "towards", timezone = "Europe/Berlin", stamp = "end" }
        readings = { file = "r.csv", timezone = "Europe/Berlin", scale = 2, detection_limit = 0.5 }
        """,
        {
            "r.csv": "time (hours since 2024-10-27),x (ft),y (ft),K (m2/s),value (ppb),detected\n"
            "0.5,10,20,1.5,2.5,1\n1.25,30,20,2.5,0.1,0\n4.5,10,60,1.5,3.5,1",
            "w.csv": "year,month,day,hour,speed (knots),direction\n2024,10,27,1,5,N\n2024,10,27,4,6,20\n"
            "2024,10,27,5,7,40",
        },
    ),
    "map": (
        """
        mesh = { box = [[678300, 5341200, 0], [678400, 5341300, 20]], cells = [2, 2, 2] }
        boundary = { default = "open", zmin = { transfer = 0.1 } }
        physics.diffusivity = [2, 2, "0.1 + u_star * z"]
        site.crs = "EPSG:32632"
        sources = { count = 1, width = 2, candidates = "c.csv", height = 1 }
        wind = { convention = "from", profile = "p.csv" }
        readings = { file = "r.csv", select = 'flag == "ok" and direction > 5' }
        """,
        {
            "r.csv": "sensor,x,y,z,x2,y2,z2,direction,flag,weight,value\n"
            "A,678310,5341210,2,678390,5341210,2,10,ok,1,2.5\nB,678350,5341250,2,,,,20,ok,2,3.5\n"
            "B,678350,5341250,2,,,,30,bad,2,4.5\nB,678350,5341250,2,,,,40,ok,2,5.5",
            "c.csv": "name,x,y,height\nTank,678320,5341220,\nPump,678330,5341280,3",
            "p.csv": "z (m),speed (m/s)\n1,3.9\n4,5.0\n10,5.8",
        },
    ),
    "fast-wind": (
        """
        atmosphere = { gas = "SO2", temperature = 290, pressure = 90000, obukhov_length = "L" }
        sources = { count = 1, candidates = "c.csv" }
        wind = { file = "w.csv", convention = "from", select = 'station == "a"' }
        readings = { file = "r.csv", sensors = "s.csv" }
        """,
        {
            "r.csv": "epoch,sensor,L,value (mg/m3)\n1717165800,A,-30,2.5\n1717165920,B,-30,3.5\n1717166040,A,50,4.5",
            "s.csv": "sensor,x,y,z,sigma\nA,50,0,2,0.1\nB,50,10,2,0.2",
            "c.csv": "name,x,y,z\nTank,0,0,1\nPump,5,5,1",
            "w.csv": "time,station,speed (m/s),direction\n"
            + "\n".join(f"2024-05-31T14:3{i}Z,{name},{2 + i},{260 + i}" for i in range(6) for name in "ab"),
        },
    ),
    "fields": (
        ON_A_BOX + """
        physics = { diffusivity = 1, velocity = { file = "v.csv" } }
        units.strength = "g/min"
        sources = { count = 2, width = 2, spacing = 5, total = [0, 3] }
        target = { file = "t.csv", ceiling = 4, cost = 0.1 }
        """,
        {
            "v.csv": "x (m),y (m),u (km/h),v (km/h)\n0,0,1,2\n40,0,1,3\n0,40,2,2\n40,40,1,1",
            "t.csv": "x,y,value (mg/m2)\n0,0,1.5\n40,0,2.5\n0,40,3.5\n40,40,4.5",
        },
    ),
    "monitored-mesh": (
        ON_A_BOX + """
        physics = { diffusivity = 5, decay = 0.1 }
        wind = { convention = "from", bin_degrees = 90 }
        sources = { intermittent = true, width = 2 }
        readings = { file = "r.csv", sensors = "s.csv" }
        """,
        {
            "r.csv": "minute,speed,direction,A,B\n" + "\n".join(f"{i},2,{9 * i},2.{i},2.{i % 7}" for i in range(35)),
            "s.csv": "sensor,x,y\nA,10,10\nB,30,20",
        },
    ),
    "distributed": (
        ON_A_BOX + """
        physics = { diffusivity = "k", decay = 0.1 }
        constants.k = 2
        sources = { distributed = true, strength = [0, 1], total = 20, region = [[5, 5], [35, 35]] }
        target = { value = "sin(x / 9)", cost = 0.1 }
        """,
        {},
    ),
}  # fmt: skip


class Sample(NamedTuple):
    document: dict[str, Any]
    tables: dict[str, Grid]  # Each has its header first, and decimal points.


def samples() -> dict[str, Sample]:
    texts = {
        study.parent.name: (study.read_text(), {file.name: file.read_text() for file in study.parent.glob("*.csv")})
        for study in sorted(EXAMPLES.glob("*/study.toml"))
        if not any(study.parent.glob("*.geo"))
    }
    return {
        name: Sample(tomllib.loads(study), {file: _grid(tables[file]) for file in sorted(tables)})
        for name, (study, tables) in (texts | OTHERS).items()
    }


def _grid(text: str) -> Grid:
    text = text.replace(",", ".").replace(";", ",") if ";" in text else text
    rows = list(csv.reader(text.splitlines()))
    return [row for row in rows if len(row) == len(rows[-1])][:MOST_ROWS]


def as_csv(grid: Grid, separator: str = ",") -> bytes:
    csv.writer(stream := io.StringIO(), delimiter=separator).writerows(grid)
    return stream.getvalue().encode()


def as_parquet(grid: Grid) -> bytes:
    """A column of numbers or of timestamps gets that type."""
    header, *rows = grid
    columns = [[row[i] for row in rows] for i in range(len(header))]
    typed = [[_typed(cell) if cell else None for cell in column] for column in columns]
    is_uniform = [len({type(cell) for cell in column if cell is not None}) == 1 for column in typed]
    arrays = [pa.array(own if uniform else text) for own, text, uniform in zip(typed, columns, is_uniform, strict=True)]
    pyarrow.parquet.write_table(pa.table(arrays, header), stream := io.BytesIO())
    return stream.getvalue()


def as_workbook(grid: Grid) -> bytes:
    return workbook({"A": [[each if type(each := _typed(cell)) is float else cell for cell in row] for row in grid]})


def as_open_document(grid: Grid) -> bytes:
    return open_document([list(map(_typed, row)) for row in grid])


def _typed(cell: str) -> str | float | datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(cell) if re.fullmatch(r"2\d{3}-[\d :-]+", cell) else float(cell)
    return cell


def workbook(sheets: Mapping[str, Sequence[Sequence[str | float]]]) -> bytes:
    """Return a small .xlsx file, from the rows of each sheet by name."""
    relations = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def cell(value: str | float, column: int, row: int) -> str:
        place = f' r="{chr(ord("A") + column)}{row}"' if column < 26 else ""  # Without it, a cell follows the last.
        if isinstance(value, str):
            return f'<c{place} t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c{place}><v>{value}</v></c>"

    def link(name: str, kind: str, target: str) -> str:
        return f'<Relationship Id="{name}" Type="{relations}/{kind}" Target="{target}"/>'

    members, tabs, links = {}, "", ""
    for i, (name, rows) in enumerate(sheets.items(), 1):
        tabs += f'<sheet name="{name}" sheetId="{i}" r:id="r{i}"/>'
        links += link(f"r{i}", "worksheet", f"worksheets/sheet{i}.xml")
        lines = ("".join(cell(value, c, r) for c, value in enumerate(row)) for r, row in enumerate(rows, 1))
        data = "".join(f'<row r="{r}">{line}</row>' for r, line in enumerate(lines, 1))
        members[f"xl/worksheets/sheet{i}.xml"] = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
    members["xl/workbook.xml"] = f'<workbook xmlns:r="{relations}"><sheets>{tabs}</sheets></workbook>'
    members["xl/_rels/workbook.xml.rels"] = f"<Relationships>{links}</Relationships>"
    members["_rels/.rels"] = f"<Relationships>{link('r1', 'officeDocument', 'xl/workbook.xml')}</Relationships>"
    return zipped(members)


def open_document(rows: Sequence[Sequence[str | float | datetime]]) -> bytes:
    """Return a small .ods file, padded with blanks as LibreOffice does it."""

    def cell(value: str | float | datetime) -> str:
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{escape(value)}</text:p></table:table-cell>'
        if isinstance(value, datetime):
            return f'<table:table-cell office:value-type="date" office:date-value="{value.isoformat()}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    blanks = '<table:table-cell table:number-columns-repeated="16000"/>'
    data = "".join(f"<table:table-row>{''.join(map(cell, row))}{blanks}</table:table-row>" for row in rows)
    data += f'<table:table-row table:number-rows-repeated="1048000">{blanks}</table:table-row>'
    table = f'<table:table table:name="May">{data}</table:table>'
    members = {"mimetype": "application/vnd.oasis.opendocument.spreadsheet"}
    members["META-INF/manifest.xml"] = "<manifest:manifest/>"
    return zipped(members | {"content.xml": f"<office:document-content>{table}</office:document-content>"})


def zipped(members: Mapping[str, str | bytes]) -> bytes:
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # Its date is fixed, so that a seed gives one file.
    return stream.getvalue()


FORMATS = [as_csv, lambda grid: as_csv(grid, ";"), as_parquet, as_workbook, as_open_document]
