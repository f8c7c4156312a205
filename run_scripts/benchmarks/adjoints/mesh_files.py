"""The CPU time to read a study's mesh file, with its checks, beside the bare calls of Gmsh and DOLFINx."""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gmsh
import numpy as np
from dolfinx import io, mesh
from dolfinx.io.gmsh import MeshData, model_to_mesh
from mpi4py import MPI

from pdeopt.study.physics_sections import MeshSection
from pdeopt.workflows.setup import make_domain

SELF = MPI.COMM_SELF
SCRIPT = """SetFactory("OpenCASCADE"); Rectangle(1) = {0, 0, 0, 1, 1};
Physical Surface("plate") = {1}; Physical Curve("edge") = {1:4}; Mesh.MeshSizeMax = %g;
"""


def timed(action: Callable[[Path], Any], path: Path) -> tuple[float, Any]:
    """The seconds, with those of any process that it starts; and the result."""
    before = sum(os.times()[:4])
    result = action(path)
    return sum(os.times()[:4]) - before, result


def ours(path: Path) -> object:
    return make_domain(SELF, MeshSection.model_construct(file=path)).pieces


def bare_gmsh(path: Path) -> MeshData:
    gmsh.initialize(interruptible=False)
    gmsh.option.setNumber("General.Terminal", 0)
    gmsh.open(str(path))
    if path.suffix == ".geo":
        gmsh.model.mesh.generate(3)
    return model_to_mesh(gmsh.model, SELF, 0, gdim=2)


def bare_xdmf(path: Path) -> None:
    with io.XDMFFile(SELF, path, "r") as file:
        msh = file.read_mesh(mesh.GhostMode.none)
        msh.topology.create_connectivity(1, 2)
        for name in "cell_tags", "facet_tags":
            file.read_meshtags(msh, name)


def save_other_formats(data: MeshData, script: Path) -> None:
    gmsh.write(str(script.with_suffix(".msh")))
    with io.XDMFFile(SELF, script.with_suffix(".xdmf"), "w") as file:
        file.write_mesh(data.mesh)
        for tags in data.cell_tags, data.facet_tags:
            file.write_meshtags(tags, data.mesh.geometry)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=float, default=1e5)
    size = np.sqrt(1.155 / parser.parse_args().nodes)  # of equilateral triangles
    print("file | pdeopt, s | floor, s | ratio")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "plate.geo")
        script.write_text(SCRIPT % size)
        for ending, bare in {".geo": bare_gmsh, ".msh": bare_gmsh, ".xdmf": bare_xdmf}.items():
            path = script.with_suffix(ending)
            floor, data = timed(bare, path)
            if path == script:
                save_other_formats(data, script)
            if gmsh.isInitialized():
                floor += timed(lambda _: gmsh.finalize(), path)[0]
            seconds, _ = timed(ours, path)
            print(f"{ending} | {seconds:.2f} | {floor:.2f} | {seconds / floor:.2f}", flush=True)


if __name__ == "__main__":
    main()
