"""Features of real experiments: trends, ramps, spikes, kicks, narrow lines and steady states."""

import numpy as np
import pytest
from scipy.signal import lfilter

import parc_dash as parc
from parc_dash.forecasting.preprocessing import preprocess
from parc_dash.inference.amplitudes import extrapolate_amplitude
from parc_dash.inference.outcomes import DiagnosticCode
from parc_dash.inference.validation import validate_model
from testbed.measured_data import DATA_DIRECTORY, load_wind_tunnel
from testbed.null_data import NULL_BOUNDS, make_null_recordings
from tests.support import make_ring_downs

needs_data = pytest.mark.skipif(
    not DATA_DIRECTORY.exists(), reason="the recordings are not available"
)


@pytest.mark.parametrize("steps", [3000, 20_000])
def test_a_mean_that_curves_is_no_fold(steps):
    time = np.linspace(0, 1, steps)
    noise = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=steps))
    result = parc.forecast([parc.Recording(time, noise + 20 * time**4)], (0, 2))
    assert result.transitions == ()
    assert result.classical_value is None
    (mode,) = result.modes
    assert (np.abs(mode.decay_rates + np.log(0.7)) < 2 * mode.decay_rate_errors).mean() > 0.8
    assert mode.decay_rates.mean() == pytest.approx(-np.log(0.7), rel=0.2)


@pytest.mark.parametrize("index", [2, 4, 7, 10, 12, 14, 17])
def test_no_transition_is_invented(index):
    result = parc.forecast(make_null_recordings(index)[1], NULL_BOUNDS)
    causes = {doubt.cause.name for doubt in result.doubts}
    assert result.status == "none" or causes & {
        "LITTLE_MARGIN",
        "STEADY_STATE",
        "NO_MODEL",
        "NO_SLOWING",
    }
    assert result.transitions == ()


def test_errors_fall_as_the_root_of_the_sample_count():
    """Four times the samples halve the interval, past any size at which it could be cut short."""

    def compute_mean_error(steps):
        random = np.random.default_rng(0)
        data = [
            parc.Recording(eps, lfilter([1], [1, eps], random.normal(size=steps)))
            for eps in (0.7, 0.8, 0.9)
        ]
        result = parc.forecast(data, (0.7, 1.2))
        assert result.transitions[0].parameter == pytest.approx(1, abs=0.03)
        return result.measured.errors.mean()

    assert compute_mean_error(20_000) / compute_mean_error(80_000) == pytest.approx(2, rel=0.15)


def test_thousands_of_values_are_pooled():
    random = np.random.default_rng(0)
    data = [
        parc.Recording(eps, random.normal() * (-eps) ** np.arange(8) + random.normal(0, 0.03, 8))
        for eps in np.linspace(0.6, 0.9, 1500)
    ]
    (transition,) = parc.forecast(data, (0.6, 1.2)).transitions
    assert (transition.kind, transition.parameter) == ("flip", pytest.approx(1, abs=0.01))


def test_a_spike_is_named_and_changes_nothing():
    data = make_ring_downs(0.02)
    spiked = data[4].values.copy()
    spiked[150, 1] = 80
    clean = parc.forecast(data, (0.2, 1.3))
    result = parc.forecast([*data[:4], parc.Recording(0.4, spiked, 0.1), *data[5:]], (0.2, 1.3))
    assert (clean.notes, result.notes) == (
        (),
        ("Left out as spikes: sample 151 of x2 at ε = 0.4.",),
    )
    assert result.transitions[0].interval == pytest.approx(clean.transitions[0].interval, abs=1e-3)


def test_peaks_of_the_dynamics_are_neither_spikes_nor_kicks():
    for data in (
        *(
            parc.simulate("rossler", [5, 5.4, 5.7], 2000, dt=0.3, kick=1e-3, seed=n)
            for n in range(5)
        ),
        parc.simulate("logistic", [3.7, 3.8, 3.9], 2000),
        parc.simulate("logistic", [2.2, 2.5, 2.8], 40, runs=20, kick=0.2),
    ):
        assert preprocess(data).notes == ()


def test_several_kicks_in_one_recording():
    runs = make_ring_downs(0.02)
    data = [
        parc.Recording(runs[k].parameter, np.vstack([r.values for r in runs[k : k + 3]]), 0.1)
        for k in (0, 3, 6, 9)
    ]
    result = parc.forecast(data, (0.2, 1.3))
    assert result.notes == ("The recordings were cut at 8 sudden disturbances.",)
    assert result.transitions[0].parameter == pytest.approx(1, abs=0.01)


def test_offsets_between_runs_are_removed():
    random = np.random.default_rng(0)
    data = [
        parc.Recording(r.parameter, r.values + random.normal(0, 0.1, 2), r.dt)
        for r in make_ring_downs(0.02)
    ]
    result = parc.forecast(data, (0.2, 1.3))
    assert "The zero of x1 and x2 shifts" in result.notes[0]
    assert result.transitions[0].parameter == pytest.approx(1, abs=0.01)


def test_an_oscillation_whose_period_divides_the_runs_is_not_an_offset():
    phases = 2 * np.pi * np.arange(100) / 25 + np.arange(12)[:, None]
    runs = [parc.Recording(index // 4, np.sin(row)) for index, row in enumerate(phases)]
    assert preprocess(runs).notes == ()


def test_runs_in_two_wells_are_not_offsets():
    wells = [
        parc.Recording(r.parameter, r.values + 3 * (-1) ** k, r.dt)
        for k, r in enumerate(make_ring_downs(0.02))
    ]
    assert preprocess(wells).notes == ()


def test_quantisation_steps_are_not_spikes():
    data = [
        parc.Recording(r.parameter, np.round(12 * r.values), r.dt) for r in make_ring_downs(0.02)
    ]
    result = parc.forecast(data, (0.2, 1.3))
    assert result.notes == ()
    assert result.transitions[0].parameter == pytest.approx(1, abs=0.03)


def simulate_resonator(seed, damping):
    """Return one narrow line among others, hum and coloured noise, which are far stronger."""
    random, steps, data = np.random.default_rng(seed), 100_000, []

    def simulate_line(rate, frequency):
        poles = np.exp(-rate + 1j * frequency * np.array([1, -1]))
        return lfilter([np.sin(frequency)], np.poly(poles).real, random.normal(size=steps))

    for eps in (1, 2, 3, 4, 5):
        background = (
            simulate_line(0.02, 1.4)
            + simulate_line(0.01, 2.2)
            + lfilter([1], [1, -0.9], random.normal(size=steps))
        )
        hum = np.sin(0.31 * np.arange(steps))
        data.append(
            parc.Recording(
                eps, 0.1 * eps**0.5 * simulate_line(damping(eps), 0.7) + background + hum
            )
        )
    return data


def test_a_narrow_line_in_broad_noise():
    result = parc.forecast(simulate_resonator(0, lambda eps: 0.001 * (6 - eps)), (1, 8))
    (transition,) = result.transitions
    assert transition.interval[0] < 6 < transition.interval[1]
    assert transition.frequency == pytest.approx(0.7 / (2 * np.pi), rel=0.01)


def test_a_model_that_lacks_modes_has_not_learned():
    data = [run.slice_samples(0, 3000) for run in simulate_resonator(0, lambda eps: 0.002)]
    assert (
        validate_model(parc.train(data, parc.StateSpace(hidden=1))).failure.cause
        == DiagnosticCode.UNEXPLAINED
    )


def test_a_line_that_only_gains_power_does_not_narrow():
    result = parc.forecast(simulate_resonator(0, lambda eps: 0.002), (1, 8))
    (line,) = [mode for mode in result.modes if abs(2 * np.pi * mode.frequencies[0] - 0.7) < 0.01]
    assert line.decay_rates == pytest.approx(0.002, rel=0.35)
    assert (result.transitions, result.guesses) == ((), ())


def make_steady_oscillations(squares):
    random, phases = np.random.default_rng(0), 0.3 * np.arange(2000)
    waves = [np.sqrt(square) * np.sin(phases) + random.normal(0, 0.01, 2000) for square in squares]
    return [parc.Recording(eps, wave) for eps, wave in enumerate(waves)]


def test_a_steady_oscillation_gives_the_onset_only_near_its_zero():
    near, far = (
        extrapolate_amplitude(
            make_steady_oscillations(first + np.arange(4)), np.ones(1), 0
        ).candidate.transition
        for first in (0.5, 2)
    )
    assert (near.onset, far.onset) == ("gentle", "undetermined")
    assert (near.parameter, far.parameter) == pytest.approx((-0.5, -2), abs=0.05)
    # The upper branch of a subcritical Hopf bifurcation, which folds at ε = −1.
    result = parc.forecast(make_steady_oscillations(2 + np.sqrt(1 + np.arange(4))), (-8, 3))
    assert result.transitions == ()
    assert result.doubts[0].cause in (DiagnosticCode.AMBIGUOUS_KIND, DiagnosticCode.STEADY_STATE)


@needs_data
def test_steady_flutter_is_not_called_a_supercritical_hopf_bifurcation():
    rig = parc.read(DATA_DIRECTORY / "flutter-rig" / "flutter.csv")
    for recordings in (load_wind_tunnel("cycles"), rig):
        result = parc.forecast(recordings, (10, 21))
        assert (result.transitions, result.doubts[0].cause) == ((), DiagnosticCode.AMBIGUOUS_KIND)


@needs_data
def test_real_ring_downs_give_no_transition_among_themselves():
    result = parc.forecast(load_wind_tunnel("ring-downs"), (15, 30))
    (transition,) = (*result.transitions, *result.guesses)
    assert transition.kind == "neimark-sacker"
    assert 23.7 <= transition.interval[0] < 24.1
    assert "sample 98 of pitch at wind = 15 m/s" in result.notes[0]
