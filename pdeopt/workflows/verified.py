"""A localisation from stored sensor adjoints, as `pdeopt check` tests it."""

from functools import cached_property

import numpy as np

from pdeopt.errors import SolveFailed
from pdeopt.inference.sources import SourceFit, SourceProblem

AGREEMENT = 1e-6  # relative. Sound adjoints agree to 1e-9 or better.


class Verified(SourceProblem):
    """Value and gradient both come from the stored adjoints, so a fault in those would cancel in a Taylor test.

    A derivative is therefore refused unless they predict what a forward solve does.
    """

    def linearised(self, fit: SourceFit) -> SourceFit:
        if self._disagreement > AGREEMENT:
            raise SolveFailed(
                f"the sensors' adjoints and a forward solve predict readings {self._disagreement:.1e} apart"
            )
        return super().linearised(fit)

    @cached_property
    def _disagreement(self) -> float:
        sources, _ = self.response.space.sources(self.drawn(1)[0])
        strengths = np.linspace(1, 2, self.count)
        stored = strengths @ self.response.respond(sources, derivatives=False)[:, 0]
        forward = self.response.predict(sources, strengths)
        return float(np.linalg.norm(self.base + stored - forward) / (np.linalg.norm([forward, stored]) or 1.0))
