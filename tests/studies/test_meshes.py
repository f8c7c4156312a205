"""Mesh files, and points that are hard to find in a mesh."""

import csv
import json
import re
import resource

import gmsh
import numpy as np
import pytest
from dolfinx import io, mesh
from helpers import SHARED, needs_shared, pdeopt, python
from mpi4py import MPI
from series import columns_of, write_study
from study_runs import HALVES, SQUARE, build, changed, gmsh_file, polygon, prepare, simulate, square

from pdeopt import InputError
from pdeopt.meshes import read_domain
from pdeopt.meshes.files import least_nodes
from pdeopt.study import capacity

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
    space = prepare(tmp_path, on_file(path, sources={"region": [[0.1, 0.1], [0.9, 0.59]]}), columns).models.space
    for x in np.random.default_rng(0).uniform([0.35, 0.45], [0.65, 0.59], (20, 2)):
        (site,), _ = space.sources(x)
        assert site[1] < 0.5901
        assert np.linalg.norm(site - 0.5) == pytest.approx(0.2, abs=0.02)
    with pytest.raises(InputError, match=r"sources\.region"):
        build(tmp_path, on_file(path, sources={"region": [[0.38, 0.38], [0.62, 0.62]]}), columns)


def xdmf_file(path, msh, encoding="HDF5"):
    with io.XDMFFile(MPI.COMM_SELF, path, "w", io.XDMFFile.Encoding[encoding]) as file:
        file.write_mesh(msh)
    return path


def test_pieces_are_the_same_in_any_format_and_on_two_ranks(tmp_path):
    path = gmsh_file(tmp_path / "m.msh", TWO_SQUARES, "Rectangle(3) = {0, 2, 0, 2, 2};")
    xdmf_file(tmp_path / "m.xdmf", read_domain(MPI.COMM_SELF, path).mesh)
    script = """
from mpi4py import MPI; from pdeopt.meshes import read_domain
for name in "m.msh", "m.xdmf":
    domain = read_domain(MPI.COMM_WORLD, name)
    boxes = sorted(domain.cells.box_of(cells).round(6).ravel().tolist() for cells in domain.pieces)
    assert boxes == [[0, 0, 1, 1], [0, 2, 2, 4], [1, 0, 2, 1]], boxes
"""
    python("-c", script, ranks=2, cwd=tmp_path, timeout=60)
    with pytest.raises(InputError, match="singular in the piece"):
        simulate(tmp_path, on_file("m.xdmf", physics={"decay": "max(0, y - 2.5)"}), ONE_SENSOR)


SHEET = 'SetFactory("OpenCASCADE"); Rectangle(1) = {0, 0, 0, 1, 1};'
CUBE = 'SetFactory("OpenCASCADE"); Box(1) = {0, 0, 0, 1, 1, 1};'
BALL = "Field[1] = Ball; Field[1].XCenter = .5; Field[1].YCenter = .5; Field[1].Radius = .2; Field[1].Thickness = .2;"
FIELD = BALL + "Field[1].VOut = 0.1; Field[1].VIn = h; Background Field = 1;"
SCRIPTS = {  # each with a cell size h, and some with one at which they are quickly meshed
    "size": (CUBE + "Mesh.MeshSizeMax = h; Mesh 3;", None),
    "counts": (SHEET + "Transfinite Curve{:} = 1 / h; Transfinite Surface{1}; Mesh.MeshSizeFactor = 0.1;", 0.006),
    "layers": (square("Sqrt(h)") + "Extrude{0, 0, 1}{Surface{1}; Layers{1 / h};}", None),
    "field": (SHEET + FIELD, 0.01),
    "field in 3D": (CUBE + FIELD + "Field[1].ZCenter = .5;", None),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_estimate_of_a_script_is_low_but_not_far_off(tmp_path, name):
    script, size = SCRIPTS[name]
    (tmp_path / "shape.geo").write_text(script + "\n")
    path = tmp_path / "m.geo"
    path.write_text('h = 1e-5; Include "shape.geo";\n')
    assert least_nodes(MPI.COMM_SELF, path, 10**7)[0] > 10**7
    if size:
        path.write_text(f'h = {size}; Include "shape.geo";\n')
        nodes = len(read_domain(MPI.COMM_SELF, path).mesh.geometry.x)
        assert nodes / 20 < least_nodes(MPI.COMM_SELF, path, 10**7)[0] < nodes


def test_xdmf_that_names_a_huge_array_is_refused(tmp_path):
    path = xdmf_file(tmp_path / "m.xdmf", mesh.create_unit_square(MPI.COMM_SELF, 2, 2))
    path.write_text(path.read_text().replace('Dimensions="8 3"', 'Dimensions="80000000000 3"'))
    with pytest.raises(InputError, match=r"m\.xdmf.* unknowns or more"):
        simulate(tmp_path, on_file("m.xdmf"), ONE_SENSOR)
    with pytest.raises(InputError, match="shapes in XDMF and HDF5"):  # so the XML cannot understate an array
        read_domain(MPI.COMM_SELF, path)


def test_a_script_that_asks_for_a_huge_mesh_is_refused_under_a_cap(tmp_path):
    (tmp_path / "m.geo").write_text(square(1e-5) + "\n")

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9, 3 * 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))

    study = write_study(tmp_path, on_file("m.geo"), ONE_SENSOR)
    done = pdeopt("run", study, cwd=tmp_path, status=2, preexec_fn=cap, timeout=60)
    assert re.search(r"m\.geo.* unknowns or more.*there are 3.0 GB", done.stderr)


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")]
)
def test_a_batch_systems_limit_on_memory_counts(tmp_path, monkeypatch, line, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1500000\n")
    (tmp_path / "own").write_text(line + "\n")
    monkeypatch.setattr(capacity, "GROUPS", tmp_path)
    monkeypatch.setattr(capacity, "OWN_GROUPS", tmp_path / "own")
    assert capacity.most_unknowns(ranks=2) == 2000


@pytest.mark.parametrize(
    "statement",
    [
        'SystemCall "touch MARK";',
        'System /* a comment */ "touch MARK";',
        'Printf("%g; (", 1 > 0) >> "MARK";',
        'Mesh 2; Save "MARK.msh";',
        'CreateDir "MARK";',
        'General.LogFileName = "MARK";',
        'StringToName[StrCat("Create", "Dir")] "MARK";',
        'Field[1] = ExternalProcess; Field[1].CommandLine = "touch MARK";',
        'Include "other.txt";',
        'Merge "other.txt";',
        'Include StrCat("other", ".txt");',
        'If(0) E" EndIf CreateDir "MARK"; //"',
        "Exit;",
    ],
)
def test_a_script_may_only_describe_a_mesh(tmp_path, statement):
    mark = str(tmp_path / "mark")
    (tmp_path / "other.txt").write_text(f'CreateDir "{mark}";\n')
    (tmp_path / "m.geo").write_text(f"{square(0.5)}\n{statement.replace('MARK', mark)}\n\n")
    with pytest.raises(InputError, match=r"(m\.geo, line 2|other\.txt, line 1): .* give the \.msh file"):
        read_domain(MPI.COMM_SELF, tmp_path / "m.geo")
    with pytest.raises(InputError, match="must not do"):
        least_nodes(MPI.COMM_SELF, tmp_path / "m.geo", 10**7)
    assert not list(tmp_path.glob("mark*"))


def test_harmless_mentions_of_commands_pass(tmp_path):
    mentions = '// Save "m.msh";\nPrint.Width = 3; Printf("Exit > %g", 2 > 1); Physical Surface("System") = {1};\n'
    (tmp_path / "m.geo").write_text(square(0.5) + mentions)
    assert len(read_domain(MPI.COMM_SELF, tmp_path / "m.geo").region("System"))


def test_the_options_file_beside_a_mesh_is_a_script_too(tmp_path):
    path = gmsh_file(tmp_path / "m.msh", square(0.5))
    (tmp_path / "m.msh.opt").write_text(f'CreateDir "{tmp_path / "mark"}";\n')
    with pytest.raises(InputError, match=r"m\.msh\.opt, line 1"):
        read_domain(MPI.COMM_SELF, path)
    assert not (tmp_path / "mark").exists()


def test_the_callers_own_gmsh_model_survives(tmp_path):
    path = gmsh_file(tmp_path / "m.msh", square(0.5))
    gmsh.initialize(interruptible=False)
    try:
        gmsh.model.add("mine")
        gmsh.model.occ.addDisk(0, 0, 0, 1, 1, tag=7)
        read_domain(MPI.COMM_SELF, path)
        gmsh.model.occ.synchronize()
        assert gmsh.model.getCurrent() == "mine" and gmsh.model.getEntities(2) == [(2, 7)]
    finally:
        gmsh.finalize()


def test_cells_of_an_order_that_dolfinx_lacks_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"Triangle 15.*order 1 to 3"):
        read_domain(MPI.COMM_SELF, gmsh_file(tmp_path / "m.msh", square(0.5), "Mesh.ElementOrder = 4;"))


def test_sparse_node_tags(tmp_path):
    (tmp_path / "m.msh").write_text(
        "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n"
        "$Nodes\n4\n1 0 0 0\n2 1 0 0\n3 1 1 0\n2000000000 0 1 0\n$EndNodes\n"
        "$Elements\n2\n1 2 2 1 1 1 2 3\n2 2 2 2 2 1 3 2000000000\n$EndElements\n"
    )
    domain = read_domain(MPI.COMM_SELF, tmp_path / "m.msh")
    assert [len(domain.region(name)) for name in (1, 2)] == [1, 1]


def test_xdmf_with_its_arrays_as_text(tmp_path):
    path = xdmf_file(tmp_path / "m.xdmf", mesh.create_unit_square(MPI.COMM_SELF, 1, 1), "ASCII")
    text = path.read_text()
    assert len(read_domain(MPI.COMM_SELF, path).cells.size) == 2
    for damaged, cause in [
        (re.sub(r'(Format="XML">\s*)\d', r"\g<1>999999999", text, count=1), "nodes outside 0 to 3"),
        (text.replace('Dimensions="2 3"', 'Dimensions="2000 3"'), "does not hold the 2000 3 numbers"),
        (text.replace("Topology", "Shape"), "no grid with a Topology"),
        (text.replace('"XML"', '"HDF"'), r"m\.h5 beside it"),
    ]:
        path.write_text(damaged)
        with pytest.raises(InputError, match=cause):
            read_domain(MPI.COMM_SELF, path)


@pytest.mark.parametrize(("corner", "cause"), [("2 0", r"the cell at \(.*\) has no area"), ("nan 1", "not finite")])
def test_a_cell_without_a_shape_is_refused(tmp_path, corner, cause):
    (tmp_path / "m.msh").write_text(
        f"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n3\n1 0 0 0\n2 1 0 0\n3 {corner} 0\n$EndNodes\n"
        "$Elements\n1\n1 2 2 1 1 1 2 3\n$EndElements\n"
    )
    with pytest.raises(InputError, match=cause):
        read_domain(MPI.COMM_SELF, tmp_path / "m.msh")
