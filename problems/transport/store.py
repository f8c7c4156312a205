"""Sensor adjoints on disk, for a later run whose readings have other values or that seeks another count.

A file's name is a hash of all that its contents depend on, so a stale one is never found. Each rank has its
own two: the fields, which are mapped into memory, and then the rest with their checksum.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from mpi4py import MPI

from pdeopt import __version__
from pdeopt.problems.transport.model import Model

FORMAT = 3


class Store:
    """`description` must tell apart any two models that have the same nodes and sensors."""

    def __init__(self, folder: Path, model: Model, description: str) -> None:
        transport, readings, self._comm = model.transport, model.experiment.readings, model.transport.dofs.comm
        shape = type(model.shape).__name__, model.shape.size
        key = hashlib.sha256(repr((FORMAT, __version__, description, shape)).encode())
        key.update(repr((readings.conditions, readings.schedule)).encode())
        times = np.zeros(0) if readings.time is None else readings.time
        for array in readings.start, readings.end, readings.place, readings.condition, times, transport.nodes:
            key.update(repr(array.shape).encode() + np.ascontiguousarray(array).tobytes())
        self._folder = folder
        self._stem = "adjoints-" + hashlib.sha256(b"".join(self._comm.allgather(key.digest()))).hexdigest()[:32]
        self._fields, self._rest = (folder / f"{self._stem}-{self._comm.rank}{end}" for end in (".npy", ".npz"))

    def load(self, peers: MPI.Comm | None) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the fields and the readings without sources, if every rank of every group has them whole."""
        arrays = None
        # NumPy and zipfile raise a dozen kinds of error for a damaged file, and all mean the same for a cache.
        with suppress(Exception), np.load(self._rest) as rest:
            fields = np.asarray(np.load(self._fields, mmap_mode="r"))
            if _checksum(fields) == rest["checksum"]:
                arrays = fields, rest["base"]
        whole = self._comm.allreduce(arrays is not None, MPI.LAND)
        return arrays if (peers.allreduce(whole, MPI.LAND) if peers else whole) else None

    def save(self, fields: np.ndarray, base: np.ndarray) -> None:
        """Replace any older adjoints. They only save time, so a disk that cannot take them is no error."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for old in self._folder.glob("adjoints-" + "[0-9a-f]" * 32 + "-*.np[yz]"):
                if old in (self._fields, self._rest) or not old.name.startswith(self._stem):
                    old.unlink(missing_ok=True)
            np.save(self._fields, fields)
            np.savez(self._rest, format=FORMAT, checksum=_checksum(fields), base=base)
        except OSError:
            with suppress(OSError):
                self._fields.unlink()


def _checksum(fields: np.ndarray) -> str:
    """Tells a file that was cut short or damaged. A hash would take ten times as long as reading it."""
    return f"{fields.dtype} {fields.shape} {fields.strides} {fields.view(np.uint64).sum()}"
