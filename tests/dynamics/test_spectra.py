import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parc_dash.dynamics.spectra import compute_spectrum, estimate_period


@given(st.floats(0.3, 4), st.floats(0.01, 100))
def test_spectrum_peaks_give_frequency_and_amplitude(frequency, amplitude):
    t = 0.05 * np.arange(1500)
    signal = 7 + amplitude * (np.sin(2 * np.pi * frequency * t) + 0.3 * np.cos(2 * np.pi * 6.1 * t))
    peaks = np.array(compute_spectrum(signal, 0.05).find_peaks())
    assert peaks == pytest.approx(
        np.array([[frequency, amplitude], [6.1, 0.3 * amplitude]]), rel=1e-3
    )


def test_estimate_period():
    assert estimate_period(np.sin(np.arange(5000) * 2 * np.pi / 27.3)[:, None]) == pytest.approx(
        27.3, rel=0.01
    )
    assert estimate_period(np.ones((50, 2))) == np.inf


@pytest.mark.parametrize("length", [600, 601])
def test_the_nyquist_component_has_the_correct_amplitude(length):
    signal = 3 + 0.25 * (-1.0) ** np.arange(length)
    assert compute_spectrum(signal, 1).find_peaks() == [pytest.approx((0.5, 0.25))]
