"""The modal model against linear systems whose poles are known."""

import numpy as np
import pytest
from scipy.signal import lfilter

import parc_dash as parc
from parc_dash.inference.signals import group_recordings
from parc_dash.models.modal.identification import identify_poles
from parc_dash.models.modal.subspace import LagFeatures
from parc_dash.models.modal.tracking import fit_modal_model


def simulate_mode(rate, angle, steps, rng):
    """Return a complex mode of unit variance that is driven by white noise."""
    noise = [1, 1j] @ rng.normal(0, np.sqrt(rate), (2, 2 * steps))
    return lfilter([1], [1, -np.exp(-rate + 1j * angle)], noise)[steps:]


def fit_model(recordings):
    return fit_modal_model(*group_recordings(recordings))


def find_pole(runs, angle):
    scales = np.concatenate(runs).std(axis=0)
    poles = identify_poles([run / scales for run in runs]).poles
    return min(poles, key=lambda pole: abs(pole.angle - angle) + abs(pole.rate))


def test_features_are_block_means_that_stay_inside_each_run():
    rng = np.random.default_rng(0)
    runs = [rng.normal(size=(length, 2)) for length in (900, 700, 5)]
    features, samples = LagFeatures.from_runs(runs), np.concatenate(runs)
    blocks = list(zip(features.edges[:-1], features.edges[1:], strict=True))
    assert features.widths.max() > 1
    past = np.concatenate(list(features.generate_pasts()))
    future, following = np.concatenate(list(features.generate_futures()), axis=1)
    for index in (0, 500, 900, -1):
        row, start = features.rows[:, index]
        expected = [samples[row + low : row + high].mean(axis=0) for low, high in blocks]
        assert future[index] == pytest.approx(np.ravel(expected))
        expected = [samples[row + 1 + low : row + 1 + high].mean(axis=0) for low, high in blocks]
        assert following[index] == pytest.approx(np.ravel(expected))
        history = np.pad(samples[start:row][::-1], ((0, 900), (0, 0)))
        expected = [history[low:high].mean(axis=0) for low, high in blocks]
        assert past[index] == pytest.approx(np.ravel(expected))
    assert features.rows[0].max() + features.edges[-1] == 1599


@pytest.mark.parametrize("pole", [0.9, -0.7])
def test_the_error_of_a_real_pole_is_the_bound_for_unknown_measurement_noise(pole):
    """That is the Cramér-Rao bound of an ARMA(1, 1) process whose moving average is zero."""
    steps, estimates = 20_000, []
    for rng in map(np.random.default_rng, range(9)):
        series = lfilter([1], [1, -pole], rng.normal(size=steps))
        estimates.append(find_pole([series[:, None]], np.angle(pole)))
    bound = np.sqrt((1 - pole**2) / steps) / pole**2
    assert np.median([estimate.error for estimate in estimates]) == pytest.approx(bound, rel=0.1)
    rates = [estimate.rate for estimate in estimates]
    assert np.mean(rates) == pytest.approx(-np.log(abs(pole)), abs=bound)


@pytest.mark.parametrize("is_ring_down", [False, True])
def test_errors_are_calibrated_behind_a_sensor_filter_and_noise(is_ring_down):
    z_scores = []
    for rng in map(np.random.default_rng, range(40)):
        mode = simulate_mode(0.01, 0.4, 5000, rng)
        if is_ring_down:
            mode = np.exp((-0.01 + 0.4j) * np.arange(400) + 1j * rng.uniform(0, 7))
        series = lfilter([0.4], [1, -0.6], mode.real) + rng.normal(0, 0.05, len(mode))
        pole = find_pole([series[:, None] - series.mean()], 0.4)
        z_scores.append([(pole.rate - 0.01) / pole.error, (pole.angle - 0.4) / pole.error])
    assert np.mean(z_scores, axis=0) == pytest.approx([0, 0], abs=0.6)
    # The errors of a single ring-down are conservative.
    assert np.std(z_scores, axis=0) == pytest.approx([0.7 if is_ring_down else 1] * 2, abs=0.25)


def test_modes_three_decades_apart_are_found_with_their_shapes_and_a_tone_is_not_one():
    rng, steps = np.random.default_rng(0), 100_000
    poles, shapes = (
        [(2e-4, 0.002), (2e-3, 0.06), (0.02, 2)],
        np.array([[1, 0.5], [0.3j, 1], [1, -1j]]),
    )
    recordings = []
    for eps in (1, 2):
        modes = np.array([simulate_mode(*pole, steps, rng) for pole in poles])
        disturbances = np.sin(0.7 * np.arange(steps))[:, None] + rng.normal(0, 0.1, (steps, 2))
        disturbances[:, 0] += rng.normal(0, 0.005, steps).cumsum()
        recordings.append(parc.Recording(eps, (modes.T @ shapes).real + disturbances, dt=0.1))
    model = fit_model(recordings)
    for mode, (rate, angle), shape in zip(model.modes, poles, shapes, strict=True):
        assert 2 * np.pi * mode.frequencies == pytest.approx(10 * angle, rel=0.05)
        assert (np.abs(mode.decay_rates - 10 * rate) < 3 * mode.decay_rate_errors).all()
        assert np.abs(np.vecdot(mode.shapes, shape)) == pytest.approx(
            np.linalg.norm(mode.shapes, axis=1) * np.linalg.norm(shape), rel=0.01
        )
    (tone,) = model.tones
    assert 2 * np.pi * tone.frequencies == pytest.approx(7, rel=1e-4)


def test_modes_keep_their_identity_where_their_frequencies_cross():
    times, recordings = np.arange(600)[:, None], []
    for eps in np.linspace(0, 1, 6):
        modes = np.exp(times * np.array([-0.004 + 1j * (0.4 + 0.2 * eps), -0.01 + 0.51j]))
        recordings.append(parc.Recording(eps, (modes @ [[1, 0.2], [-0.3, 1]]).real))
    rates = [mode.decay_rates for mode in fit_model(recordings).modes]
    assert rates == [pytest.approx([0.004] * 6, rel=1e-3), pytest.approx([0.01] * 6, rel=1e-3)]


@pytest.mark.parametrize(("exponent", "coefficient"), [(-1, 4e-4), (1, 4e-3), (2, -3e-3)])
def test_friction_and_nonlinear_damping_are_taken_out_of_the_decay_rate(exponent, coefficient):
    rng, rates, recordings = np.random.default_rng(0), np.array([0.004, 0.008, 0.012]), []
    for rate in rates.repeat(3):
        amplitudes = [rng.uniform(0.7, 1)]
        for _ in range(800):
            size = amplitudes[-1]
            amplitudes.append(max(0, size * np.exp(-rate) - coefficient * size ** (exponent + 1)))
        series = amplitudes * np.cos(0.5 * np.arange(801) + rng.uniform(0, 7))
        recordings.append(parc.Recording(rate, series + rng.normal(0, 0.005, 801)))
    (mode,) = fit_model(recordings).modes
    assert abs(mode.poles[0].rate / rates[0] - 1) > 0.12
    assert mode.decay_rates == pytest.approx(rates, rel=0.06)
    assert (mode.linear_rates.friction > 0.5) == (exponent < 0)
    assert np.sign(mode.linear_rates.softening) == -np.sign(coefficient * exponent)


def test_a_harmonic_is_not_a_mode():
    times, recordings = np.arange(600), []
    for rate in (0.004, 0.008, 0.012):
        wave = np.exp(-rate * times) * np.cos(0.3 * times)
        recordings.append(parc.Recording(rate, wave + 0.2 * wave**2))
    (mode,) = fit_model(recordings).modes
    assert mode.decay_rates == pytest.approx([0.004, 0.008, 0.012], rel=1e-3)


def test_chaos_is_not_linear_even_in_noise():
    rng = np.random.default_rng(0)
    for recordings in (
        parc.simulate("logistic", [3.7, 3.8, 3.9], 2000),
        parc.simulate("lorenz", [26, 28, 30], 8000),
    ):
        model = fit_model(recordings)
        assert model.determinism > 0.5
        assert not model.is_linear
        noise_scales = 0.1 * recordings[0].values.std(axis=0)
        noisy = [run.with_values(rng.normal(run.values, noise_scales)) for run in recordings]
        assert not fit_model(noisy).is_linear


@pytest.mark.parametrize(
    "make_values",
    [
        lambda eps: eps * (-1.0) ** np.arange(200),
        lambda eps: np.full(200, eps),
        lambda eps: eps * np.arange(200.0),
        lambda eps: np.random.default_rng(eps).normal(size=(5000, 2)).cumsum(axis=0),
    ],
)
def test_exact_tones_levels_and_drifts_are_no_modes(make_values):
    model = fit_model([parc.Recording(eps, make_values(eps)) for eps in (1, 2, 3)])
    assert (model.modes, model.parameters.tolist()) == ((), [1, 2, 3])


def test_a_mode_lists_the_recorded_values_exactly():
    values, times = np.random.default_rng(0).uniform(size=8), np.arange(333)
    recordings = [parc.Recording(eps, np.exp(-0.01 * times) * np.cos(times)) for eps in values]
    assert fit_model(recordings).modes[0].parameters.tolist() == sorted(values)
