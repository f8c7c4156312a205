"""A source has the right mass, centre and spread at any width, on any cells."""

import numpy as np
import pytest
from mpi4py import MPI
from series import write_study
from study_runs import SQUARE, gmsh_file, square

from pdeopt.cli.study import StudyJob
from pdeopt.problems.sources import make_footprint
from pdeopt.problems.transport.equation import Transport

CUBE = 'SetFactory("OpenCASCADE"); Box(1) = {0, 0, 0, 1, 1, 1}; Mesh.MeshSizeMax = 0.25;'
MESHES = {
    "triangles": lambda folder: {"box": SQUARE, "cells": [32, 32]},
    "graded": lambda folder: {"box": SQUARE, "cells": [12, 12], "grading": [30, 1], "focus": [0.5, 0]},
    "hexahedra": lambda folder: {"box": [[0, 0, 0], [1, 1, 1]], "cells": [5, 6, 7]},
    "unstructured": lambda folder: {"file": gmsh_file(folder / "m.msh", square(0.08))},
    "quadrilaterals": lambda folder: {"file": gmsh_file(folder / "m.msh", square(0.1), "Recombine Surface{1};")},
    "tetrahedra": lambda folder: {"file": gmsh_file(folder / "m.msh", CUBE)},
}


@pytest.fixture(scope="module", params=MESHES)
def transport(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mesh")
    tables = {"physics": {"diffusivity": 1}, "boundary": {"default": "wall"}, "sources": {"width": 0}}
    job = StudyJob(write_study(folder, tables | {"mesh": MESHES[request.param](folder)}), "simulate")
    return Transport(job.domain(MPI.COMM_SELF), job.study)


def loads(transport, width, centre):
    return make_footprint(transport, width, transport.domain.cells.box).loads(np.array([centre]), slopes=True)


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
