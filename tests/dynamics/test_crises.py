import numpy as np
import pytest

from parc_dash.dynamics.crises import (
    EscapeTimes,
    extrapolate_crisis,
    find_crisis,
    measure_escape_times,
)
from parc_dash.dynamics.envelope import Envelope
from parc_dash.systems.built_in import get_system
from testbed.systems import make_map
from tests.support import HENON


def search_for_crisis(name, safe, far, offset=0, **options):
    system = HENON if name == "henon" else get_system(name)
    series = system.compute_trajectory(system.find_attractor_state(safe), safe, 4000, 1e-8)
    envelope = Envelope.from_series(series)
    return find_crisis(system, series[offset::125].T, safe, far, envelope, **options)


@pytest.mark.parametrize(
    ("name", "safe", "far", "published", "tolerance"),
    [
        ("logistic", 3.95, 4.1, 4, 1e-4),
        ("henon", 1.39, 1.5, 1.42692, 2e-4),
        ("ikeda", 0.97, 1.05, 1.0027, 6e-4),
        pytest.param("food-chain", 0.99, 1.02, 0.99976, 2e-4, marks=pytest.mark.slow),
    ],
)
def test_published_crises(name, safe, far, published, tolerance):
    # As in a forecast, the estimate is the median of several searches.
    values = [search_for_crisis(name, safe, far, offset).parameter for offset in range(0, 125, 18)]
    assert np.median(values) == pytest.approx(published, abs=tolerance)


def test_the_lorenz_crisis_is_found_from_the_saddle_at_the_origin():
    crisis = search_for_crisis(
        "lorenz", 24.56, 22, sample_unstable_manifolds=lambda _: np.full((3, 1), 1e-5)
    )
    assert 24 < crisis.parameter < 24.06  # the last escapes converge too slowly to be detected


def test_chaos_that_persists_gives_no_crisis():
    assert search_for_crisis("ikeda", 0.91, 0.99).parameter is None


def test_mean_lifetime_accounts_for_censored_orbits():
    # x ↦ s·min(x, 1 − x) loses a fraction 1 − 2/s of its orbits at every step.
    tent = make_map(lambda x, slope: (slope * np.minimum(x, 1 - x),))
    starts = np.random.default_rng(0).random((1, 4000))
    envelope = Envelope.from_series(starts.T)
    times = measure_escape_times(tent, starts, np.full(4000, 2.002), envelope, 8)
    pooled = EscapeTimes.concatenate([times])
    survival, lifetime = pooled.compute_binned_statistics(np.array([2, 3]))
    assert lifetime[0] == pytest.approx(1001, rel=0.06)
    assert survival[0] == pytest.approx(np.exp(-800 / 1001), abs=0.03)


def test_no_escape_is_counted_twice():
    times = search_for_crisis("ikeda", 0.97, 1.05).escape_times
    pairs = np.column_stack([times.parameters, times.lifetimes])[times.has_escaped]
    assert len(np.unique(pairs, axis=0)) == len(pairs)


def draw_escape_times(gamma, side, rng, steps=3000):
    """Draw lifetimes from the scaling law, with the crisis at 1 and the safe value at 1 − side."""
    distances = np.linspace(-0.1, 0.5, 120)
    rates = 2e-3 * np.maximum(distances, 0) ** gamma + 1e-30
    lifetimes = np.minimum(rng.exponential(1 / rates), steps)
    return EscapeTimes(
        1 + side * distances, lifetimes, np.where(lifetimes < steps, 0.0, np.nan)[:, None]
    )


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("gamma", [1, 1.5])
def test_extrapolation_removes_most_of_the_bias_of_the_nearest_escape(gamma, side):
    rng = np.random.default_rng(0)
    samples = [draw_escape_times(gamma, side, rng) for _ in range(100)]
    nearest = [np.abs(times.parameters[times.has_escaped] - 1).min() for times in samples]
    errors = [extrapolate_crisis(times, 1 - side) - 1 for times in samples]
    assert abs(np.median(errors)) < np.median(nearest) / 2


def test_too_few_escapes_are_not_extrapolated():
    times = EscapeTimes(
        np.array([1.0, 2, 3]), np.array([99.0, 50, 9]), np.array([[np.nan], [0], [0]])
    )
    assert extrapolate_crisis(times, 0) == 2
