"""Which facets each of a study's boundary conditions holds on."""

from collections.abc import Mapping

import numpy as np

from pdeopt.errors import InputError
from pdeopt.meshes import Domain
from pdeopt.problems.transport.physics import BoundaryData


def assign_facets(domain: Domain, conditions: Mapping[str, BoundaryData]) -> dict[str, np.ndarray]:
    """Return this rank's facets for each condition, `default` first. Every outer facet gets exactly one."""

    def count(facets: np.ndarray) -> int:
        return domain.mesh.comm.allreduce(len(facets))

    rest = domain.exterior
    assigned: dict[str, np.ndarray] = {}
    for name, condition in conditions.items():
        if name == "default":
            continue
        try:
            facets = domain.boundary(name)
        except InputError as error:
            raise InputError(f"boundary.{name}: {error}") from None
        if condition.kind != "value" and count(np.setdiff1d(facets, domain.exterior)):
            raise InputError(f"boundary.{name} lies inside {domain.origin}, where only {{ value = ... }} can hold")
        for other, taken in assigned.items():
            if count(np.intersect1d(facets, taken)):
                raise InputError(f"boundary.{name} and boundary.{other} overlap in {domain.origin}; keep one of them")
        assigned[name] = facets
        rest = np.setdiff1d(rest, facets)
    if "default" in conditions:
        return {"default": rest} | assigned
    if count(rest):
        aliases = set(domain.tags.values())
        bare = [name for name, part in domain.boundaries.items() if count(np.intersect1d(part, rest))]
        which = ", ".join(name for name in bare if name not in aliases) or f"{count(rest)} unnamed facets"
        raise InputError(f'[boundary] has no condition for {which}; add one, or a default such as default = "wall"')
    return assigned
