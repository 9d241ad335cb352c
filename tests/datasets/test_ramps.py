import numpy as np
import pytest

import parc_dash as parc
from parc_dash.api import analyze_model
from parc_dash.datasets.ramps import Ramp
from tests.support import train_preset

KINDS = ["echo-state", "next-generation", "delay-line", "state-space"]


def logistic(kind):
    example = parc.preset("logistic")
    return parc.train(example.recordings(), example.settings_for(kind))


@pytest.mark.parametrize("kind", KINDS)
def test_a_ramp_follows_the_map_and_noise_spreads_as_theory_says(kind):
    model, path = logistic(kind), np.linspace(2.7, 2.95, 60)
    np.testing.assert_allclose(model.follow([2.8] * 30), model.predict(2.8, 30), atol=1e-7)
    history, true = parc.Recording(2.7, [0.62] * 9), [0.62]
    for each in path:
        true.append(each * true[-1] * (1 - true[-1]))
    assert model.follow(path, history)[:, 0] == pytest.approx(true[1:], abs=1e-3)
    ends = model.follow([2.8] * 40, noise=1e-3, runs=2000)[:, -1]
    assert ends.std() == pytest.approx(0.8e-3 / np.sqrt(1 - 0.8**2), rel=0.08)


@pytest.mark.parametrize(
    ("path", "options", "words"),
    [
        (3.0, {}, "flat list"),
        ([3, np.nan], {}, "finite"),
        ([3], {"noise": -1}, "noise"),
        ([3], {"runs": 0}, "runs"),
    ],
)
def test_a_bad_ramp_is_named(path, options, words):
    with pytest.raises(parc.ParcError, match=words):
        logistic("next-generation").follow(path, **options)


def test_the_delay_grows_as_the_root_of_the_speed():
    """|μ| = ε − 2, so a nudge grows by exp(δ²/2r) on the way to 3 + δ at a rate r."""
    model, system = train_preset("logistic"), parc.preset("logistic").system
    analysis, delays = analyze_model(model, (2.6, 3.2)), []
    for speed in (0.5, 2):
        ramp = Ramp.from_result(model, analysis, speed)
        true, learned = (
            ramp.find_median_tipping_value(ramp.compute_tipping_probability(each, 1e-3)) - 3
            for each in (system, None)
        )
        assert learned == pytest.approx(true, rel=0.03)
        delays.append(learned)
    assert delays[1] / delays[0] == pytest.approx(2, rel=0.1)


def test_past_a_fold_the_runs_leave_and_do_not_come_back():
    keys = {"start": [-1], "train": [0.1, 0.18, 0.26], "range": [0, 0.6]}
    example = parc.preset(parc.equations(lambda x, p: p + x - x**3, **keys))
    model = parc.train(example.recordings(), example.settings)
    ramp = Ramp.from_result(model, analyze_model(model, example.bounds), None)
    true, learned = (
        ramp.find_median_tipping_value(ramp.compute_tipping_probability(each, 1e-3))
        for each in (example.system, None)
    )
    assert (true, learned) == pytest.approx([0.4, 0.4], abs=0.03)
    there, back = ramp.run_round_trip(example.system, 1e-3)[..., 0]
    assert there[0] < 0 < back[-1]
