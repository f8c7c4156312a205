"""A model whose solves only sleep, for between SHORTEST and LONGEST seconds: Styblinski-Tang in six dimensions."""

import json
import os
import random
import time

import numpy as np


class Sleeper:
    bounds = ((-5, 5),) * 6

    def value(self, x: np.ndarray) -> float:
        if "CALLS" in os.environ:
            with open(os.environ["CALLS"], "a") as log:
                log.write(json.dumps(x.tolist()) + "\n")
        time.sleep(random.uniform(float(os.environ.get("SHORTEST", 0)), float(os.environ.get("LONGEST", 0))))
        return float(np.sum(x**4 - 16 * x**2 + 5 * x) / 2)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return 2 * x**3 - 16 * x + 2.5


def build(comm: object) -> Sleeper:
    return Sleeper()
