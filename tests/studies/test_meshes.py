"""Mesh files, and points that are hard to find in a mesh."""

import csv
import json

import numpy as np
import pytest
from dolfinx import io, mesh
from helpers import SHARED, needs_shared, pdeopt
from mpi4py import MPI
from series import columns_of, write_study
from study_runs import HALVES, SQUARE, build, changed, gmsh_file, polygon, simulate, square

from pdeopt import InputError
from pdeopt.meshes import read_domain

CLOSED = {  # nothing leaves but by decay, so the field's integral is the source's strength
    "mesh": {"box": SQUARE, "cells": [8, 8]},
    "physics": {"diffusivity": 0.3, "decay": 1},
    "boundary": {"default": "wall"},
    "sources": {"count": 1, "width": 0, "given": [[0.5, 0.5, 1]]},
    "readings": {"file": "readings.csv"},
}
ONE_SENSOR = {"x": [0.3], "y": [0.4], "value": [1]}


def on_file(path, **changes):
    return changed(CLOSED | {"mesh": {"file": str(path)}}, **changes)


def test_a_sensor_on_every_vertex_on_any_number_of_ranks(tmp_path):
    points = np.random.default_rng(0).permutation(np.mgrid[0:1:9j, 0:1:9j].reshape(2, -1).T)
    alone = simulate(tmp_path, changed(CLOSED, sources={"strength": 1}), columns_of(points, value=np.ones(81)))
    nearest = np.linalg.norm(points[:, None] - alone.transport.nodes, axis=2).argmin(axis=1)
    np.testing.assert_allclose(alone.predicted, alone.field[nearest], rtol=1e-12)
    for ranks in (2, 3):
        pdeopt("simulate", tmp_path / "study.toml", "--out", tmp_path / "out", ranks=ranks)
        rows = list(csv.DictReader((tmp_path / "out/readings.csv").read_text().splitlines()))
        np.testing.assert_array_equal([[float(row["x"]), float(row["y"])] for row in rows], points)
        np.testing.assert_allclose([float(row["value"]) for row in rows], alone.predicted, rtol=1e-10)
        assert json.loads((tmp_path / "out/simulation.json").read_text())["integral"] == pytest.approx(1, rel=1e-10)
    study = write_study(tmp_path, changed(CLOSED, sources={"strength": 1, "region": [[0.5, 0.5], [0.5, 0.5]]}))
    for ranks in (1, 3):
        pdeopt("run", study, "--out", tmp_path / f"run{ranks}", "--ranks-per-solve", ranks, ranks=ranks)
        objective = json.loads((tmp_path / f"run{ranks}/result.json").read_text())["objective"]
        assert objective == pytest.approx(np.sum((alone.predicted - 1) ** 2) / 2, rel=1e-9)


def test_a_sensor_just_outside_a_slanted_edge_is_named(tmp_path):
    diamond = gmsh_file(tmp_path / "m.msh", polygon([(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)], 0.1))
    columns = {"sensor": ["in", "stray"], "x": [0.5, 0.7 + 1e-4], "y": [0.6, 0.8], "value": [1, 1]}
    study = write_study(tmp_path, on_file(diamond), columns)
    done = pdeopt("run", study, "--out", tmp_path / "out", "--ranks-per-solve", 2, ranks=2, status=2)
    assert done.stderr.count("'stray'") == 1
    assert "outside the mesh" in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, (0, 0)), (1, (5e5, 5e6))])
def test_a_point_on_the_wall_is_found_once_at_any_scale(tmp_path, scale, shift):
    def run(scale, shift):
        point = np.array([1 + 1e-12, 0.3]) * scale + shift
        tables = changed(
            CLOSED,
            mesh={"box": np.array(SQUARE) * scale + shift},
            physics={"diffusivity": 0.3 * scale**2},
            sources={"given": [[*point, scale**2]]},
        )
        simulation = simulate(tmp_path, tables, columns_of(point[None]))
        assert simulation.write(tmp_path) == pytest.approx(scale**2, rel=1e-6)
        return simulation.predicted

    assert run(scale, shift) == pytest.approx(run(1, (0, 0)), rel=1e-6)


@pytest.mark.parametrize("groups", ["", 'Physical Curve("rim", 7) = {1, 2}; Mesh.SaveAll = 1;'])
def test_a_mesh_without_regions_loads_every_cell(tmp_path, groups):
    tables = on_file(gmsh_file(tmp_path / "m.msh", square(0.2), groups), readings=None)
    simulation = simulate(tmp_path, tables)
    assert simulation.transport.mass.sum() == pytest.approx(1)


def test_an_absent_tag_names_the_file_and_the_tags_present(tmp_path):
    tables = on_file(gmsh_file(tmp_path / "m.msh", HALVES), boundary={"99": {"value": 0}})
    with pytest.raises(InputError, match=r"m\.msh has no boundary '99'; it has left \(tag 3\), right \(tag 4\)"):
        simulate(tmp_path, tables, ONE_SENSOR)


def test_a_surface_in_two_groups_is_refused_on_two_ranks(tmp_path):
    twice = gmsh_file(tmp_path / "m.msh", square(0.2), "Physical Surface(1) = {1}; Physical Surface(2) = {1};")
    study = write_study(tmp_path, on_file(twice), ONE_SENSOR)
    done = pdeopt("run", study, "--out", tmp_path / "out", "--ranks-per-solve", 2, ranks=2, status=2, timeout=60)
    assert done.stderr.count("groups 1 and 2") == 1


def test_a_script_with_a_mesh_ending_is_not_run(tmp_path):
    (tmp_path / "m.msh").write_text(f'Printf("ran") > "{tmp_path / "ran"}";\n')
    with pytest.raises(InputError, match="not a Gmsh mesh"):
        read_domain(MPI.COMM_SELF, tmp_path / "m.msh")
    assert not (tmp_path / "ran").exists()


def test_msh_geo_and_xdmf_give_the_same_field(tmp_path):
    domain = read_domain(MPI.COMM_SELF, gmsh_file(tmp_path / "m.msh", HALVES))
    with io.XDMFFile(MPI.COMM_SELF, tmp_path / "m.xdmf", "w") as file:
        file.write_mesh(domain.mesh)
        for dim, members, tag in ((2, domain.region("east"), 2), (1, domain.boundary("cut"), 5)):
            tags = mesh.meshtags(domain.mesh, dim, members, tag)
            tags.name = f"tags{dim}"
            file.write_meshtags(tags, domain.mesh.geometry)
    changes = {"physics": {"diffusivity": {"2": 5, "default": 0.1}}, "boundary": {"5": {"value": "y"}}}
    columns = {"x": [0.2, 0.5, 0.9], "y": [0.3, 0.7, 0.8]}
    first, *others = (
        simulate(tmp_path, on_file(f"m.{end}", **changes), columns).predicted for end in ("msh", "geo", "xdmf")
    )
    assert first[1] == pytest.approx(0.7)
    np.testing.assert_allclose(others, [first, first], rtol=1e-9)


@needs_shared
def test_other_peoples_meshes_load_and_keep_a_source_whole(tmp_path):
    for path in sorted((SHARED / "data/gmsh").glob("*.msh")):
        if path.stem == "mixedtriquad":
            with pytest.raises(InputError, match="mixes cell types"):
                read_domain(MPI.COMM_SELF, path)
            continue
        cells = read_domain(MPI.COMM_SELF, path).cells
        centre = cells.position(np.array([0]), cells.vertices.mean(axis=0)[None, None])[0, 0]
        sources = {"given": [[*centre, 2]], "width": cells.size[0] / 100}
        assert simulate(tmp_path, on_file(path, sources=sources, readings=None)).write(tmp_path) == pytest.approx(
            2, 1e-4
        )


TWO_SQUARES = 'SetFactory("OpenCASCADE"); Rectangle(1) = {0, 0, 0, 1, 1}; Rectangle(2) = {1, 0, 0, 1, 1};'


def test_a_piece_from_which_nothing_leaves_is_named(tmp_path):
    path = gmsh_file(tmp_path / "m.msh", TWO_SQUARES, "Physical Surface(1) = {1, 2}; Physical Curve(3) = {4};")
    with pytest.raises(InputError, match=r"singular in the piece from \(1, 0\) to \(2, 1\)"):
        simulate(tmp_path, on_file(path, physics={"decay": 0}, boundary={"3": {"value": 0}}), ONE_SENSOR)


def test_a_source_put_in_a_hole_stays_in_its_region(tmp_path):
    holed = TWO_SQUARES.replace("Rectangle(2) = {1, 0, 0, 1, 1}", "Disk(2) = {0.5, 0.5, 0, 0.2}")
    path = gmsh_file(tmp_path / "m.msh", holed, "BooleanDifference{Surface{1}; Delete;}{Surface{2}; Delete;}")
    columns = {"x": [0.1, 0.9, 0.5], "y": [0.4, 0.5, 0.9], "value": [1, 2, 3]}
    problem = build(tmp_path, on_file(path, sources={"region": [[0.1, 0.1], [0.9, 0.59]]}), columns)
    for x in np.random.default_rng(0).uniform([0.35, 0.45], [0.65, 0.59], (20, 2)):
        (site,), _ = problem.place(x)
        assert site[1] < 0.5901
        assert np.linalg.norm(site - 0.5) == pytest.approx(0.2, abs=0.02)
    with pytest.raises(InputError, match=r"sources\.region"):
        build(tmp_path, on_file(path, sources={"region": [[0.38, 0.38], [0.62, 0.62]]}), columns)
