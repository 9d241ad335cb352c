"""What earlier releases stored. releases/make_archive.py wrote each archive with their own code."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

import parc_dash as parc
from parc_dash.dashboard.pages import user_input as page
from parc_dash.dashboard.server import maintenance
from parc_dash.dashboard.state import parse_state


@pytest.fixture(params=["598898c", "3b51a72"])
def expected(request, tmp_path):
    """Extract a release's archive, and return what that release showed for it."""
    with zipfile.ZipFile(Path(__file__).with_name("releases") / f"{request.param}.zip") as archive:
        archive.extractall(tmp_path)
    (tmp_path / "cache/parc-cache").chmod(0o700)
    for item_directory in tmp_path.glob("data/visitors/*/*"):
        os.utime(item_directory, (1e9, 1e9))
    return json.loads((tmp_path / "expected.json").read_text())


@pytest.fixture
def visitor(expected, tmp_path):
    (visitor_directory,) = tmp_path.glob("data/visitors/*")
    return visitor_directory.name


@pytest.fixture
def start_client(serve, expected, tmp_path):
    def start_client():
        client = serve(data_dir=tmp_path / "data", cache_dir=tmp_path / "cache").test_client()
        client.set_cookie("parc_visitor", expected["visitor_token"])
        maintenance.purge_expired()
        return client

    return start_client


def test_model_files_have_the_same_settings_recordings_and_predictions(expected, tmp_path):
    assert "echo-state.npz" in expected["models"]
    for file_name, stored in expected["models"].items():
        model = parc.load(tmp_path / file_name)
        assert stored["settings"].items() <= dict(model.settings).items()
        sums = [recording.values.sum() for recording in model.recordings]
        assert sums == pytest.approx(stored["sums"])
        parameter = stored["parameter"]
        prediction = model.predict(tuple(parameter) if np.ndim(parameter) else parameter, 10)
        np.testing.assert_allclose(prediction, stored["prediction"], atol=1e-6)


def test_uploads_results_models_and_links_open(expected, start_client, visitor, draw, tmp_path):
    client, result_name = start_client(), expected["result_name"]
    listing = page._render_stored_items(parse_state({}, visitor))
    assert listing.count(">Delete<") == 3 + len(expected["links"])
    assert "damaged" not in listing

    panels = draw(["understood", "answer", "learned", "backtest"], visitor, **expected["query"])
    assert panels["understood"]["rows"][1:] == expected["read_rows"][1:]
    assert panels["answer"]["text"] == expected["answer_text"]
    assert panels["learned"]["figure"]["data"]
    assert panels["backtest"]["figure"]["data"]
    assert client.get(f"/results/{result_name}/numbers.json").json == expected["numbers"]
    assert expected["numbers"]["reason"] in client.get(f"/results/{result_name}/report.html").text
    (model_path,) = tmp_path.glob(f"data/visitors/*/{result_name}/model.npz")
    assert client.get(f"/results/{result_name}/model.npz").data == model_path.read_bytes()

    for name in (result_name, expected["model_name"]):
        assert parse_state({"data": name}, visitor).source.training_values == (2.7, 2.8, 2.9)
        assert draw(["series"], visitor, data=name)["series"]["figure"]["data"]
    for link in expected["links"]:
        student_panels = draw(["understood"], "cd" * 16, **link)
        assert student_panels["understood"]["rows"][1:] == expected["read_rows"][1:]


def test_delete_leaves_nothing_in_the_cache_of_a_release(expected, start_client, tmp_path):
    def find_previews():
        paths = (path for path in (tmp_path / "cache").rglob("*") if path.is_file())
        return [path for path in paths if b"bdata" in path.read_bytes()]

    assert len(find_previews()) == 1
    reply = start_client().post(f"/uploads/{expected['query']['upload']}/delete")
    assert len(reply.json["deleted"]) == 2 + len(expected["links"])
    assert find_previews() == []
