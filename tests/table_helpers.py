"""Tables written and loaded as a study does it."""

import zipfile
from datetime import datetime
from xml.sax.saxutils import escape

import tomli_w

from pdeopt.readings.case import load_case
from pdeopt.readings.frame import choose_frame
from pdeopt.readings.from_tables import open_readings
from pdeopt.study.data_sections import ReadingsSection, SiteSection, UnitsSection, WindSection
from pdeopt.study.load import load_study

WIND = ("speed", "wind_x", "wind_y")


def load(folder, content, *, dim=2, variables=(), wind=None, site=None, timed=False, start=None, values=True, **keys):
    """Load `content` as the readings, with the keys of [readings], and of [wind] and [site] as dictionaries."""
    (folder / "r.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    tables = open_readings(
        ReadingsSection.model_validate({"file": "r.csv", **keys}, context=folder),
        dim=dim,
        variables=dict.fromkeys(variables, "study.toml: physics.decay"),
        wind=wind and WindSection.model_validate(wind, context=folder),
        timed=timed,
    )
    site = site and SiteSection.model_validate(site)
    return tables.read(choose_frame(UnitsSection(), tables.columns(site), site, keys.get("unit")), start, values)


def write_study(folder, files, **tables):
    """Write a small study with these files, whose tables gain the given keys. A table that is None is left out."""
    study = {
        "mesh": {"box": [[-50, -50], [50, 50]], "cells": [4, 4]},
        "physics": {"diffusivity": 5},
        "boundary": {"default": "open"},
        "sources": {"count": 1, "width": 3},
        "readings": {"file": "r.csv"},
    }
    study |= {name: keys and study.get(name, {}) | keys for name, keys in tables.items()}
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    (path := folder / "study.toml").write_text(
        tomli_w.dumps({name: keys for name, keys in study.items() if keys}), "utf-8"
    )
    return path


def case_at(path, measured=True):
    study = load_study(path)
    return load_case(study, path, len(study.mesh.box[0]), measured)


def case_of(folder, readings=None, wind=None, **tables):
    """Load a study from the text of its readings and of its wind table, each alone or paired with further keys."""
    files = tables.pop("files", {})
    for name, file, given in (("readings", "r.csv", readings), ("wind", "w.csv", wind)):
        text, keys = given if isinstance(given, tuple) else (given, {})
        files = files | ({file: text} if text else {})
        tables[name] = (
            given and ({"convention": "from"} if name == "wind" else {}) | ({"file": file} if text else {}) | keys
        )
    return case_at(write_study(folder, files, **tables))


def listed(readings):
    """Each reading's sensor, position, conditions and value."""
    return [
        (readings.names[s], *readings.start[p].tolist(), *readings.conditions[c].values(), value)
        for s, p, c, value in zip(readings.sensor, readings.place, readings.condition, readings.value, strict=True)
    ]


def workbook(path, sheets):
    """The bytes of a small .xlsx file, from the rows of each sheet by name."""
    relations = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def cell(value):
        return (
            f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
            if isinstance(value, str)
            else f"<c><v>{value}</v></c>"
        )

    def link(name, kind, target):
        return f'<Relationship Id="{name}" Type="{relations}/{kind}" Target="{target}"/>'

    with zipfile.ZipFile(path, "w") as archive:
        tabs = links = ""
        for i, (name, rows) in enumerate(sheets.items(), 1):
            tabs += f'<sheet name="{name}" sheetId="{i}" r:id="r{i}"/>'
            links += link(f"r{i}", "worksheet", f"worksheets/sheet{i}.xml")
            data = "".join(f'<row r="{r}">{"".join(map(cell, row))}</row>' for r, row in enumerate(rows, 1))
            sheet = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            archive.writestr(f"xl/worksheets/sheet{i}.xml", sheet)
        archive.writestr("xl/workbook.xml", f'<workbook xmlns:r="{relations}"><sheets>{tabs}</sheets></workbook>')
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        root = link("r1", "officeDocument", "xl/workbook.xml")
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
    return path.read_bytes()


def open_document(path, rows):
    """The bytes of a small .ods file, padded with blanks as LibreOffice does it."""

    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{escape(value)}</text:p></table:table-cell>'
        if isinstance(value, datetime):
            return f'<table:table-cell office:value-type="date" office:date-value="{value.isoformat()}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    blanks = '<table:table-cell table:number-columns-repeated="16000"/>'
    data = "".join(f"<table:table-row>{''.join(map(cell, row))}{blanks}</table:table-row>" for row in rows)
    data += f'<table:table-row table:number-rows-repeated="1048000">{blanks}</table:table-row>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        table = f'<table:table table:name="May">{data}</table:table>'
        archive.writestr("content.xml", f"<office:document-content>{table}</office:document-content>")
    return path.read_bytes()
