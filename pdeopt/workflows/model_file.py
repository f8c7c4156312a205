"""A model file as a job: Python that defines `build(comm)`."""

from __future__ import annotations

import ast
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pdeopt.driver.offers import offered, ranks_of
from pdeopt.errors import InputError
from pdeopt.installation import STACK, require_dolfinx
from pdeopt.jit import protect_compilation
from pdeopt.space import Space
from pdeopt.workflows.job import default_title, digest

if TYPE_CHECKING:
    from mpi4py import MPI

    from pdeopt.workflows.job import Workflow

PACKAGE = Path(__file__).resolve().parents[1]
OWN_FOLDERS = tuple(f"{(PACKAGE / name).resolve()}{os.sep}" for name in ("", "problems", "meshes"))
LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


class ModelJob:
    """The inputs are the file, the user's own modules that it imports, and the data files that it lists in `INPUTS`."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        self.path = path
        self.options: dict[str, Any] = {}
        self._folder = path.resolve().parent
        self.title = default_title(path)
        self._tree = _parse(path)
        known = set(sys.modules)
        with chdir("."):  # until `build`: the command's paths count from where it was given
            self._module = _load(path)
            self._working_folder = Path.cwd()
        if not callable(getattr(self._module, "build", None)):
            raise InputError(f"{path}: no function build(comm); define one that returns the problem")
        imported = {*_named_imports(path.resolve(), self._folder), *_loaded_files(set(sys.modules) - known)}
        self.inputs = [path.absolute(), *sorted(imported - {path.resolve()}), *self._data_files()]
        self.digests = [digest(file) for file in self.inputs]

    def fingerprint(self) -> str:
        return hashlib.sha256("".join(self.digests).encode()).hexdigest()

    def ranks_per_solve(self, ranks: int) -> int:
        """One, since separate solves scale best; but a model that builds on COMM_WORLD needs all the ranks.

        So does one with a `Field`, whose search takes one step after another. That shows in its source, or in the
        source of the modules that it imports, before anything is built.
        """
        sources = (_parse(file) for file in self.inputs if file.suffix == ".py")
        return ranks if ranks > 1 and (_builds_on_world(self._tree) or any(map(_makes_field, sources))) else 1

    def prepare(self, comm: MPI.Comm, peers: MPI.Comm | None, store: Path | None) -> Workflow:
        if peers is not None and peers.size > 1 and _builds_on_world(self._tree):
            raise InputError(
                f"{self.path}: build uses COMM_WORLD and never its argument, so groups of ranks cannot solve side by "
                "side; create the mesh on comm, or leave out --ranks-per-solve"
            )
        problem = self.build(comm)
        if offered(problem, "design") is None:  # Each workflow is slow to import, and a run needs only one.
            from pdeopt.workflows.model import OwnModel

            return OwnModel(problem)
        from pdeopt.workflows.design import FieldDesign

        return FieldDesign(problem, store or Path())

    def build(self, comm: MPI.Comm) -> Any:
        os.chdir(self._working_folder)
        problem = self._module.build(comm)
        has_field = offered(problem, "design") is not None
        if not has_field and (offered(problem, "bounds") is None or not callable(offered(problem, "value"))):
            raise InputError(
                f"{self.path}: build returned {problem!r:.60}; return an object with bounds, value(x) and gradient(x)"
            )
        if ranks_of(problem) > comm.size:
            raise InputError(
                f"{self.path}: the problem lies on {ranks_of(problem)} ranks, but build was given {comm.size}; create "
                f"the mesh on the comm of build(comm), or give --ranks-per-solve {ranks_of(problem)}"
            )
        for file in map(Path, offered(problem, "input_files") or ()):
            if not file.is_file():
                raise InputError(f"{self.path}: input_files lists {file}, which is not a file")
            if not any(file.samefile(known) for known in self.inputs):
                self.inputs.append(file.absolute())
                self.digests.append(digest(file))
        try:
            if not has_field:
                Space(problem.bounds, offered(problem, "names"), offered(problem, "log"))
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        return problem

    def _data_files(self) -> list[Path]:
        listed = getattr(self._module, "INPUTS", [])
        if not isinstance(listed, list | tuple) or not all(isinstance(name, str | Path) for name in listed):
            raise InputError(f"{self.path}: INPUTS is {listed!r:.80}; give a list of the files that the model reads")
        for name in listed:
            if not (self._folder / name).is_file():
                raise InputError(f"{self.path}: INPUTS lists {str(name)!r}, but {self._folder / name} is not a file")
        return [self._folder / name for name in listed]


@contextmanager
def fresh_imports(path: Path) -> Iterator[None]:
    """Let a model import the user's modules as they are on disk now, and leave the caller's imports as they were."""
    search_path, writes_no_bytecode = list(sys.path), sys.dont_write_bytecode
    named = _named_imports(path.resolve(), path.resolve().parent) if path.suffix.lower() == ".py" else set()
    stale = [name for name in list(sys.modules) if named and name != "__main__" and named & _loaded_files({name})]
    hidden = {name: sys.modules.pop(name) for name in stale}
    known = set(sys.modules)
    try:
        yield
    finally:
        for name in set(sys.modules) - known if named else ():
            if _loaded_files({name}):
                del sys.modules[name]
        sys.modules.update(hidden)
        sys.path[:], sys.dont_write_bytecode = search_path, writes_no_bytecode


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}: {(error.text or '').strip()!r:.120}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


class _FromSource(SourceFileLoader):
    """Python's cache goes by a file's size and its time in whole seconds, so it can miss a quick edit."""

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


def _load(path: Path) -> ModuleType:
    """Import the file with its folder first on the path, as `python FILE` has it."""
    protect_compilation()
    sys.path.insert(0, str(path.resolve().parent))
    name = f"pdeopt_model_{path.stem.replace('.', '_')}"
    loader = _FromSource(name, str(path.resolve()))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    sys.modules[name] = module = module_from_spec(spec)
    sys.dont_write_bytecode = True  # for the same reason, nor are its local imports cached
    try:
        loader.exec_module(module)
    except ImportError as error:
        if (error.name or "").partition(".")[0] in STACK:
            require_dolfinx()
        raise
    return module


def _named_imports(path: Path, folder: Path) -> set[Path]:
    """Return the files under `folder` that import statements lead to, including those that have not run yet."""
    found, unread = {path}, [path]
    while unread:
        file = unread.pop()
        try:
            tree = _parse(file)
        except InputError:  # Python reports it if the import ever runs
            continue
        for base, parts in _import_targets(tree, file, folder):
            for depth in range(1, len(parts) + 1):
                stem = base.joinpath(*parts[:depth])
                for module in stem.with_name(stem.name + ".py"), stem / "__init__.py":
                    if module not in found and module.is_file() and _is_users_module(module):
                        found.add(module)
                        unread.append(module)
    return found


def _import_targets(tree: ast.Module, file: Path, folder: Path) -> Iterator[tuple[Path, list[str]]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((folder, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = file.parents[min(node.level, len(file.parents)) - 1] if node.level else folder
            package = node.module.split(".") if node.module else []
            yield from ((base, [*package, alias.name]) for alias in node.names)


def _loaded_files(names: set[str]) -> set[Path]:
    """Return the user's own among these modules. This finds what came through importlib or an extended path."""
    files = (getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in names)
    paths = (Path(file) for file in files if isinstance(file, str) and not file.startswith(LIBRARIES))
    return {path.resolve() for path in paths if path.suffix == ".py" and path.is_file() and _is_users_module(path)}


def _is_users_module(file: Path) -> bool:
    """Whether it is neither installed nor part of pdeopt, two of whose packages lie beside it in a checkout."""
    file = file.resolve()
    ours = str(file).startswith(OWN_FOLDERS)
    return ("examples" in file.parts or not ours) and not {"site-packages", "dist-packages"} & set(file.parts)


def _builds_on_world(tree: ast.Module) -> bool:
    """Whether the file passes COMM_WORLD to something, by any name, and `build` never looks at its own argument."""
    builds = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "build"]
    if not builds or not builds[-1].args.args:
        return False
    comm = builds[-1].args.args[0].arg
    if any(isinstance(node, ast.Name) and node.id == comm for node in ast.walk(builds[-1])):
        return False
    names = {"COMM_WORLD"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and _last_name(node.value) in names:
            names |= set(map(_last_name, node.targets)) - {""}
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    arguments = (argument for call in calls for argument in [*call.args, *(word.value for word in call.keywords)])
    return any(_last_name(argument) in names for argument in arguments)


def _makes_field(tree: ast.Module) -> bool:
    nodes = list(ast.walk(tree))
    names = {"Field", *(node.asname for node in nodes if isinstance(node, ast.alias) and node.name == "Field")}
    return any(isinstance(node, ast.Call) and _last_name(node.func) in names for node in nodes)


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
