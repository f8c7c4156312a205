"""From a study with [atmosphere] to the open-air model."""

import numpy as np

from pdeopt.errors import InputError
from pdeopt.problems.atmosphere import OpenAir, Sensors, Weather
from pdeopt.readings.case import Case
from pdeopt.study.schema import OpenAirStudy

ANEMOMETER = 2.0  # m is the usual height of a mast in the field.
TALLEST = 10.0  # m. A source of unknown height is sought up to here, which is about the top of a tank or a barn.
# Most leaks are within reach of the ground: at this many metres, give or take as many. Sensors of one height can hardly
# tell a higher source from a stronger one, and without this prior some rates came out several times too large.
USUAL_HEIGHT = 1.0
PIXELS = 140  # along each side are about as fine as the report shows a field.
# The default region goes past the sensors by this share of their extent, and at least by so many metres.
MARGIN, LEAST_MARGIN = 0.5, 50.0


def open_air(case: Case, region: np.ndarray | None = None) -> tuple[OpenAir, float]:
    """Return the response of the case's readings, and the factor from it to their unit for each unit of strength.

    Sources are in the study's own coordinates. They lie in the (2, 3) `region`, which by default is the study's.
    """
    study, readings, metres = case.study, case.readings, case.to_metres
    assert isinstance(study, OpenAirStudy) and study.wind and study.readings and readings
    height = ANEMOMETER if study.wind.height is None else study.wind.height * case.frame.metres
    response = OpenAir(
        Sensors(readings.start @ metres, readings.end @ metres),
        Weather(**readings.weather, height=height, roughness=study.atmosphere.roughness),
        readings.place,
        readings.condition,
        source_region(case) if region is None else region,
        study.sources.width * case.frame.metres,
        study.sources.strength,
        metres,
    )
    return response, study.readings.scale


def source_region(case: Case) -> np.ndarray:
    """Return the two corners of the box in which sources are sought."""
    sources, readings, listed = case.study.sources, case.readings, case.candidates
    assert readings is not None
    if sources.region is None:
        places = np.vstack([readings.start, readings.end, *([listed.positions] if listed else [])])[:, :2]
        margin = max(MARGIN * np.ptp(places, axis=0).max(), LEAST_MARGIN / case.to_metres[0, 0])
        box = np.array([places.min(axis=0) - margin, places.max(axis=0) + margin])
    else:
        box = np.array(sources.region, float)
    if listed:
        return np.c_[box, [listed.positions[:, 2].min(), listed.positions[:, 2].max()]]
    if sources.height is None:
        return box if box.shape[1] == 3 else np.c_[box, [0, TALLEST / case.to_metres[2, 2]]]
    if box.shape[1] == 3 and not box[0, 2] <= sources.height <= box[1, 2]:
        raise InputError(f"sources.height = {sources.height:g} is outside sources.region; give that x and y alone")
    return np.c_[box[:, :2], [sources.height] * 2]


def height_prior(case: Case) -> tuple[float, float]:
    """Return the mean and the standard deviation of a source's height, which is infinite unless no key bounds it."""
    sources, metre = case.study.sources, 1 / case.to_metres[2, 2]
    is_bounded = sources.height is not None or (sources.region is not None and len(sources.region[0]) == 3)
    return USUAL_HEIGHT * metre, np.inf if is_bounded or case.candidates else USUAL_HEIGHT * metre


def picture_of(
    case: Case, air: OpenAir, sources: np.ndarray, strengths: np.ndarray, shown: int
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """Return what the report draws of the sources' field under one reading's weather, and that reading's wind."""
    readings, section, condition = case.readings, case.study.readings, air.condition[shown]
    assert readings and section
    corners = np.r_[readings.start, readings.end, air.space.box][:, :2]
    margin = max(np.ptp(corners, axis=0).max() / 20, 1.0)
    box = np.array([corners.min(axis=0) - margin, corners.max(axis=0) + margin])
    x, y = (low + (high - low) * (np.arange(PIXELS) + 0.5) / PIXELS for low, high in box.T)
    field = section.scale * air.field(sources, strengths, shown, x, y).T
    # The few pixels beside a source would otherwise take up the whole colour scale.
    field = np.minimum(field, 2 * section.scale * air.predict(sources, strengths).max() or np.inf)
    height = (readings.start + readings.end)[air.sensor[shown], 2:] / 2
    row = int(np.argmax(readings.condition == condition))
    wind = {key: float(np.asarray(readings.carried[header])[row]) for key, header in readings.headers.items()}
    arrays = {"box": box, "height": height, "field": field, "start": readings.start, "end": readings.end}
    return arrays, {key: value for key, value in wind.items() if np.isfinite(value)}
