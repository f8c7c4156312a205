"""Form compilation that survives a kill, and that groups of ranks can share.

FFCx marks a compilation in progress by creating its `.c` file. A killed run leaves that file behind, and whoever finds
it waits ten seconds and gives up, as they also do on a healthy compilation that takes longer. Here a compilation also
holds a file lock, which the system releases however its process ends: waiting has no limit, and a `.c` file that nobody
holds the lock for is removed.
"""

import fcntl
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import wraps
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

FFCX_JIT = "ffcx.codegeneration.jit"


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
    look_up, held = jit.get_cached_module, ExitStack()

    def get_cached_module(module_name: str, object_names: list[str], cache_dir: Path, timeout: int) -> Any:
        source = Path(cache_dir, module_name + ".c")
        if not _is_compiled(source):
            with suppress(OSError):  # a file system without locks: FFCx's own way remains
                _claim(source, timeout, held)
        return look_up(module_name, object_names, cache_dir, timeout)

    def releasing(compile_objects: Callable) -> Callable:
        @wraps(compile_objects)
        def compile_and_release(*arguments: Any, **options: Any) -> Any:
            with held:
                return compile_objects(*arguments, **options)

        return compile_and_release

    jit.get_cached_module = get_cached_module
    jit.compile_forms, jit.compile_expressions = releasing(jit.compile_forms), releasing(jit.compile_expressions)


def _is_compiled(source: Path) -> bool:
    return source.with_suffix(".c.cached").exists()


def _claim(source: Path, timeout: float, held: ExitStack) -> None:
    """Wait for whoever is compiling `source`, and clear away what a dead process left of it."""
    source.parent.mkdir(parents=True, exist_ok=True)
    lock = held.enter_context(source.with_suffix(".lock").open("ab", buffering=0))
    fcntl.flock(lock, fcntl.LOCK_EX)
    if Path(lock.name).stat().st_size == 0:
        # Nobody has held this lock, so a `.c` file is another program's, which gets the time that FFCx would give it.
        while not _is_compiled(source) and source.exists() and abs(time.time() - source.stat().st_mtime) < timeout:
            time.sleep(0.05)
        lock.write(b"held by pdeopt while it compiles\n")
    if not _is_compiled(source):
        for leftover in source.parent.glob(source.stem + ".*"):
            if leftover.suffix != ".lock":
                leftover.unlink()
