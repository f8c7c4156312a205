"""A box is the mesh that DOLFINx would make, on any number of ranks."""

from pathlib import Path

import pytest
from helpers import python


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_boxes_are_those_of_dolfinx(ranks):
    python("-m", "mpi4py", Path(__file__).with_name("boxes_on_ranks.py"), ranks=ranks, timeout=100)
