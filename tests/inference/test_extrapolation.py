import numpy as np
import pytest

from parc_dash.inference.extrapolation import Estimate, Indicator, Trend

PARAMETERS = np.arange(4.0)


def create_indicator(values, error, parameter_error=None, parameters=PARAMETERS):
    errors = np.full(len(values), error)
    return Indicator.from_measurements("margin", parameters, values, errors, parameter_error)


def compute_interval(indicator):
    return np.nanquantile(indicator.draw_zeros(indicator.fit_trend()), [0.05, 0.95])


def test_a_line_has_the_posterior_of_least_squares():
    values = np.array([4.1, 2.9, 2.05, 0.95])
    trend = Trend.fit(PARAMETERS, values, 0.01 * np.eye(4), {0: 1}, {1e-9: 1})
    coefficients, covariance = np.polyfit(PARAMETERS, values, 1, w=np.full(4, 10), cov="unscaled")
    draws, row = trend.evaluate(np.array([5.0])), np.array([5, 1])
    assert draws.mean() == pytest.approx(row @ coefficients, abs=0.02)
    assert draws.std() == pytest.approx(np.sqrt(row @ covariance @ row), rel=0.07)


@pytest.mark.parametrize(("parameter_error", "is_stated"), [(0, True), (0.2, True), (0.3, False)])
def test_intervals_cover_curves_with_an_error_in_the_parameter(parameter_error, is_stated):
    random, covered, exact = np.random.default_rng(0), [], np.arange(6.0)
    for _ in range(100):
        values = (6.5 - exact) * (1 + random.normal(0, 0.02) * exact) + random.normal(0, 0.02, 6)
        logged = exact + random.normal(0, parameter_error, 6)
        stated = parameter_error if is_stated else None
        low, high = compute_interval(create_indicator(values, 0.02, stated, logged))
        covered.append(low < 6.5 < high)
    assert np.mean(covered) >= 0.82


def test_a_stated_parameter_error_sets_the_width():
    widths = [
        np.ptp(compute_interval(create_indicator(4.5 - PARAMETERS, 1e-4, error)))
        for error in (0.05, 0.1)
    ]
    assert widths[0] > 2 * 1.645 * 0.05
    assert widths[1] / widths[0] == pytest.approx(2, rel=0.3)


def test_a_level_trend_has_no_zero_and_a_rising_one_has_it_behind():
    level = create_indicator(np.ones(4), 0.01)
    assert np.isnan(level.draw_zeros(level.fit_trend())).all()
    assert compute_interval(create_indicator(1 + PARAMETERS, 1e-3, 0)) == pytest.approx(
        -1, abs=0.02
    )


def test_the_evidence_tells_a_square_root_from_a_line():
    for power in (1, 2):
        indicator = create_indicator((3.5 - PARAMETERS) ** (1 / power), 1e-3, 0)
        best = max((1, 2), key=lambda exponent: indicator.fit_trend(exponent).log_evidence)
        assert best == power


def test_estimates_that_contradict_each_other_give_an_interval_over_both():
    indicator = create_indicator(4.5 - PARAMETERS, 1e-3, 0)
    trend = indicator.fit_trend()
    agreeing, differing = (
        np.quantile(indicator.draw_critical_values(Estimate(value, 1e-3), trend), [0.05, 0.95])
        for value in (4.5, 4.7)
    )
    assert agreeing == pytest.approx(4.5, abs=0.003)
    assert differing[0] < 4.5 < 4.7 < differing[1]
