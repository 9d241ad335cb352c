import numpy as np

import parc_dash as parc
from parc_dash.forecasting.preprocessing import preprocess


def test_filtering_keeps_a_ramp_aligned_with_its_samples():
    ramp, noise = np.linspace(0, 1, 60_000), np.random.default_rng(0).normal(0, 1e-3, 60_000)
    values = np.column_stack([np.sin(400 * ramp) + noise, ramp])  # the second is ε itself
    preprocessed = preprocess([parc.Recording(ramp, values)])
    assert preprocessed.recordings[0].dt > 10
    for recording in preprocessed.recordings:
        np.testing.assert_allclose(recording.values[:, 1], recording.parameters, atol=1e-9)
