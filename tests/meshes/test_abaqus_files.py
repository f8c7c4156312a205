"""Abaqus input files, as Abaqus/CAE and people write them."""

import pytest
from mesh_samples import middles, read, script

from pdeopt import InputError
from pdeopt.study.physics_sections import MeshSection

NODES = """*Node
 10, 0., 0.
 11, 1., 0.
** a comment among the data
 12, 2.
*NODE, NSET=Top
 20, 0., 1.
 21, 1., 1.
 22, 2., 1.
"""
ELEMENTS = """*Element, type=dc2d4
 7, 10, 11,
    21, 20
*Element, type=CPE4RH,
 elset=East
 9, 11, 12, 22, 21
*Element, type=MASS, elset=weight
 30, 10
"""
SETS = """*Elset, elset=West, generate
 7, 8
*Elset, elset=Both
 west, EAST
*Nset, nset="Left side"
 10,
*Nset, nset="Left side"
 20
"""
ASSEMBLY = f"""*Heading
*Part, name=Unused
*Node
 10, 5., 5.
*End Part
*Part, name=Plate
{NODES}{ELEMENTS}{SETS}*End Part
*Assembly, name=Assembly
*Instance, name=Plate-1, part=Plate
 100., 0., 0.
*End Instance
*Node
 10, 50., 50., 0.
*Nset, nset=Reference
 10, 11
*Elset, elset=West, instance=Plate-1
 9,
*Elset, elset=_Outlet_S2, internal, instance=Plate-1
 9,
*Surface, type=ELEMENT, name=Outlet
_Outlet_S2, S2
Plate-1.West, S1
*End Assembly
*Step
*Node Output
U,
*End Step
"""


def groups(domain):
    return {name: middles(domain, name) for name in domain.regions | domain.boundaries}


def test_sets_and_included_files(tmp_path):
    files = [script(tmp_path / "nodes.inp", NODES), script(tmp_path / "sets.txt", SETS)]
    path = tmp_path / "m.inp"
    path.write_text(f"*INCLUDE, INPUT=nodes.inp\n{ELEMENTS}*Include, input=sets.txt\n", newline="\r\n")
    assert groups(read(path)) == {
        "West": [[0.5, 0.5]],
        "East": [[1.5, 0.5]],
        "Both": [[0.5, 0.5], [1.5, 0.5]],
        "Top": [[0.5, 1], [1.5, 1]],
        "Left side": [[0, 0.5]],
    }
    assert MeshSection.model_construct(file=path).files == [path, *files]


def test_an_instance_with_its_translation_and_surfaces(tmp_path):
    found = groups(read(script(tmp_path / "m.inp", ASSEMBLY)))
    assert (found["Plate-1.West"], found["West"]) == ([[100.5, 0.5]], [[101.5, 0.5]])
    assert found["Outlet"] == [[100.5, 0], [102, 0.5]]
    assert not {"Reference", "_Outlet_S2", "weight"} & found.keys()


@pytest.mark.parametrize(
    ("kind", "corners", "faces"),
    [
        ("DC3D4", "000 300 030 003", [[1, 1, 0], [1, 0, 1], [1, 1, 1], [0, 1, 1]]),
        (
            "C3D8R",
            "000 200 220 020 002 202 222 022",
            [[1, 1, 0], [1, 1, 2], [1, 0, 1], [2, 1, 1], [1, 2, 1], [0, 1, 1]],
        ),
    ],
)
def test_the_faces_of_solids(tmp_path, kind, corners, faces):
    nodes = dict(enumerate(corners.split(), 1))
    lines = ["*NODE", *(f"{number}, {', '.join(x)}" for number, x in nodes.items())]
    lines += [f"*ELEMENT, TYPE={kind}", ", ".join(map(str, [1, *nodes]))]
    lines += [f"*SURFACE, NAME=F{n}\n1, S{n}" for n in range(1, len(faces) + 1)]
    assert groups(read(script(tmp_path / "m.inp", "\n".join(lines)))) == {f"F{n}": [x] for n, x in enumerate(faces, 1)}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("*End Instance", "*End Instance\n*Instance, name=Two, part=Plate\n*End Instance", "several instances"),
        ("*End Instance", "0, 0, 0, 0, 0, 1, 90\n*End Instance", "rotated"),
        ("*Step", "*Ngen\n10, 12", r"\*Ngen is not read"),
        ("NSET=Top", "SYSTEM=C", "SYSTEM=C is not read"),
        ("dc2d4", "U1", "type 'U1'"),
        ("22, 21\n", "22, 99\n", "node 99"),
        (" 9, 11,", " 7, 11,", "one number to two elements"),
        ("west, EAST", "north", "'north', which is not defined"),
        ("*Step", "*Include, input=absent.inp", "no such file"),
        ("*Step", "*Include, input=m.inp", "includes itself"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(script(tmp_path / "m.inp", ASSEMBLY.replace(old, new)))
