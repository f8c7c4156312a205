"""Gmsh's .msh and .geo files, read by Gmsh itself. A script gives the mesh that Gmsh would save.

DOLFINx's own reader refuses a mesh without groups, drops cells that are in none, and raises on one rank only.
"""

import os
import re
import signal
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path

import gmsh
import numpy as np

from pdeopt.errors import InputError
from pdeopt.meshes.formats import scripts
from pdeopt.meshes.formats.arrays import Block, Contents, Group, element_numbers, joined
from pdeopt.meshes.formats.checks import is_flat
from pdeopt.meshes.formats.shapes import keys

DENSE_TAGS = 10**7  # Node tags index an array. Larger ones, which may be sparse, are renumbered first.

type Entity = tuple[int, int]  # the dimension and the tag of a curve, a surface or a volume


def read_msh(path: Path) -> Contents:
    if not scripts.is_mesh(path):
        raise InputError("this is not a Gmsh mesh, which starts with $MeshFormat")
    with path.open("rb") as file:
        version_2 = bool(re.search(rb"\$MeshFormat\s+2", file.read(2**16)))  # comments may come first
    _open(path, switch_tags=version_2)
    return _tagged_elements() if version_2 else _grouped_entities(_entities())


def read_geo(path: Path) -> Contents:
    _open_script(path)
    top = gmsh.model.getEntities(gmsh.model.getDimension())
    # Partitioning moves a finished mesh to new entities, and leaves the old ones empty.
    meshed = all(map(_has_elements, top)) or gmsh.model.getNumberOfPartitions() > 0
    if not (meshed and scripts.has_mesh_command(path)):
        gmsh.model.mesh.generate(3)
        return _as_saved()
    own = _as_saved()
    return own if _survives_meshing(own) else replace(own, changes=[*own.changes, "the script's own meshing"])


def _open(path: Path, switch_tags: bool = False) -> None:
    scripts.refuse_side_effects(path)
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    gmsh.option.setNumber("General.Terminal", 0)
    gmsh.option.setNumber("Mesh.SwitchElementTags", switch_tags)
    gmsh.open(str(path))


def _open_script(path: Path) -> None:
    """A loop may never end, so a timer ends this process if the script takes too long, its meshing aside."""
    scripts.refuse_side_effects(path)
    if scripts.has_loop(path):
        signal.setitimer(signal.ITIMER_VIRTUAL, scripts.LOOP_SECONDS)
        if scripts.has_mesh_command(path):
            with tempfile.NamedTemporaryFile(suffix=".geo", buffering=0) as copy, suppress(Exception):
                copy.write(os.fsencode(scripts.without_meshing(path)))
                _open(Path(copy.name))  # Any error in it is left for the script itself to raise.
            gmsh.finalize()
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    _open(path)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _survives_meshing(own: Contents) -> bool:
    """Return whether meshing the model once more leaves it as it is, which `Domain.interpretation` has to tell."""
    if gmsh.model.getNumberOfPartitions():  # Gmsh can crash on meshing such a model
        return False
    try:
        gmsh.model.mesh.generate(3)
        again = _as_saved()
    except Exception:  # Gmsh raises nothing more specific
        return False
    return len(own.blocks) == len(again.blocks) and all(
        np.array_equal(own.x[one.nodes], again.x[other.nodes])
        for one, other in zip(own.blocks, again.blocks, strict=True)
    )


def _as_saved() -> Contents:
    """Gmsh scales the nodes as it saves them, and leaves out what is in no physical group.

    If that would leave no mesh to solve on, as when a script names only its boundaries, every cell is kept.
    """
    entities = _entities()
    grouped = [entity for entity in entities if len(gmsh.model.getPhysicalGroupsForEntity(*entity))]
    changes = []
    if not gmsh.option.getNumber("Mesh.SaveAll") and _make_a_mesh(grouped):
        if any(entity[0] == entities[0][0] for entity in set(entities) - set(grouped)):
            changes.append("without the cells that are in no group")
        entities = grouped
    contents = _grouped_entities(entities)
    if (scale := gmsh.option.getNumber("Mesh.ScalingFactor")) != 1:
        changes.append("scaled by Mesh.ScalingFactor")
    return replace(contents, x=scale * contents.x, changes=contents.changes + changes)


def _make_a_mesh(entities: list[Entity]) -> bool:
    """Return whether there is a volume among the entities, or their surfaces make a 2D mesh."""
    dim = max((dim for dim, _ in entities), default=0)
    if dim != 2 or not gmsh.model.getEntities(3):
        return dim >= 2
    nodes = [gmsh.model.mesh.getNodes(*entity, includeBoundary=True)[1] for entity in entities if entity[0] == 2]
    return is_flat(np.concatenate(nodes).reshape(-1, 3))


def _entities() -> list[Entity]:
    """Return the volumes, surfaces and curves that have elements, in that order.

    A ghost entity only repeats the cells of other partitions.
    """
    entities = [entity for dim in (3, 2, 1) for entity in gmsh.model.getEntities(dim)]
    return [entity for entity in entities if _has_elements(entity) and not _is_ghost(entity)]


def _has_elements(entity: Entity) -> bool:
    return len(gmsh.model.mesh.getElementTypes(*entity)) > 0


def _is_ghost(entity: Entity) -> bool:
    return gmsh.model.getType(*entity).startswith("Ghost")


def _ghost_changes() -> list[str]:
    ghosts = filter(_is_ghost, gmsh.model.getEntities())
    return ["without ghost cells"] if any(map(_has_elements, ghosts)) else []


def _elements(entities: list[Entity]) -> tuple[np.ndarray, list[Block], dict[Entity, np.ndarray]]:
    """Return the nodes, the elements of the top two dimensions, and the numbers of each entity's elements."""
    if gmsh.model.mesh.getMaxNodeTag() > DENSE_TAGS:
        gmsh.model.mesh.renumberNodes()
    tags, coordinates, _ = gmsh.model.mesh.getNodes(returnParametricCoord=False)
    x = np.full((int(tags.max(initial=0)) + 1, 3), np.nan)
    x[tags] = coordinates.reshape(-1, 3)
    blocks, owners = [], []
    for dim, tag in entities:
        if dim >= entities[0][0] - 1:
            for kind, numbers, nodes in zip(*gmsh.model.mesh.getElements(dim, tag), strict=True):
                shape = gmsh.model.mesh.getElementProperties(kind)[0].split()[0].lower()
                blocks.append(Block(shape, dim, nodes.view(np.int64).reshape(len(numbers), -1)))
                owners.append((dim, tag))
    members: dict[Entity, np.ndarray] = {}
    for owner, numbers in zip(owners, element_numbers(blocks), strict=True):
        members[owner] = joined([members.get(owner, numbers[:0]), numbers])
    return x, blocks, members


def _groups(members: dict[Entity, np.ndarray], tags_of: dict[Entity, list[int]]) -> list[Group]:
    """Return the physical groups, from each entity's elements and physical tags."""
    parts: dict[Entity, list[np.ndarray]] = {}
    for (dim, entity), tags in tags_of.items():
        for tag in tags:
            parts.setdefault((dim, tag), []).append(members[dim, entity])
    return [Group(gmsh.model.getPhysicalName(*key), str(key[1]), joined(parts[key])) for key in sorted(parts)]


def _grouped_entities(entities: list[Entity]) -> Contents:
    """Read a model in which whole entities belong to physical groups."""
    x, blocks, members = _elements(entities)
    tags_of = {entity: sorted(set(gmsh.model.getPhysicalGroupsForEntity(*entity).tolist())) for entity in members}
    for (dim, entity), tags in tags_of.items():
        if dim == entities[0][0] > 1 and len(tags) > 1:
            kind = "surface" if dim == 2 else "volume"
            raise InputError(f"{kind} {entity} is in the groups {' and '.join(map(str, tags))}; keep it in one group")
    return Contents(x, blocks, _groups(members, tags_of), node_order="gmsh", changes=_ghost_changes())


def _tagged_elements() -> Contents:
    """Read a file of version 2, in which each element has its own physical tag, or 0.

    Gmsh would put a whole entity in every group that one of its elements names, and other programs often write all
    elements in one entity. So the file was opened with the two tags switched: its entities are the physical groups.
    """
    x, blocks, members = _elements(_entities())
    tag_of = {entity: gmsh.model.getParent(*entity) if _is_partition(entity) else entity for entity in members}
    tags_of = {entity: [tag] if tag > 0 and dim == entity[0] else [] for entity, (dim, tag) in tag_of.items()}
    changes = _ghost_changes() + (["groups by element"] if _splits_an_entity(blocks, members, tag_of) else [])
    return Contents(x, blocks, _groups(members, tags_of), node_order="gmsh", changes=changes)


def _is_partition(entity: Entity) -> bool:
    return gmsh.model.getType(*entity).startswith("Partition")


def _splits_an_entity(blocks: list[Block], members: dict[Entity, np.ndarray], tag_of: dict[Entity, Entity]) -> bool:
    """With the tags switched, return whether two physical tags divide one of the file's entities between them.

    An entity that is wholly in two groups is not divided: the file lists its elements once for each.
    """
    sharers: dict[Entity, list[Entity]] = {}
    for entity in members:
        if tag_of[entity][0] == entity[0]:
            for elementary in gmsh.model.getPhysicalGroupsForEntity(*entity).tolist() or [0]:
                sharers.setdefault((entity[0], elementary), []).append(entity)
    parts: dict[Entity, list[np.ndarray]] = {}
    for entity, numbers in members.items():
        parts.setdefault(tag_of[entity], []).append(numbers)
    pairs = (pair for shared in sharers.values() for pair in combinations(shared, 2))
    element_keys = cache(lambda: np.concatenate([keys(block.nodes) for block in blocks]))  # Most files have no pair.
    return any(
        not np.isin(element_keys()[members[one]], element_keys()[joined(parts[tag_of[other]])]).any()
        for one, other in pairs
        if tag_of[one] != tag_of[other]
    )
