"""PyArrow, which splits, matches and converts text by the million. The other modules import it from here."""

import os

# Arrow's own allocator reserves 1 GB of addresses, which a job under `ulimit -v` needs for its solver.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

# NumPy comes first: alone, Arrow's wheel would load the system's C++ library, which may be too old for DOLFINx.
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

__all__ = ["arrow_csv", "as_numpy", "pa", "pc"]


def as_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)
