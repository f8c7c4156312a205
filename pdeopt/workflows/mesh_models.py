"""A study's mesh as the `StudyModels` of a localisation."""

from pathlib import Path
from typing import Any

from mpi4py import MPI

from pdeopt.inference.estimate import Estimate
from pdeopt.inference.sources import SourceFit
from pdeopt.inference.uncertainty import Uncertainty
from pdeopt.readings import Readings
from pdeopt.workflows.description import describe_mesh_study
from pdeopt.workflows.hierarchy import Hierarchy
from pdeopt.workflows.maps import write_maps
from pdeopt.workflows.setup import Setup


class MeshModels(Hierarchy):
    """The hierarchy of resolutions, together with what it adds to the results."""

    nuisance = None

    def __init__(self, setup: Setup, readings: Readings, peers: MPI.Comm | None, store: Path | None) -> None:
        super().__init__(setup, readings, peers, store)
        self.case, self.comm = setup.case, setup.domain.mesh.comm

    @property
    def solves(self) -> int:
        return self.setup.tally.solves

    def discretisation(self) -> str | None:
        reference = self.reference(self.own_level)
        return reference.resolution.method if reference else None

    def write(self, folder: Path, estimate: Estimate, fit: SourceFit, uncertainty: Uncertainty) -> dict[str, Any]:
        searched = self.studies[estimate.level]
        coarse = {"cells": searched.mesh.cells, "steps": searched.time and searched.time.steps}
        return {
            "searched_on": coarse if estimate.level < self.own_level else None,
            "model": describe_mesh_study(self.case, self.space.dim),
            "notes": self.setup.notes,
            **write_maps(folder, self, estimate, fit, uncertainty, self.case.field_scale),
        }
