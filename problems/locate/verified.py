"""The stored route as `pdeopt check` sees it."""

import numpy as np

from pdeopt.errors import SolveFailed
from pdeopt.problems.locate.problem import Localisation

AGREEMENT = 1e-6  # relative; sound adjoints agree to 1e-9 or better


class Verified(Localisation):
    """Value and gradient both come from the stored adjoints, so a fault in those would cancel in a Taylor test.

    The first gradient therefore also compares what they predict with a forward solve.
    """

    _agrees = False

    def gradient(self, x: np.ndarray) -> np.ndarray:
        gradient = super().gradient(x)
        if not self._agrees:
            self._compare()
            self._agrees = True
        return gradient

    def _compare(self) -> None:
        weights = np.linspace(1, 2, self.count)  # not the fitted strengths, which may be zero
        stored = weights @ self.responses[:, 0]
        forward = self.route.model.predict(self.sites, weights)
        error, size = np.linalg.norm(self.route.base + stored - forward), np.linalg.norm([forward, stored])
        if error > AGREEMENT * size:
            raise SolveFailed(f"the sensors' adjoints and a forward solve predict readings {error / size:.1e} apart")
