"""The paragraph in a result that states the open-air model: what was given, what was derived, and what is unknown."""

import numpy as np

from pdeopt.problems.atmosphere import OpenAir
from pdeopt.readings.case import Case
from pdeopt.study.schema import OpenAirStudy
from pdeopt.workflows.open_air import height_prior

SPREAD = {
    "given": "σθ is given.",
    "record": "σθ is derived from the record of directions.",
    "stability": "σθ is derived from the stability.",
}
STABILITY = {
    "given": "The Obukhov length is given.",
    "class": "The stability is given as a Pasquill class.",
    "sigma_theta": "The stability is derived from σθ.",
    "default": "The stability is unknown, and taken as about neutral.",
}
BACKGROUND = {"per-sensor": "Each sensor's background is fitted.", "shared": "One background is fitted to all sensors."}


def described(case: Case, air: OpenAir) -> str:
    assert isinstance(case.study, OpenAirStudy) and case.study.readings
    atmosphere, background = case.study.atmosphere, case.study.readings.background
    sentences = [
        on_the_weather(case, air),
        _on_places(case, air),
        BACKGROUND[background] if isinstance(background, str) else f"The background is taken as {background:g}.",
        f"The gas has {atmosphere.gas:g} g/mol, at {atmosphere.temperature:g} K and {atmosphere.pressure:g} Pa."
        if atmosphere.gas
        else "",
        "The intervals allow for errors in the wind's direction and speed, in how the plumes widen, deepen and fade,",
        "and in the stability and the roughness.",
    ]
    return " ".join(filter(None, sentences))


def on_the_weather(case: Case, air: OpenAir) -> str:
    study, conditions, origins = case.study, air.conditions, air.conditions.origins
    assert isinstance(study, OpenAirStudy) and study.wind
    atmosphere, winds = study.atmosphere, len(conditions.speed)
    sentences = [
        "Steady plumes of a neutrally buoyant gas over flat, open ground, with Monin-Obukhov profiles,",
        "under one wind" if winds == 1 else f"under {winds:,} winds",
        f"{'assumed to be ' * (study.wind.height is None)}measured at {conditions.anemometer:g} m.",
        SPREAD[origins["sigma_theta"]],
        STABILITY[origins["stability"]],
        f"The roughness is {'given as' if atmosphere.roughness else 'unknown, and taken as about'}",
        f"{conditions.roughness:g} m.",
    ]
    return " ".join(sentences)


def _on_places(case: Case, air: OpenAir) -> str:
    if case.candidates:
        return "Sources may lie only at the candidates."
    (low, high), length = air.space.box[:, 2], case.units["length"]
    around = " They are sought around the sensors, as no region is given." * (case.study.sources.region is None)
    if low == high:
        return f"Sources are {low:g} {length} high.{around}"
    usual, std = height_prior(case)
    near = f", and taken to be about {usual:.2g} ± {std:.2g} {length}" if std < np.inf else ""
    return f"The sources' height is sought from {low:g} to {high:.3g} {length}{near}.{around}"
