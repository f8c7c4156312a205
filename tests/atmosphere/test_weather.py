"""What is derived where the weather has gaps, and what is refused."""

import numpy as np
import pytest

from pdeopt.errors import InputError
from pdeopt.problems.atmosphere import Weather
from pdeopt.problems.atmosphere.weather import complete, sigma_theta_of_record


def test_each_condition_takes_its_stability_from_its_best_source():
    nan = np.nan
    weather = Weather(4, 0, [0.3, 0.3, 0.3, 0.05, nan], [50, nan, nan, nan, nan], ["A", "F", "", "", ""], roughness=0.1)
    given, from_class, gusty, steady, unknown = complete(weather).stability
    assert 100 / np.sinh(given) == pytest.approx(50)
    assert 100 / np.sinh(from_class) == pytest.approx(14, abs=0.2)
    assert gusty < unknown == 0 < steady


def test_sigma_theta_and_stability_are_derived_from_each_other():
    first = complete(Weather(20, 0, obukhov_length=[-60, 80]))
    second = complete(Weather(20, 0, sigma_theta=first.sigma_theta))
    np.testing.assert_allclose(second.stability, first.stability, atol=0.01)
    assert (first.origins["sigma_theta"], second.origins["stability"]) == ("stability", "sigma_theta")


def test_a_record_gives_its_spread_across_the_cut_of_the_angles():
    time, direction = 10.0 * np.arange(2000), np.random.default_rng(0).normal(0, 0.4, 2000) % (2 * np.pi)
    direction[100] = np.nan
    conditions = complete(Weather(5, direction, time=time))
    assert conditions.origins["sigma_theta"] == "record"
    assert np.median(conditions.sigma_theta) == pytest.approx(0.4, rel=0.05)
    assert np.isnan(sigma_theta_of_record(100 * time, direction)).all()


def test_what_is_not_given_is_more_uncertain():
    known = complete(Weather(4, 0, sigma_theta=0.2, obukhov_length=-30, roughness=0.03)).constants
    unknown = complete(Weather(4, 0)).constants
    assert {name for name in known if unknown[name].std > known[name].std} == {
        "spread",
        "growth",
        "stability",
        "roughness",
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"speed": [3, -1]}, "speed is -1"),
        ({"speed": np.nan}, "speed is nan"),
        ({"sigma_theta": 12}, "sigma_theta is 12"),
        ({"obukhov_length": 0}, "Obukhov length is 0"),
        ({"stability_class": "G"}, "class is 'G'"),
        ({"roughness": 0}, "positive length"),
        ({"roughness": 3}, "below the anemometer"),
        ({"speed": [1, 2], "direction": [0, 1, 2]}, "lengths"),
    ],
)
def test_impossible_weather_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        complete(Weather(**{"speed": 3, "direction": 0} | change))
