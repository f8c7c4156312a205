"""The meshes in ../shared/cases/meshes, with the values that their expected.txt give."""

import json

import numpy as np
import pytest
from helpers import SHARED, needs_shared, pdeopt
from mpi4py import MPI

from pdeopt.meshes import read_domain

pytestmark = needs_shared
CASES = SHARED / "cases/meshes"


def read(file):
    return read_domain(MPI.COMM_SELF, CASES / file)


@pytest.mark.parametrize(
    ("study", "integral", "ranks"),
    [
        ("geo-ungrouped-surface/geo.toml", 0.863, 1),
        ("mesh-abaqus-inp/study.toml", 0.5, 1),
        ("msh-ghost-cells/ppartg.toml", 1.105, 2),
        ("msh-one-entity-two-groups/study.toml", 0.5, 1),
        ("xdmf-lines-and-triangles/study.toml", 0.5, 2),
        ("xdmf-unused-node/study.toml", 0.5, 1),
    ],
)
def test_the_integral_of_the_field(tmp_path, study, integral, ranks):
    pdeopt("simulate", CASES / study, "--out", tmp_path / "out", ranks=ranks)
    assert json.loads((tmp_path / "out/simulation.json").read_text())["integral"] == pytest.approx(integral, abs=5e-4)


@pytest.mark.parametrize(
    ("file", "cells", "regions", "boundaries"),
    [
        ("geo-own-meshing/refine3.geo", 9120, {"a", "1"}, set()),
        ("mesh-abaqus-inp/part.inp", 32, set(), set()),
        ("msh-ghost-cells/ppartg.msh", 3892, {"steel", "copper", "1", "2"}, {"clamp", "hole", "3", "4"}),
        ("msh-one-entity-two-groups/part.msh", 32, {"6", "7"}, {"8"}),
        ("xdmf-lines-and-triangles/part.xdmf", 32, {"6", "7"}, {"8"}),
        ("xdmf-unused-node/part.xdmf", 32, {"6", "7"}, set()),
    ],
)
def test_cells_and_groups(file, cells, regions, boundaries):
    domain = read(file)
    assert (len(domain.cells.size), set(domain.regions), set(domain.boundaries)) == (cells, regions, boundaries)


def test_the_scripts_own_order_and_scale():
    assert len(read("geo-own-meshing/order.geo").mesh.geometry.x) == 258
    np.testing.assert_allclose(read("geo-scaling-factor/mm.geo").cells.box, [[0, 0], [0.2, 0.1]], atol=1e-12)


@pytest.mark.parametrize(
    ("command", "study", "cause"),
    [
        ("run", "beam-through-hole/study.toml", "crosses a hole"),
        ("simulate", "hex-order-3/s.toml", "hexahedra of order 1 or 2"),
    ],
)
def test_refusals(tmp_path, command, study, cause):
    message = " ".join(pdeopt(command, CASES / study, "--out", tmp_path / "out", status=2).stderr.split())
    assert cause in message
    assert "enlarge" not in message
