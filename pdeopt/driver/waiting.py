"""Waiting without spinning. A blocking MPI call takes a whole core, and keeps Python's signal handlers from running."""

import math
import time
from collections.abc import Callable

SPIN = 2e-4  # seconds: a wait this short is over before a sleep would be
LONGEST_NAP = 4e-3


def wait_until(ready: Callable[[], object], patience: float = math.inf) -> bool:
    """Poll `ready`, and say whether it came true within `patience` seconds. Naps add a tenth at most."""
    start = time.monotonic()
    while not ready():
        waited = time.monotonic() - start
        if waited > patience:
            return False
        if waited > SPIN:
            time.sleep(min(waited / 10, LONGEST_NAP))
    return True
