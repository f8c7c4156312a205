"""What Gmsh would run on opening a file, read without running it.

A .geo file is a program, which can start others and write anywhere. Gmsh also runs any file whose format it does not
recognise, and `NAME.opt` beside whatever it opens. The commands here are those of Gmsh's parser (src/parser/Gmsh.y),
and the formats those of its `MergeFile` (src/common/OpenFile.cpp).
"""

import os
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NoReturn

from pdeopt.errors import InputError
from pdeopt.meshes.formats.sizes import refuse_includes

LOOP_SECONDS = 20  # of CPU time, for a script with loops to build its geometry. Meshing it has no limit.
MESH_HEADERS = (b"$MeshFormat", b"$Comments", b"$NOD")
DATA_ENDINGS = (".step", ".stp", ".iges", ".igs", ".stl", ".STEP", ".STP", ".IGES", ".IGS", ".STL", ".brep")

# A command's name is free for a variable or, as in Print.Width, for a group of options.
_AS_COMMAND = r"\b(?!\s*[-+*^=.,;)}])"
_FORBIDDEN = {
    "starts another program": rf"\b(System{_AS_COMMAND}|((NonBlocking)?SystemCall|OnelabRun|ExternalProcess)\b)",
    "writes a file": rf"\b((Save|Print|CreateDir){_AS_COMMAND}|(LogFileName|ErrorFileName|DebugSurface)\b)",
    "can write files": r"\b(Plugin|AdaptMesh|AutomaticMeshSizeField)\b",
    "can spell any command": r"\b(StringToName|S2N)\b",
    "ends or holds up the program": r"\b(Exit|Sleep)\b",
}
_COMMENT_OR_STRING = re.compile(r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"]*"?|'[^']*'?""", re.DOTALL)
_TOKEN = re.compile(_COMMENT_OR_STRING.pattern + r"|[][()>;]", re.DOTALL)
_READS = re.compile(r"\b(Include|Merge|MergeWithBoundingBox)\b", re.ASCII)
_PLAIN_NAME = re.compile(r"""\s*(?:"([^"\0]*)"|'([^'\0]*)')\s*;""")
_LONGEST_STRING = 1023


def refuse_side_effects(path: Path) -> None:
    """Raise `InputError` if opening this file would do more than describe a mesh."""
    waiting, seen = [("Merge", path)], set()
    while waiting:
        command, file = waiting.pop()
        place = (command, file.parent.resolve(), file.name)
        if place in seen or not os.path.isfile(file):
            continue
        seen.add(place)
        if command != "Include":
            waiting.append(("Merge", file.with_name(file.name + ".opt")))
        if command == "Include" or _is_script(file):
            text = _read(file)
            _refuse_commands(file, text)
            waiting += [(command, named) for command, named, _ in _files_read(file, text)]


def is_mesh(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16).startswith(MESH_HEADERS)


def has_mesh_command(path: Path) -> bool:
    """Return whether the script, or one that it includes, has a command such as `Mesh 2;`."""
    return bool(re.search(rf"\bMesh{_AS_COMMAND}", _code(standalone_text(path)), re.ASCII))


def has_loop(path: Path) -> bool:
    """Return whether the script, or one that it includes, has a loop or calls a macro, which may call itself."""
    return bool(re.search(r"\b(For|Call)\b", _code(standalone_text(path)), re.ASCII))


def without_meshing(path: Path) -> str:
    return re.sub(r"\b(Mesh\s+[123]|RefineMesh)\s*;", "", standalone_text(path))


def standalone_text(path: Path) -> str:
    """Return the script without comments, with what it includes in place and full names for other files."""
    return _expanded(path, 0, count())


def _expanded(path: Path, depth: int, includes: Iterator[int]) -> str:
    refuse_includes(path, depth, next(includes))
    text = _read(path)
    for command, named, span in reversed(list(_files_read(path, text))):
        included = command == "Include" and os.path.isfile(named)
        statement = _expanded(named, depth + 1, includes) + "\n" if included else f'{command} "{named.absolute()}";'
        text = text[: span.start] + statement + text[span.stop :]
    text = _COMMENT_OR_STRING.sub(lambda found: " " if found[0].startswith("/") else found[0], text)
    data = r'(\b(?:ShapeFromFile|ListFromFile)\s*[(\[]\s*")([^"]*)'
    return re.sub(data, lambda found: found[1] + str(path.parent.absolute() / found[2]), text)


def _read(path: Path) -> str:
    return os.fsdecode(path.read_bytes())


def _is_script(path: Path) -> bool:
    if path.suffix == ".gz":
        raise InputError(f"{path}: Gmsh would start another program to unpack it; unpack it yourself")
    return path.suffix not in DATA_ENDINGS and not is_mesh(path)


def _code(text: str) -> str:
    """The text with its comments and strings blanked, each character in its place.

    Gmsh can lose track of them in a long string, or when it skips to the end of a block. Where that could bring it out
    inside one, all the text counts as code.
    """
    code = _COMMENT_OR_STRING.sub(_blank, text)
    has_blocks = re.search(r"\b(If|ElseIf|Else|For|Macro|Function)\b", code, re.ASCII)
    for found in _COMMENT_OR_STRING.finditer(text):
        too_long = not found[0].startswith("/") and len(found[0]) > _LONGEST_STRING
        ends_block = has_blocks and re.search(r"(EndIf|EndFor|Else|ElseIf|Return)(?![A-Za-z_])", found[0])
        if too_long or ends_block or "\0" in found[0]:
            return text
    return code


def _blank(found: re.Match) -> str:
    return (" " if found[0].startswith("/") else '"') * len(found[0])


def _refuse_commands(path: Path, text: str) -> None:
    code = _code(text)
    for effect, pattern in _FORBIDDEN.items():
        if found := re.search(pattern, code, re.ASCII):
            _refuse(path, text, found.start(), f"{found[0]} {effect}")
    for found in re.finditer(r"\bPrintf\b", code, re.ASCII):
        if _is_redirected(text, found.end()):
            _refuse(path, text, found.start(), "Printf(...) > writes a file")


def _is_redirected(text: str, start: int) -> bool:
    """Whether the statement that goes on from here has a > outside its brackets."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += {"(": 1, "[": 1, ")": -1, "]": -1}.get(token[0], 0)
        if token[0] == ";" or (token[0] == ">" and depth <= 0):
            return token[0] == ">"
    return False


def _files_read(path: Path, text: str) -> Iterator[tuple[str, Path, slice]]:
    """Each Include or Merge: the command, its file, and the statement's place in the text."""
    for found in _READS.finditer(_code(text)):
        name = _PLAIN_NAME.match(text, found.end())
        if not name:
            _refuse(path, text, found.start(), f"{found[0]} runs a file that is not named in plain quotes")
        yield found[0], path.parent / (name[1] or name[2] or ""), slice(found.start(), name.end())


def _refuse(path: Path, text: str, position: int, cause: str) -> NoReturn:
    line = text.count("\n", 0, position) + 1
    raise InputError(
        f"{path}, line {line}: {cause}, which reading a mesh must not do. Remove it; or, if you trust the script, "
        "mesh it with Gmsh yourself and give the .msh file"
    )
