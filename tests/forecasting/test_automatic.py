import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import parc_dash as parc
from parc_dash.cli import main
from parc_dash.forecasting.preprocessing import preprocess
from parc_dash.inference.amplitudes import extrapolate_amplitude
from testbed.classic_systems import CLASSIC_SYSTEMS
from testbed.null_data import NULL_BOUNDS, make_null_recordings

CASES = {case.name: case for case in CLASSIC_SYSTEMS}
FLUTTER = Path(__file__).parents[3] / "shared" / "data" / "flutter-rig"


@pytest.mark.parametrize(
    ("name", "noise", "exact"),
    [("Brusselator", 0.02, 2), ("Harvested population", 0, 0.25), ("Delayed logistic map", 0, 2)],
)
def test_the_interval_covers_the_exact_value_and_is_narrow(name, noise, exact):
    case, covered = CASES[name], []
    for seed in range(5 if noise else 1):
        (transition,) = parc.forecast(
            case.simulate_recordings(noise, seed), case.bounds
        ).transitions
        assert transition.kind == case.kind
        assert np.ptp(transition.interval) < 0.4 * min(
            abs(value - exact) for value in case.parameters
        )
        assert abs(transition.parameter - exact) < np.ptp(transition.interval)
        covered.append(transition.interval[0] < exact < transition.interval[1])
    assert np.mean(covered) >= 0.6


def test_a_doubled_cycle_gives_the_period_doubling_behind_it():
    (transition,) = parc.forecast(
        parc.simulate("logistic", [3.47, 3.49, 3.51], 1000), (3.38, 3.51)
    ).transitions
    assert (transition.kind, transition.parameter) == (
        "period-doubling",
        pytest.approx(1 + 6**0.5, abs=0.004),
    )


def test_a_ramped_parameter():
    random, ramp, x = np.random.default_rng(0), np.linspace(2.5, 2.9, 6000), [0.6]
    for growth in ramp[:-1]:
        x.append(growth * x[-1] * (1 - x[-1]) + random.normal(0, 0.005))
    (transition,) = parc.forecast([parc.Recording(ramp, x)], (2.5, 3.2)).transitions
    assert transition.kind == "flip"
    assert transition.interval[0] < 3 < transition.interval[1]


@pytest.mark.parametrize(("index", "status"), [(0, "unreliable"), (9, "unreliable"), (6, "none")])
def test_an_all_clear_needs_evidence(index, status):
    result = parc.forecast(make_null_recordings(index)[1], NULL_BOUNDS)
    assert (result.status, result.transitions) == (status, ())


def test_two_values_cannot_be_tested_and_one_is_refused(recordings):
    assert "third" in parc.forecast(recordings[:8], (3, 4)).reason
    with pytest.raises(parc.ParcError, match="single parameter value"):
        parc.forecast(recordings[:4], (3, 4))


def test_oversampled_recordings_are_resampled_to_one_time_step():
    def make_sinusoid(eps, dt):
        t = np.arange(0, 60, dt)
        return parc.Recording(
            eps,
            np.sqrt(eps) * np.sin(2 * np.pi * t) + np.random.default_rng(0).normal(0, 0.01, len(t)),
            dt,
        )

    data = preprocess([make_sinusoid(1, 0.001), make_sinusoid(2, 0.0007), make_sinusoid(3, 0.002)])
    assert len({run.dt for run in data.recordings}) == 1
    assert 20 < data.period < 30
    assert data.is_steady_state
    assert extrapolate_amplitude(
        data.full_recordings, data.channel_scales, 0
    ).zero == pytest.approx(0, abs=0.02)


def test_the_command_gives_the_numbers_a_report_and_a_model(tmp_path):
    for run in parc.simulate("logistic", [2.7, 2.8, 2.9], 20, runs=30, kick=0.1):
        with (tmp_path / f"r_{run.parameter}.txt").open("a") as file:
            np.savetxt(
                file, np.column_stack([np.arange(20), run.values]), header="time </script><b>x"
            )
    outputs = ["--report", tmp_path / "r.html", "--model", tmp_path / "m.npz", "--json"]
    command = ["forecast", *sorted(tmp_path.glob("*.txt")), "--range", 2.5, 3.2, *outputs]
    result = json.loads(
        CliRunner().invoke(main, list(map(str, command)), catch_exceptions=False).stdout
    )
    (transition,) = result["transitions"]
    assert (result["status"], transition["kind"], transition["frequency"]) == (
        "transition",
        "flip",
        0.5,
    )
    assert transition["interval"][0] < 3 < transition["interval"][1]
    assert "</script><b>" not in (tmp_path / "r.html").read_text()
    assert abs(
        parc.load(tmp_path / "m.npz").eigenvalues(transition["parameter"])[0]
    ) == pytest.approx(1, abs=0.01)


@pytest.mark.skipif(
    not FLUTTER.exists(), reason="the wind-tunnel recordings are not beside the checkout"
)
def test_the_flutter_files_are_read():
    recordings = parc.read(FLUTTER / "flutter.csv")
    assert [(r.parameter, r.dt, r.values.shape[1]) for r in recordings] == [
        (v, 0.01, 2) for v in (14.9, 15.6, 16.5, 17.3)
    ]
    with pytest.warns(parc.ReadingWarning, match="same samples"):
        first, _ = parc.read([FLUTTER / "CBC_stable_v14_9.mat"] * 2, [14.9, 15])
    assert (first.values.shape, first.dt) == ((100_000, 5), 0.0002)
