"""Form compilation that survives a kill, and that groups of ranks on several nodes can share.

FFCx marks a compilation in progress by creating its `.c` file. A killed run leaves that file behind, and whoever finds
it waits ten seconds and gives up, as they also do on a healthy compilation that takes longer. Here each process
compiles in a folder of its own, and moves only finished files into the cache. So no process can spoil another's work,
and a lock serves only to keep them from all doing the same.

Two searches in FFCx, whose cost grows with the size of the cache and with the square of a form's length, are replaced
by look-ups on the way. All this rests on the internals of the one release that installation.py accepts.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any
from uuid import uuid4

from pdeopt.driver.locks import try_lock
from pdeopt.driver.waiting import wait_until

FFCX_JIT = "ffcx.codegeneration.jit"
LOCK_PATIENCE = 30.0  # seconds. Few forms take longer to compile, and the lock's holder may be stuck.


def protect_compilation() -> None:
    """Cover every later compilation in this process, a user's too. Imports nothing, and may be called again."""
    if FFCX_JIT in sys.modules:
        _protect(sys.modules[FFCX_JIT])
    elif not any(isinstance(finder, _OnImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, _OnImport())


class _OnImport(MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == FFCX_JIT else None
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_protect(module: Any) -> None:
                execute(module)
                _protect(module)

            loader.exec_module = execute_and_protect
        return spec


def _protect(jit: Any) -> None:
    if hasattr(jit.compile_forms, "__wrapped__") or not hasattr(jit, "get_cached_module"):
        return
    compile_objects, held = jit._compile_objects, ExitStack()

    def get_cached_module(module_name: str, object_names: list[str], cache_dir: Path, timeout: int) -> Any:
        source = Path(cache_dir, module_name + ".c")
        if not _is_compiled(source):
            _wait_for_others(source, timeout, held)
        if _is_compiled(source):
            return _load(cache_dir, module_name, object_names)
        source.touch()  # Other programs that use FFCx now wait for this one.
        return None, None

    def compile_apart(
        declarations: str, objects: Any, names: Any, module: str, options: Any, cache: Path, *rest: Any, **more: Any
    ) -> Any:
        with tempfile.TemporaryDirectory(prefix="pdeopt-form-") as own:
            code = compile_objects(declarations, objects, names, module, options, Path(own), *rest, **more)
            _publish(Path(own, module + ".c"), cache)
        return code

    def releasing(compile_and_load: Callable) -> Callable:
        @wraps(compile_and_load)
        def compile_and_release(*arguments: Any, **options: Any) -> Any:
            with held:
                return compile_and_load(*arguments, **options)

        return compile_and_release

    jit.get_cached_module, jit._compile_objects, jit._load_objects = get_cached_module, compile_apart, _load
    jit.compile_forms, jit.compile_expressions = releasing(jit.compile_forms), releasing(jit.compile_expressions)
    import_module("ffcx.ir.analysis.valuenumbering").ValueNumberer.get_node_symbols = _symbols_of_node


def _symbols_of_node(numberer: Any, expression: Any) -> Any:
    """FFCx would compare the expression with every node of the form's graph, although the graph has an index."""
    return numberer.V_symbols[numberer.G.e2i[expression]]


def _load(cache: Path, module_name: str, object_names: list[str]) -> tuple[list[Any], Any]:
    """FFCx would list the whole cache to find the file, which for each form takes the longer the more there are."""
    spec: Any = spec_from_file_location(module_name, Path(cache, module_name + EXTENSION_SUFFIXES[0]))
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return [getattr(module.lib, name) for name in object_names], module


def _is_compiled(source: Path) -> bool:
    return source.with_suffix(".c.cached").exists()


def _wait_for_others(source: Path, timeout: float, held: ExitStack) -> None:
    """Give whoever is compiling `source` the time to finish, and hold its lock."""
    source.parent.mkdir(parents=True, exist_ok=True)
    if source.exists() and not source.with_suffix(".lock").exists():
        # The file is another program's, which gets the time that FFCx would give it.
        wait_until(lambda: _is_compiled(source), timeout - abs(time.time() - source.stat().st_mtime))
    try_lock(held.enter_context(source.with_suffix(".lock").open("ab")).fileno(), LOCK_PATIENCE)


def _publish(source: Path, cache: Path) -> None:
    """Move a compilation into the cache, each file in one step, and last the one that marks it as finished."""
    for file in (*source.parent.glob("*.so"), source, source.with_suffix(".c.cached")):
        if not _is_compiled(cache / source.name):
            Path(shutil.copy(file, cache / f".draft-{uuid4().hex}")).replace(cache / file.name)
