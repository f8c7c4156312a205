"""A source has the right mass, centre and spread at any width, on any cells."""

import numpy as np
import pytest
from mpi4py import MPI
from series import write_study
from study_runs import SQUARE, gmsh_file, square

from pdeopt.problems.sources import make_shape
from pdeopt.problems.sources.lattice import Lattice
from pdeopt.problems.sources.on_cells import Integrated
from pdeopt.problems.sources.on_grid import OnGrid
from pdeopt.problems.sources.placement import Placement
from pdeopt.workflows.setup import Setup
from pdeopt.workflows.study_file import StudyJob

CUBE = 'SetFactory("OpenCASCADE"); Box(1) = {0, 0, 0, 1, 1, 1}; Mesh.MeshSizeMax = 0.25;'
MESHES = {
    "triangles": lambda folder: {"box": SQUARE, "cells": [32, 32]},
    "graded": lambda folder: {"box": SQUARE, "cells": [12, 12], "grading": [30, 1], "focus": [0.5, 0]},
    "hexahedra": lambda folder: {"box": [[0, 0, 0], [1, 1, 1]], "cells": [5, 6, 7]},
    "quadratic hexahedra": lambda folder: {"box": [[0, 0, 0], [1, 1, 1]], "cells": [40, 3, 4], "degree": 2},
    "unstructured": lambda folder: {"file": gmsh_file(folder / "m.msh", square(0.08))},
    "quadrilaterals": lambda folder: {"file": gmsh_file(folder / "m.msh", square(0.1), "Recombine Surface{1};")},
    "tetrahedra": lambda folder: {"file": gmsh_file(folder / "m.msh", CUBE)},
}


@pytest.fixture(scope="module", params=MESHES)
def transport(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mesh")
    return transport_on(folder, MESHES[request.param](folder))


def loads(transport, width, centre):
    return make_shape(transport, width, transport.domain.cells.box).loads(np.array([centre]), derivatives=True)


@pytest.mark.parametrize("width", [0, 1e-4, 0.004, 0.02, 0.07])
def test_mass_and_centre(transport, width):
    for centre in np.random.default_rng(1).uniform(0.44, 0.56, (3, transport.dim)):
        load = loads(transport, width, centre)
        assert load[:, 0].sum() == pytest.approx(1, abs=2e-5)
        np.testing.assert_allclose(transport.nodes.T @ load[:, 0], centre, atol=2e-5)
        # The centre of the load moves with the source, and not in jerks.
        np.testing.assert_allclose((transport.nodes - centre).T @ load[:, 1:], np.eye(transport.dim), atol=1e-3)


@pytest.mark.parametrize("width", [1e-3, 0.05])
def test_what_lies_outside_the_mesh_is_lost(transport, width):
    edge, corner = np.eye(transport.dim)[0] * -0.5 + 0.5, np.zeros(transport.dim)
    assert loads(transport, width, edge)[:, 0].sum() == pytest.approx(0.5, abs=1e-4)
    assert loads(transport, width, corner)[:, 0].sum() == pytest.approx(0.5**transport.dim, abs=1e-4)


@pytest.mark.parametrize("width", [0, 0.004, 0.07])
def test_slopes_are_those_of_the_load(transport, width):
    centre, direction = np.array([0.4712, 0.5331, 0.5113])[: transport.dim], np.array([0.6, -0.8, 0.3])[: transport.dim]
    ahead, behind = (loads(transport, width, centre + step * direction)[:, 0] for step in (1e-6, -1e-6))
    slope = loads(transport, width, centre)[:, 1:] @ direction
    np.testing.assert_allclose((ahead - behind) / 2e-6, slope, atol=1e-5 * np.abs(slope).max())


def transport_on(folder, mesh):
    tables = {"physics": {"diffusivity": 1}, "boundary": {"default": "wall"}, "sources": {"width": 0}, "mesh": mesh}
    job = StudyJob(write_study(folder, tables), "simulate")
    return Setup(*job.load(MPI.COMM_SELF)).transport


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("width", [0.01, 0.15])
def test_products_along_the_axes_equal_quadrature_on_the_cells(tmp_path, degree, width):
    mesh = {"box": [[0, 0, 0], [1, 1, 1]], "cells": [40, 4, 5], "grading": [1, 5, 1], "degree": degree}
    transport, centres = transport_on(tmp_path, mesh), np.array([[0.03, 0.4, 0.61], [0.5, 0.99, 0.2]])
    cells = transport.domain.cells
    exact = OnGrid(transport, width, cells.box)
    slow = Integrated(transport, width, np.arange(len(cells.size)), cells.size.max()).loads(centres, derivatives=True)
    np.testing.assert_allclose(exact.loads(centres, derivatives=True), slow, atol=2e-5 * np.abs(slow).max())
    fields = np.cos(transport.nodes @ [[1, 2], [3, 4], [5, 6]])
    products = exact.products(centres, exact.gather(fields))
    np.testing.assert_allclose(products.reshape(8, 2), exact.loads(centres, derivatives=True).T @ fields, atol=1e-12)


@pytest.mark.parametrize(("size", "degree"), [(None, 1), (0.03, 1), (0.012, 1), (0.012, 2)])
def test_the_lattice_sees_sources_at_their_width(tmp_path, size, degree):
    mesh = {"file": gmsh_file(tmp_path / "m.msh", square(size))} if size else {"box": SQUARE, "cells": [40, 40]}
    transport, width = transport_on(tmp_path, mesh | {"degree": degree}), 0.06
    footprint = make_shape(transport, width, transport.domain.cells.box)
    lattice = Lattice(transport, Placement(transport.domain, None, None), 2500)
    wave = footprint.on_lattice(lattice, footprint.gather(np.cos(20 * transport.nodes[:, :1])))[:, 0]
    inner = (np.abs(lattice.points - 0.5) < 0.25).all(axis=1)
    damped = np.exp(-((20 * width) ** 2) / 2) * np.cos(20 * lattice.points[:, 0])
    np.testing.assert_allclose(wave[inner], damped[inner], atol=0.04)
