"""Setting up the robust misfit: which readings to trust, and how large the others' errors are.

One wild reading can draw a source to its sensor, where it then looks well fitted. So fits that leave out the most
extreme readings compete too, judged by all their errors but the largest tenth (least trimmed squares).
"""

import numpy as np

from pdeopt.problems.locate.problem import Localisation

TRIMMED = 0.1
ROUNDS = 8


def settle_trust(problem: Localisation) -> None:
    """Adapt the problem's misfit, in place, until its fit and its trust agree."""
    misfit, readings = problem.misfit, problem.misfit.readings
    root, spare = np.sqrt(readings.weight), max(1, int(TRIMMED * len(readings.value)))
    extreme = np.argsort(-root * np.abs(readings.value - np.median(readings.value)), kind="stable")
    fits = []
    for count in [0, *np.unique(np.geomspace(1, spare, 4).round().astype(int))]:
        misfit.trust = np.ones(len(extreme))
        misfit.trust[extreme[:count]] = 0
        fits.append(_refit(problem, []))
    x, predicted = min(fits, key=lambda fit: np.sum(np.sort((root * (fit[1] - readings.value)) ** 2)[:-spare]))
    for _ in range(ROUNDS):
        corner, trust = misfit.corner, misfit.trust
        misfit.adapt(predicted)
        if abs(np.log(misfit.corner / corner)) < 0.1 and np.abs(misfit.trust - trust).max() < 0.05:
            break
        x, predicted = _refit(problem, [x])


def _refit(problem: Localisation, known: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    trial = problem.trial(*known)
    return trial.search()[0][1], trial.fit.predicted
