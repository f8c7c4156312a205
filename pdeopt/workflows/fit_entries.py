"""What the results of every fit to readings have in common, whatever the model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pdeopt.inference.misfit import Misfit
from pdeopt.inference.uncertainty import LEVEL, Uncertainty

IGNORED = 0.1  # A reading with a smaller robust weight is over eight standard deviations off, and worth a mention.


def misses(predicted: np.ndarray, measured: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Return the predictions less the readings, or zero where both are under the detection limit."""
    return np.where(below, np.maximum(predicted - measured, 0), predicted - measured)


def discounted(misfit: Misfit) -> np.ndarray:
    return misfit.robust_weight < IGNORED


def fit_entries(uncertainty: Uncertainty, residuals: np.ndarray) -> dict[str, Any]:
    return {
        "uncertainty": {"level": LEVEL, "method": uncertainty.method, "freedom": uncertainty.dof},
        "readings": len(residuals),
        "rms_residual": np.sqrt(np.mean(residuals**2)),
    }


def fit_arrays(uncertainty: Uncertainty, names: list[str], sensor: np.ndarray) -> dict[str, Any]:
    """Return what the report draws the fit from. Priors, which come after the readings, are left out."""
    misfit, m = uncertainty.misfit, len(sensor)
    arrays = {"measured": misfit.measured[:m], "predicted": uncertainty.fit.predicted[:m], "below": misfit.below[:m]}
    logarithmic = misfit.logarithmic or (misfit.plume and not misfit.backgrounds and misfit.measured.min() > 0)
    return arrays | {"names": np.array(names), "sensor": sensor, "logarithmic": logarithmic}


def fit_warnings(uncertainty: Uncertainty) -> Iterator[str]:
    if uncertainty.dof < 1:
        yield "There are no more readings than unknowns, so many answers fit them. Add readings."
    elif uncertainty.misfit.absolute and not uncertainty.as_given:
        yield f"The residuals are {uncertainty.noise:.3g} times as large as sigma says; the intervals allow for that."
