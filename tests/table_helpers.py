"""Tables written and loaded as a study does it."""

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
