"""How many nodes a Gmsh script asks for, from coarse meshes of it.

With every length of a cell multiplied by a factor f, the mesh has N(f) cells. f is halved from a value at which only
the geometry sets N, until N is a few thousand. The growth per halving then carries N on to f = 1. That growth rises
towards 2^d as the geometry matters less and thin parts are resolved, so the result errs low.

A size field h(x) can ask for small cells in a place that such meshes step over. So a script with one is also meshed
with a floor under its sizes, which keeps the grading that leads there, and 1/h^d is integrated over that mesh.

`least_nodes` runs this file as a program: Gmsh can crash or stall on a mesh that is coarser than its author meant, and
that must not stop the real one. It therefore imports nothing from pdeopt.
"""

import math
import os
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

CPU_SECONDS, WALL_SECONDS, BYTES = 3, 30, 2 * 10**9  # past these, the estimate so far stands
COARSEST, FINEST = 2**40, 4  # factors
ENOUGH_CELLS = 3000  # from which the growth is that of the sizes, and not of the geometry
MOST_CELLS = 50_000  # where thin parts hold the growth down
MARGIN = 2  # the estimate is divided by this
FLOORS = [1 / 12 / 2**n for n in range(10)]  # under the sizes that a field gives, against the diagonal
NODES_PER_CUBE = 0.5  # in a volume of h^d, at least
CELLS_PER_NODE = {2: {"Triangles": 2, "Quadrangles": 1}, 3: {"Tetrahedra": 7, "Hexahedra": 1, "Prisms": 2}}  # at most
_QUICK = {"ElementOrder": 1, "Optimize": 0, "OptimizeNetgen": 0, "Smoothing": 0, "LcIntegrationPrecision": 1e-2}


def least_nodes(script: str, enough: int) -> tuple[int, int]:
    """A low estimate of the nodes, or 0 if the trials tell nothing; and the dimension. They end once past `enough`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trial.geo")
        path.write_bytes(os.fsencode(script))
        command = [sys.executable, "-P", __file__, str(path), str(enough)]
        try:
            output = subprocess.run(command, input=b"", capture_output=True, timeout=WALL_SECONDS).stdout
        except subprocess.TimeoutExpired as late:
            output = late.stdout or b""
    estimates = re.findall(rb"^nodes (\d+) dim (\d)$", output, re.MULTILINE)
    return max(((int(nodes), int(dim)) for nodes, dim in estimates), default=(0, 2))


class _Trials:
    """A script that is open in Gmsh, and can be meshed more coarsely than it says."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._script = _scalable(os.fsdecode(path.read_bytes()))
        self._open(COARSEST)
        self.dim = 3 if gmsh.model.getEntities(3) else 2
        self.refinements = int(gmsh.parser.getNumber("trial_refinements")[0])
        self._smallest = gmsh.option.getNumber("Mesh.MeshSizeMin")
        self._largest = gmsh.option.getNumber("Mesh.MeshSizeMax")
        self._own_factor = gmsh.option.getNumber("Mesh.MeshSizeFactor")
        kinds = [gmsh.model.mesh.field.getType(field) for field in gmsh.model.mesh.field.list()]
        self.has_field = bool(kinds) and not any("Aniso" in kind for kind in kinds)  # that gives a single size
        self.has_counts = "Transfinite" in self._script or "Layers" in self._script
        if "Transfinite" in self._script and not gmsh.option.getNumber("Mesh.FlexibleTransfinite"):
            self._own_factor = max(self._own_factor, 1)  # or it would add nodes to curves that really ignore it

    def curve_nodes(self, factor: int) -> float:
        self._prepare(factor)
        gmsh.model.mesh.generate(1)
        return gmsh.option.getNumber("Mesh.NbNodes")

    def cells(self, factor: int) -> dict[str, float]:
        """The count of each kind; empty if Gmsh reports an error."""
        self._prepare(factor)
        if not self._mesh():
            return {}
        return {kind: gmsh.option.getNumber(f"Mesh.Nb{kind}") for kind in CELLS_PER_NODE[self.dim]}

    def integrate_field(self, floor: float) -> tuple[int, float]:
        """The cells of a mesh with this floor under its sizes, and the nodes that the field asks for in them."""
        sizes = {}

        def note_size(dim: int, tag: int, x: float, y: float, z: float, size: float) -> float:
            if dim == self.dim:
                sizes[x, y, z] = max(size, self._smallest) * self._own_factor
            return size

        box = gmsh.model.getBoundingBox(-1, -1)
        self._prepare(1, floor * math.dist(box[:3], box[3:]) / self._own_factor)
        gmsh.model.mesh.setSizeCallback(note_size)
        meshed = self._mesh()
        gmsh.model.mesh.removeSizeCallback()
        return _integrate(sizes, self.dim) if meshed else (0, 0.0)

    def _open(self, factor: int) -> None:
        self._path.write_bytes(os.fsencode(f"trial_factor = {factor}; trial_refinements = 0;\n{self._script}\n"))
        gmsh.clear()
        gmsh.open(str(self._path))

    def _prepare(self, factor: int, floor: float = 0.0) -> None:
        if "trial_factor" in self._script:
            self._open(factor)
        options = _QUICK | {"FlexibleTransfinite": 1, "MeshSizeFactor": self._own_factor * factor}
        options |= {"MeshSizeMin": max(self._smallest, floor), "MeshSizeMax": max(self._largest, floor)}
        for name, value in options.items():
            gmsh.option.setNumber(f"Mesh.{name}", value)

    def _mesh(self) -> bool:
        """Mesh the model, and return whether that went without an error."""
        gmsh.logger.start()
        gmsh.model.mesh.generate(1)  # which discards the last trial
        gmsh.model.mesh.generate(self.dim)
        messages = gmsh.logger.get()
        gmsh.logger.stop()
        return not any(message.startswith("Error") for message in messages)


def _scalable(script: str) -> str:
    """The script's own meshing would be at full size, and no option of Gmsh scales the layers of an extrusion."""
    script, meshings = re.subn(r"\bMesh\s+[123]\s*;", "", script)
    script = re.sub(r"\bRefineMesh\b", f"trial_refinements += {min(meshings, 1)}", script)
    return re.sub(r"\bLayers\s*\{([^{},]*)\}", r"Layers{Max(1, Floor((\1) / trial_factor))}", script)


def _integrate(sizes: dict[tuple[float, float, float], float], dim: int) -> tuple[int, float]:
    """A cell counts with the largest size at its corners, and only if it is known at all of them."""
    tags, x, _ = gmsh.model.mesh.getNodes()
    size_at = np.full(int(tags.max()) + 1, np.inf)
    size_at[tags] = [sizes.get(tuple(point), np.inf) for point in x.reshape(-1, 3).tolist()]
    count, cubes = 0, 0.0
    for _, cells, corners in zip(*gmsh.model.mesh.getElements(dim), strict=True):
        volumes = np.abs(gmsh.model.mesh.getElementQualities(cells, "volume"))
        cubes += volumes @ size_at[corners].reshape(len(cells), -1).max(axis=1) ** -dim
        count += len(cells)
    return count, NODES_PER_CUBE * cubes


def _first_factor(trials: _Trials) -> int:
    """Return the smallest factor at which the curves have only the nodes that their shapes need."""
    factor = COARSEST
    undivided = trials.curve_nodes(factor)
    while factor > FINEST and trials.curve_nodes(factor // 4) == undivided:
        factor //= 4
    return factor


def _extrapolations(trials: _Trials) -> Iterator[float]:
    """Yield estimates of the nodes from ever finer trials. Each refinement in the script multiplies them by 4."""
    counts: list[float] = []  # of cells, in the trials since the last that failed
    factor = _first_factor(trials)
    while factor >= (1 if trials.refinements else FINEST):
        cells = trials.cells(factor)
        counts = [*counts, sum(cells.values())] if any(cells.values()) else []
        nodes = sum(count / CELLS_PER_NODE[trials.dim][kind] for kind, count in cells.items())
        growth = min(counts[-1] / counts[-2], counts[-2] / counts[-3], 2**trials.dim) if len(counts) >= 3 else 1
        if factor == 1 or max(counts, default=0) >= ENOUGH_CELLS:
            yield nodes * growth ** math.log2(factor) * 4**trials.refinements
            if growth > 0.75 * 2**trials.dim or (growth > 1.5 and counts[-1] >= MOST_CELLS):
                return
        factor //= 2


def _integrals(trials: _Trials) -> Iterator[float]:
    """Yield estimates of the nodes from the size field, with ever lower floors under it."""
    before = 0
    for floor in FLOORS if trials.has_field else ():
        cells, nodes = trials.integrate_field(floor)
        yield nodes
        if cells == before or cells >= 3 * ENOUGH_CELLS:
            return
        before = cells


def _estimates(trials: _Trials) -> Iterator[float]:
    """Yield the estimates of both methods, the safer one first.

    A size field can make a scaled trial huge. Fixed counts of nodes or layers can make a trial with a floor huge.
    """
    methods = (_extrapolations, _integrals) if trials.has_counts else (_integrals, _extrapolations)
    for method in methods:
        for nodes in method(trials):
            yield nodes / MARGIN


def _main(path: Path, enough: int) -> None:
    for kind, most in (resource.RLIMIT_CPU, CPU_SECONDS), (resource.RLIMIT_DATA, BYTES), (resource.RLIMIT_CORE, 0):
        with suppress(ValueError):  # the limit is lower already
            resource.setrlimit(kind, (most, most))
    gmsh.initialize(readConfigFiles=False)
    gmsh.option.setNumber("General.Terminal", 0)
    trials = _Trials(path)
    gmsh.option.setNumber("General.AbortOnError", 0)  # after an abort, Gmsh stays locked
    for nodes in _estimates(trials):
        print(f"nodes {nodes:.0f} dim {trials.dim}", flush=True)
        if nodes > enough:
            return


if __name__ == "__main__":
    import gmsh

    _main(Path(sys.argv[1]), int(sys.argv[2]))
