"""XDMF, VTK and MED files, and every type of cell in every format."""

import meshio
import numpy as np
import pytest
from dolfinx import io
from helpers import python
from mesh_samples import OCC, assert_halves, halves, middles, moments, read, saved_by_gmsh
from mpi4py import MPI

from pdeopt import InputError
from pdeopt.meshes.files import least_nodes
from pdeopt.study.physics_sections import MeshSection

# A quarter of a ring, flat or extruded, so that cells of order 2 are curved.
RING = OCC + "Point(1) = {1, 0, 0}; Point(2) = {2, 0, 0}; Line(1) = {1, 2};"
RING += "Extrude{{0, 0, 1}, {0, 0, 0}, Pi / 2}{Curve{1};} Transfinite Curve{:} = 3; Transfinite Surface{1};"
FLAT = 'Physical Surface("body", 5) = {1}; Physical Curve("side", 9) = {2};'
SOLID = 'Physical Volume("body", 5) = {1}; Physical Surface("side", 9) = {2};'
MODELS = {
    "triangle": RING + FLAT,
    "quadrilateral": RING + "Recombine Surface{1};" + FLAT,
    "tetrahedron": RING + "Extrude{0, 0, 1}{Surface{1}; Layers{2};}" + SOLID,
    "hexahedron": RING + "Recombine Surface{1}; Extrude{0, 0, 1}{Surface{1}; Layers{2}; Recombine;}" + SOLID,
}
ORDERS = {
    "linear": "",
    "quadratic": "Mesh.ElementOrder = 2;",
    "serendipity": "Mesh.ElementOrder = 2; Mesh.SecondOrderIncomplete = 1;",
}


@pytest.mark.parametrize(
    ("shape", "order"),
    [(shape, order) for shape in MODELS for order in ORDERS if order != "serendipity" or shape[0] != "t"],
)
def test_every_format_gives_the_same_cells(tmp_path, shape, order):
    expected = read(
        saved_by_gmsh(tmp_path / "whole.msh", MODELS[shape] + ORDERS[order.replace("serendipity", "quadratic")])
    )
    if order != "linear":
        assert moments(expected)[0] == pytest.approx(0.75 * np.pi, rel=1e-3)  # straight sides lose a tenth
    named = [tmp_path / "m.med"] + ([] if (shape, order) == ("hexahedron", "quadratic") else [tmp_path / "m.inp"])
    tagged = [tmp_path / name for name in ("m.vtk", "m.vtu", "m.xdmf")]
    converted = meshio.gmsh.read(saved_by_gmsh(tmp_path / "m.msh", MODELS[shape] + ORDERS[order], *named, tagged[0]))
    for file in tagged[1:]:
        meshio.write(file, meshio.Mesh(converted.points, converted.cells, cell_data=converted.cell_data))
    for file in named + tagged:
        domain, (body, side) = read(file), ("body", "side") if file in named else ("5", "9")
        assert len(domain.mesh.geometry.x) == len(expected.mesh.geometry.x), file
        assert moments(domain) == pytest.approx(moments(expected), rel=1e-9), file
        assert len(domain.region(body)) == len(expected.cells.size), file
        np.testing.assert_allclose(middles(domain, side), middles(expected, "side"), atol=2e-6, err_msg=file.name)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("m.xdmf", {"data_format": "XML"}),
        ("m.xdmf", {"data_format": "HDF"}),
        ("m.xdmf", {"data_format": "Binary"}),
        ("m.vtu", {"binary": False}),
        ("m.vtu", {"compression": "lzma"}),
        ("m.vtk", {"binary": False}),
        ("m.vtk", {"file_format": "vtk42"}),
    ],
)
def test_points_unused_nodes_and_a_constant_z_are_left_out(tmp_path, name, options):
    square = halves()
    cells = [("vertex", [[0]]), *((block.type, block.data + 1) for block in square.cells)]
    data = {"tags": [[3], *square.cell_data["tags"]], "u": [[0.5], [0.5] * 2, [0.5] * 8]}
    (tmp_path / "old").mkdir()
    x = np.vstack([[9, 9, 9], square.points + np.array([0, 0, 2])])
    meshio.write(tmp_path / "old" / name, meshio.Mesh(x, cells, cell_data=data), **options)
    folder = (tmp_path / "old").rename(tmp_path / "moved")
    domain = read(folder / name)
    assert_halves(domain)
    assert len(domain.mesh.geometry.x) == 9
    assert domain.interpretation
    assert set(MeshSection.model_construct(file=folder / name).files) == set(folder.iterdir())


@pytest.mark.parametrize(
    ("shape", "order"), [("triangle", 3), ("quadrilateral", 3), ("tetrahedron", 3), ("hexahedron", 2)]
)
def test_what_dolfinx_writes(tmp_path, shape, order):
    expected = read(saved_by_gmsh(tmp_path / "m.msh", MODELS[shape] + f"Mesh.ElementOrder = {order};"))
    for encoding in "ASCII", "HDF5":
        with io.XDMFFile(MPI.COMM_SELF, tmp_path / f"{encoding}.xdmf", "w", io.XDMFFile.Encoding[encoding]) as file:
            file.write_mesh(expected.mesh)
    with io.VTKFile(MPI.COMM_SELF, tmp_path / "m.pvd", "w") as file:
        file.write_mesh(expected.mesh)
    for ending in ".xdmf", ".h5":  # the XML still names the old file
        (tmp_path / f"HDF5{ending}").rename(tmp_path / f"renamed{ending}")
    for file in tmp_path / "ASCII.xdmf", tmp_path / "renamed.xdmf", next(tmp_path.glob("*.vtu")):
        domain = read(file)
        assert moments(domain) == pytest.approx(moments(expected), rel=1e-12), file
        assert bool(domain.interpretation) == (file.suffix == ".vtu")


def test_one_of_several_arrays_is_not_guessed_to_hold_the_tags(tmp_path):
    square = halves()
    data = {"rank": [[6, 7], [6, 7] * 4], "material": square.cell_data["tags"]}
    meshio.write(tmp_path / "m.vtu", meshio.Mesh(square.points, square.cells, cell_data=data))
    domain = read(tmp_path / "m.vtu")
    assert_halves(domain, "material=6", "material=7", "material=8")
    with pytest.raises(InputError, match="no region '6'; it has rank=6, rank=7, material=6, material=7"):
        domain.region(6)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("m.vtu", {"material": [[0, 0], [6] * 4 + [7] * 4], "side": [[8, 8], [0] * 8]}),
        ("m.vtu", {"material": [[8.0, 8.0], [6.0] * 4 + [7.0] * 4]}),
        ("m.xdmf", {"gmsh:geometrical": [[1, 2], [7] * 8], "gmsh:physical": [[8, 8], [6] * 4 + [7] * 4]}),
    ],
)
def test_the_array_of_tags_is_found(tmp_path, name, data):
    meshio.write(tmp_path / name, meshio.Mesh(halves().points, halves().cells, cell_data=data))
    assert_halves(read(tmp_path / name))


def test_sets_that_meshio_saves_as_an_array_keep_their_names(tmp_path):
    sets = {"west": [[], [0, 1, 2, 3]], "east": [[], [4, 5, 6, 7]], "wall": [[0, 1], []]}
    sets = {name: [np.array(rows, int) for rows in blocks] for name, blocks in sets.items()}
    meshio.write(tmp_path / "m.vtu", meshio.Mesh(halves().points, halves().cells, cell_sets=sets))
    assert_halves(read(tmp_path / "m.vtu"), "west", "east", "wall")


def test_vtk_ghost_cells_are_left_out(tmp_path):
    square = halves()
    square.cell_data["vtkGhostType"] = [np.zeros(2, np.uint8), np.repeat([0, 1], 4).astype(np.uint8)]
    square.write(tmp_path / "m.vtu")
    domain = read(tmp_path / "m.vtu")
    assert (domain.cells.box.tolist(), list(domain.regions)) == ([[0, 0], [0.5, 1]], ["6"])


def test_vtk_files_that_meshio_would_read_in_part_are_refused(tmp_path):
    halves().write(tmp_path / "m.vtu", binary=False)
    text = (tmp_path / "m.vtu").read_text()
    piece = text[text.index("<Piece") : text.index("</UnstructuredGrid>")]
    for changed, cause in (
        (text.replace(piece, 2 * piece), "pieces"),
        (text.replace("3\n5\n5\n", "3\n6\n5\n"), "type 6"),
    ):
        (tmp_path / "m.vtu").write_text(changed)
        with pytest.raises(InputError, match=cause):
            read(tmp_path / "m.vtu")


def test_a_structured_grid_states_its_size(tmp_path):
    header = "# vtk DataFile Version 3.0\ngrid\nASCII\nDATASET STRUCTURED_POINTS\nORIGIN 0 0 0\nSPACING 1 1 1\n"
    (tmp_path / "m.vtk").write_text(header + "DIMENSIONS 3 4 2\n")
    assert moments(read(tmp_path / "m.vtk"))[0] == pytest.approx(6)
    (tmp_path / "m.vtk").write_text(header + "DIMENSIONS 3000 4000 2000\n")
    assert least_nodes(MPI.COMM_SELF, tmp_path / "m.vtk", 10**7)[0] == 24 * 10**9


def test_med_groups_may_overlap_or_hold_nodes_or_be_absent(tmp_path):
    square = halves()
    square.cell_data = {"cell_tags": [np.array([0, 0]), np.repeat([-1, -2], 4)]}
    square.point_data = {"point_tags": (square.points[:, 0] == 0).astype(int)}
    square.cell_tags, square.point_tags = {-1: ["west", "all"], -2: ["east", "all"]}, {1: ["wall"]}
    square.write(tmp_path / "m.med")
    domain = read(tmp_path / "m.med")
    assert_halves(domain, "west", "east", "wall")
    assert len(domain.region("all")) == 8
    assert len(read(saved_by_gmsh(tmp_path / "bare.med", RING)).cells.size) == 8


def test_an_inner_boundary_is_known_to_the_ranks_on_both_sides(tmp_path):
    square = halves()
    edges = np.unique(np.sort(square.cells[1].data[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0)
    cells, data = [("line", edges), square.cells[1]], {"tags": [[8] * len(edges), square.cell_data["tags"][1]]}
    meshio.write(tmp_path / "m.vtu", meshio.Mesh(square.points, cells, cell_data=data))
    program = """
from mpi4py import MPI; from pdeopt.meshes import read_domain
domain = read_domain(MPI.COMM_WORLD, "m.vtu")
facets = domain.mesh.topology.index_map(1)
assert MPI.COMM_WORLD.allreduce(facets.num_ghosts) > 0
assert domain.boundary(8).tolist() == list(range(facets.size_local + facets.num_ghosts))
assert (domain.cells.upper[domain.region(6), 0] <= 0.5).all() and MPI.COMM_WORLD.allreduce(len(domain.region(6))) == 4
"""
    python("-c", program, ranks=2, cwd=tmp_path, timeout=60)


@pytest.mark.parametrize("ending", [".inp", ".med", ".vtk", ".vtu", ".xdmf"])
def test_a_gmsh_mesh_that_meshio_converts_keeps_its_groups(tmp_path, ending):
    expected = read(saved_by_gmsh(tmp_path / "m.msh", MODELS["tetrahedron"]))
    meshio.gmsh.read(tmp_path / "m.msh").write(tmp_path / f"m{ending}")
    domain, (body, side) = read(tmp_path / f"m{ending}"), ("body", "side") if ending == ".inp" else ("5", "9")
    assert len(domain.region(body)) == len(expected.cells.size)
    np.testing.assert_allclose(middles(domain, side), middles(expected, "side"), atol=2e-6)
