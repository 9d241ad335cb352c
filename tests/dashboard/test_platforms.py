"""The README's command with default settings, on the code path of each operating system."""

import io
import json
import urllib.request

import pytest
from werkzeug.datastructures import FileStorage
from werkzeug.test import encode_multipart

import parc_dash as parc
from testbed.browser_harness import Server, emulate_platform, wait_until


@pytest.mark.parametrize(
    ("platform", "web_server"),
    [("linux", "gunicorn"), ("darwin", "gunicorn"), ("win32", "waitress")],
)
def test_a_first_start_serves_the_sliders_and_forecasts_an_upload(tmp_path, platform, web_server):
    opener = urllib.request.build_opener(
        urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({})
    )

    def post(path, body, content_type="application/json"):
        request = urllib.request.Request(server.url + path, body, {"Content-Type": content_type})
        with opener.open(request) as response:
            assert response.headers["Server"] == web_server
            return json.load(response)

    def wait_for_panel(name, query, **options):
        message = json.dumps({"serial": 1, "tab": "a", "panels": [name], "query": query} | options)

        def get_final_content():
            reply = post("panels", message.encode())["panels"][name]
            return not reply["pending"] and reply["content"]

        return wait_until(get_final_content)

    recordings = parc.simulate("logistic", [2.7, 2.8, 2.9], 20, runs=10, kick=0.1)
    text = "eps,run,x\n" + "".join(
        f"{recording.parameter},{run},{x}\n"
        for run, recording in enumerate(recordings)
        for x in recording.values[:, 0]
    )
    file = FileStorage(io.BytesIO(text.encode()), "runs.csv")
    boundary, body = encode_multipart({"files": file})

    # An empty variable means its default. The directories are relative to the server's own.
    server = Server(tmp_path, warm_up="", workers="", data_dir="data", cache_dir="cache")
    server.environment |= emulate_platform(platform, tmp_path)
    with server:
        series = wait_for_panel("series", {"m": "100"})
        assert "Predicted" in [trace.get("name") for trace in series["figure"]["data"]]
        query = post("uploads", body, f"multipart/form-data; boundary={boundary}")
        answer = wait_for_panel("answer", query, switches={"forecast": True})
        assert "flip" in answer["text"]
        (model_path,) = tmp_path.glob("data/visitors/*/*/model.npz")
        with opener.open(f"{server.url}results/{model_path.parent.name}/model.npz") as response:
            assert response.read() == model_path.read_bytes()
    assert server.log == ""
