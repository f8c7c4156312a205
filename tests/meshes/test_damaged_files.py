"""A damaged file gives a mesh or an `InputError`, on every rank."""

import fuzz_meshes
import meshio
import numpy as np
import pytest
from helpers import pdeopt, python
from mesh_samples import OCC, halves, read, saved_by_gmsh, script

from pdeopt import InputError

READ_ALL = """
import sys; from pathlib import Path; from mpi4py import MPI
from pdeopt import InputError; from pdeopt.meshes.files import least_nodes, read_domain
for path in map(Path, sys.argv[1:]):
    try:
        least_nodes(MPI.COMM_WORLD, path, 10**6)
        read_domain(MPI.COMM_WORLD, path).pieces
    except InputError as error:
        assert str(path) in str(error)
        print("refused")
"""


def test_files_that_are_cut_short_or_overwritten_on_two_ranks(tmp_path):
    files = [tmp_path / f"m{ending}" for ending in (".msh", ".inp", ".med", ".vtu", ".xdmf")]
    saved_by_gmsh(files[0], OCC + "Disk(1) = {0, 0, 0, 1}; Mesh.Binary = 1; Mesh.MeshSizeMin = 1;", *files[1:3])
    halves().write(files[3])
    halves().write(files[4], data_format="XML")
    random, damaged = np.random.default_rng(0), []
    for file in files:
        data = np.frombuffer(file.read_bytes(), np.uint8)
        noisy = np.where(random.random(len(data)) < 0.005, random.choice(data, len(data)), data)
        for number, changed in enumerate([data[: len(data) // 3], noisy]):
            damaged.append(file.with_stem(f"damaged{number}"))
            damaged[-1].write_bytes(changed.tobytes())
    output = python("-c", READ_ALL, *damaged, ranks=2).stdout
    assert output.count("refused") >= 2 * len(files)


def test_damaged_files_of_every_format(tmp_path):
    outcomes = [fuzz_meshes.outcome(seed, tmp_path) for seed in range(40)]
    assert 4 < outcomes.count("read") < 36


def test_a_binary_vtk_file_of_gmsh_and_one_that_is_cut_among_its_cell_types(tmp_path):
    plate = OCC + "Rectangle(1) = {0, 0, 0, 1, 1}; Physical Surface(3) = {1}; Mesh.MeshSizeMin = 1;"
    domain = read(saved_by_gmsh(tmp_path / "m.vtk", plate + "Mesh.Binary = 1;"))
    assert len(domain.region(3)) == len(domain.cells.size)
    text = saved_by_gmsh(tmp_path / "m.vtk", plate).read_text()
    script(tmp_path / "m.vtk", text[: text.index("\n5\n\nCELL_DATA")])
    with pytest.raises(InputError, match="3 of the 4 cells"):
        read(tmp_path / "m.vtk")


@pytest.mark.parametrize(("ending", "line"), [(".geo", 'Include "{}";\n'), (".inp", "*INCLUDE, INPUT={}\n")])
def test_files_that_each_include_the_next_many_times(tmp_path, ending, line):
    for level in range(9):
        script(tmp_path / f"{level}{ending}", line.format(f"{level + 1}{ending}") * 10 * (level < 8))
    with pytest.raises(InputError, match="more than 1,000 times"):
        read(tmp_path / f"0{ending}")


def test_abaqus_sets_take_no_more_room_than_the_mesh(tmp_path):
    mesh = "*NODE\n1,0,0\n2,1,0\n3,0,1\n*ELEMENT,TYPE=CPS3\n1000000000000,1,2,3\n"
    sets = "*ELSET,ELSET=A,GENERATE\n1,1000000000000\n" + "*ELSET,ELSET=A\nA,a\n" * 60
    assert read(script(tmp_path / "m.inp", mesh + sets)).region("A").tolist() == [0]


def test_a_file_that_crashes_gmsh_ends_the_command_with_a_message(tmp_path):
    crash = "Mesh 2; Mesh.PartitionCreateGhostCells = 1; PartitionMesh 2; Mesh 3;"
    script(tmp_path / "m.geo", OCC + "Rectangle(1) = {0, 0, 0, 1, 1};" + crash)
    study = 'mesh.file = "m.geo"\nphysics.diffusivity = 1\nboundary.default.value = 0\n'
    script(tmp_path / "study.toml", study + "sources = { width = 0, given = [[0.2, 0.2, 1]] }")
    message = pdeopt("simulate", "study.toml", cwd=tmp_path, ranks=2, status=2, timeout=60).stderr
    assert message.count("m.geo") == 1
    assert "crashed" in message


@pytest.mark.parametrize(
    ("kind", "cells", "cause"),
    [
        ("triangle", [[0, 1, 9]], "outside 0 to 8"),
        ("triangle", [[0, 1, -1]], "outside 0 to 8"),
        ("triangle", [[0, 1, 4], [4, 0, 1]], "listed twice"),
        ("triangle", [[0, 4, 1], [0, 4, 3], [0, 4, 2]], "shares a side with two others"),
        ("triangle", [[0, 4, 1], [0, 4, 2]], "folded over its neighbour"),
        ("quad", [[0, 1, 4, 3], [1, 4, 6, 0]], "folded over its neighbour"),
        ("triangle6", [[0, 2, 8, 1, 5, 4], [0, 8, 6, 3, 7, 3]], "nodes of higher order"),
        ("quad", [[0, 1, 4, 4]], "one node at two corners"),
        ("quad", [[0, 1, 3, 4]], "has no area"),
        ("line", [[0, 1]], "no 2D or 3D cells"),
        ("wedge", [[0, 1, 2, 3, 4, 5]], "Wedge 6"),
    ],
)
def test_cells_that_do_not_fit_together(tmp_path, kind, cells, cause):
    meshio.write(tmp_path / "m.vtu", meshio.Mesh(halves().points, [(kind, cells)]))
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "m.vtu")


def test_a_damaged_hdf5_file(tmp_path):
    halves().write(tmp_path / "m.xdmf")
    (tmp_path / "m.h5").write_bytes((tmp_path / "m.h5").read_bytes()[:3000])
    with pytest.raises(InputError, match=r"m\.xdmf: .*truncated"):
        read(tmp_path / "m.xdmf")


def test_cells_that_touch_but_share_no_nodes_are_refused(tmp_path):
    x = halves().points[halves().cells[1].data.ravel()]
    meshio.write(tmp_path / "m.vtu", meshio.Mesh(x, [("triangle", np.arange(24).reshape(8, 3))]))
    with pytest.raises(InputError, match="merge the nodes"):
        read(tmp_path / "m.vtu")


def test_cells_without_neighbours_load_on_two_ranks(tmp_path):
    meshio.write(tmp_path / "m.vtu", meshio.Mesh(halves().points, [("triangle", [[0, 1, 3], [5, 8, 7]])]))
    assert python("-c", READ_ALL, tmp_path / "m.vtu", ranks=2, timeout=60).stdout == ""


def test_points_near_a_corner_with_a_straight_angle(tmp_path):
    meshio.write(tmp_path / "m.vtu", meshio.Mesh(halves().points, [("quad", [[1, 2, 7, 0]])]))
    cells = read(tmp_path / "m.vtu").cells
    _, distances = cells.pull_back(np.array([0, 0]), np.array([[0.5, 0], [0.5, -0.1]]))
    assert distances[0] < 0.01
    assert distances[1] >= 0.1
