"""Saving and loading model files, including the first format and corrupt files."""

import json
from pathlib import Path

import numpy as np
import pytest

import parc_dash as parc

VERSION_1 = Path(__file__).with_name("model-version-1.npz")


def test_a_saved_model_predicts_the_same(model, tmp_path):
    parc.save(model, tmp_path / "model.npz")
    loaded = parc.load(tmp_path / "model.npz")
    assert loaded.settings == model.settings
    np.testing.assert_allclose(loaded.predict(3.6, 200), model.predict(3.6, 200), atol=1e-10)


def test_a_file_of_version_1_loads_with_all_its_recordings():
    model = parc.load(VERSION_1)
    assert len(model.recordings) == 30
    assert parc.find_transitions(model, (2.6, 3.1))[0].parameter == pytest.approx(3, abs=0.005)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda arrays: {"link_columns": arrays["link_columns"] + 10_000}, "damaged"),
        (lambda arrays: {"readout": arrays["readout"][:, 1:]}, "damaged"),
        (lambda arrays: {"readout": np.array([{}])}, "damaged"),
        (lambda arrays: {"parc_dash_model": json.dumps({"version": 3})}, "newer parc-dash"),
    ],
)
def test_a_corrupt_or_newer_file_is_rejected(tmp_path, changes, message):
    with np.load(VERSION_1) as arrays:
        np.savez(tmp_path / "model.npz", **dict(arrays) | changes(arrays))
    with pytest.raises(parc.ParcError, match=message):
        parc.load(tmp_path / "model.npz")
