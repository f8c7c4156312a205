"""Meshes with named regions and boundaries, from a box or a file."""

from pdeopt.meshes.box import box_domain, graded_axis
from pdeopt.meshes.domain import Domain
from pdeopt.meshes.files import read_domain

__all__ = ["Domain", "box_domain", "graded_axis", "read_domain"]
